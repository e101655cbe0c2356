//! Choosing the threads to poll at each tick.
//!
//! When there are many threads, those that have been idle for a while are skipped. They are scanned again only when
//! the CPU clock of their process shows time that the other threads do not account for.

use super::address_space::AddressSpace;
use super::sink::SampleSink;
use super::thread::Thread;
use crate::throttle::Throttle;
use callsite_profile::logging::LogError;
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// Up to this many threads are all polled at every tick.
const MAX_ALWAYS_POLLED: usize = 24;
/// With more active threads than this, the `sched` file of each decides whether its other files are read.
const MAX_UNCROWDED_THREADS: usize = 8;
const IDLE_AFTER: Duration = Duration::from_millis(50);
/// Scanning the idle threads may take one part in this many of the time.
const SCAN_TIME_DIVISOR: u32 = 10;
/// An idle thread gets a wall-clock sample at least this often.
const MAX_IDLE_SAMPLE: Duration = Duration::from_millis(500);
/// One wall-clock sample of an idle thread stands for about one part in this many of its wait so far.
const IDLE_SAMPLE_DIVISOR: u32 = 8;

/// A traced process.
#[derive(Default)]
pub struct ThreadGroup {
    pub memory: AddressSpace,
    /// The threads, by thread ID.
    pub threads: FxHashMap<u32, Thread>,
    /// By how many nanoseconds the CPU time of the process exceeded that of its living threads at the latest scan. The
    /// threads are read after the process, so this is never too high.
    unaccounted_cpu_time: Option<i64>,
}

#[derive(Default)]
pub struct Poller {
    scan_throttle: Throttle,
}

/// What holds for all threads during one tick.
#[derive(Clone, Copy)]
struct Tick {
    now: Instant,
    skips_idle_threads: bool,
    may_scan: bool,
}

impl Tick {
    fn is_idle(self, thread: &Thread) -> bool {
        self.skips_idle_threads && self.now.saturating_duration_since(thread.last_active) > IDLE_AFTER
    }

    /// The CPU time of a thread. That of an idle thread is not read again.
    fn cpu_time(self, thread: &mut Thread) -> u64 {
        if self.is_idle(thread) { thread.last_seen.cpu_time } else { thread.cpu_time() }
    }
}

impl Poller {
    pub fn tick(&mut self, groups: &mut FxHashMap<u32, ThreadGroup>, sink: &mut SampleSink) {
        sink.note_poll();
        let now = Instant::now();
        let thread_count: usize = groups.values().map(|group| group.threads.len()).sum();
        let tick = Tick {
            now,
            skips_idle_threads: thread_count > MAX_ALWAYS_POLLED,
            may_scan: !self.scan_throttle.is_paused(now),
        };
        let threads = groups.values().flat_map(|group| group.threads.values());
        sink.is_crowded = threads.filter(|thread| !tick.is_idle(thread)).count() > MAX_UNCROWDED_THREADS;
        let mut scan_time = Duration::ZERO;
        for (pid, group) in groups {
            scan_time += group.poll(*pid, tick, sink);
        }
        if tick.may_scan {
            self.scan_throttle.record(now, scan_time, SCAN_TIME_DIVISOR);
        }
    }
}

impl ThreadGroup {
    /// Returns the time that it took to find out whether an idle thread has run.
    fn poll(&mut self, pid: u32, tick: Tick, sink: &mut SampleSink) -> Duration {
        let started = Instant::now();
        let checks_idle_threads = tick.may_scan && self.threads.values().any(|thread| tick.is_idle(thread));
        let process_time = if checks_idle_threads { process_cpu_time(pid) } else { None };
        let mut scan_time = started.elapsed();

        for thread in self.threads.values_mut().filter(|thread| !tick.is_idle(thread)) {
            thread.poll(&mut self.memory, sink);
        }
        if let Some(process_time) = process_time {
            let thread_time: u64 = self.threads.values_mut().map(|thread| tick.cpu_time(thread)).sum();
            let unaccounted = process_time - thread_time as i64;
            if self.unaccounted_cpu_time.is_none_or(|earlier| unaccounted > earlier) {
                let started = Instant::now();
                let found = self.scan_idle_threads(tick, sink);
                self.unaccounted_cpu_time = Some(unaccounted - found as i64);
                scan_time += started.elapsed();
            } else if sink.clocks.wall.is_some() {
                self.charge_idle_threads(tick, sink);
            }
        }
        if tick.skips_idle_threads && self.threads.values().all(|thread| tick.is_idle(thread)) {
            self.memory.close_mem_file();
        }
        scan_time
    }

    /// Polls the idle threads, and returns the CPU time that they have used since they were last seen.
    fn scan_idle_threads(&mut self, tick: Tick, sink: &mut SampleSink) -> u64 {
        let mut found = 0;
        for thread in self.threads.values_mut().filter(|thread| tick.is_idle(thread)) {
            let before = thread.last_seen.cpu_time;
            thread.poll(&mut self.memory, sink);
            found += tick.cpu_time(thread).saturating_sub(before);
        }
        found
    }

    /// Charges wall-clock time to the idle threads, which are known not to have run. The longer a thread has waited,
    /// the more time one sample stands for.
    fn charge_idle_threads(&mut self, tick: Tick, sink: &SampleSink) {
        for thread in self.threads.values_mut() {
            if !tick.is_idle(thread) || thread.is_stop_requested() {
                continue;
            }
            let interval = ((tick.now - thread.last_active) / IDLE_SAMPLE_DIVISOR).min(MAX_IDLE_SAMPLE);
            let uncharged =
                Duration::from_nanos(thread.accounting.uncharged_ticks(sink) * sink.clocks.period);
            if uncharged >= interval {
                thread.accounting.charge_wall(sink);
            }
        }
    }
}

/// The CPU time of a whole process in nanoseconds, including that of threads which have exited.
fn process_cpu_time(pid: u32) -> Option<i64> {
    let time = clock_getcpuclockid(Pid::from_raw(pid as i32))
        .and_then(clock_gettime)
        .ok_or_log(format_args!("read the CPU clock of process {pid}"))?;
    Some(Duration::from(time).as_nanos() as i64)
}
