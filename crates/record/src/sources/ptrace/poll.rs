//! Which threads to look at in a tick. Among many, one that has long been idle is passed over, until the
//! CPU clock of its process shows time that the others do not account for.

use super::address_space::Process;
use super::thread::Thread;
use super::time_accounting::Ledger;
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// So few are all looked at in every tick.
const FEW_THREADS: usize = 24;
const IDLE_AFTER: Duration = Duration::from_millis(50);
/// Looking at the idle threads may take one part in so many of the time.
const SHARE_OF_TIME: u32 = 10;
/// The time of an idle thread is put down at least this often, and so many times in its wait so far.
const LONGEST_SAMPLE: Duration = Duration::from_millis(500);
const SAMPLES_IN_WAIT: u32 = 8;

/// A process, with its threads.
#[derive(Default)]
pub struct Group {
    pub process: Process,
    pub threads: FxHashMap<u32, Thread>,
    /// Its CPU time beyond that of its living threads, when all were last looked at. The threads are read
    /// after the process, so this is never too high.
    unaccounted: Option<i64>,
}

#[derive(Default)]
pub struct Poller {
    rests_until: Option<Instant>,
    last_search: Duration,
}

fn cpu_time(pid: u32) -> Option<i64> {
    let time = clock_gettime(clock_getcpuclockid(Pid::from_raw(pid as i32)).ok()?).ok()?;
    Some(Duration::from(time).as_nanos() as i64)
}

impl Poller {
    pub fn tick(&mut self, groups: &mut FxHashMap<u32, Group>, ledger: &mut Ledger) {
        let (now, are_many) =
            (Instant::now(), groups.values().map(|group| group.threads.len()).sum::<usize>() > FEW_THREADS);
        let is_idle = |thread: &Thread| are_many && now.saturating_duration_since(thread.active) > IDLE_AFTER;
        let (may_search, mut searching) = (self.rests_until.is_none_or(|time| now >= time), Duration::ZERO);
        for (pid, Group { process, threads, unaccounted }) in groups {
            let started = Instant::now();
            let clock = (may_search && threads.values().any(is_idle)).then(|| cpu_time(*pid)).flatten();
            searching += started.elapsed();
            threads
                .values_mut()
                .filter(|thread| !is_idle(thread))
                .for_each(|thread| thread.poll(process, ledger));
            let accounted: u64 = threads
                .values_mut()
                .filter(|_| clock.is_some())
                .map(|thread| if is_idle(thread) { thread.seen.nanoseconds } else { thread.cpu_time() })
                .sum();
            if let Some(clock) = clock.filter(|clock| Some(clock - accounted as i64) > *unaccounted) {
                let (started, mut found) = (Instant::now(), 0);
                for thread in threads.values_mut().filter(|thread| is_idle(thread)) {
                    let before = thread.seen.nanoseconds;
                    thread.poll(process, ledger);
                    found += if is_idle(thread) { thread.seen.nanoseconds } else { thread.cpu_time() }
                        .saturating_sub(before);
                }
                *unaccounted = Some(clock - (accounted + found) as i64);
                searching += started.elapsed();
            } else if ledger.clocks.wall.is_some() && clock.is_some() {
                for thread in
                    threads.values_mut().filter(|thread| is_idle(thread) && thread.request.is_none())
                {
                    let longest = ((now - thread.active) / SAMPLES_IN_WAIT).min(LONGEST_SAMPLE);
                    if u128::from(thread.accounting.owed_ticks(ledger) * ledger.clocks.period)
                        >= longest.as_nanos()
                    {
                        thread.accounting.wall(ledger, 0);
                    }
                }
            }
            if are_many && threads.values().all(is_idle) {
                process.close();
            }
        }
        if may_search {
            // One slow search may only have lost the CPU.
            let usual = std::mem::replace(&mut self.last_search, searching).min(searching);
            self.rests_until = Some(now + usual * SHARE_OF_TIME);
        }
    }
}
