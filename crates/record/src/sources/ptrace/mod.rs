//! The sampler that uses `ptrace`. `docs/ptrace.md` says what it measures, and what a program can notice.
//!
//! Only the thread that attached to a program may trace it, so all the work is done by one thread, in `tracer`. At each
//! tick, `poll` chooses the threads to look at. `thread` samples each of them, `address_space` unwinds its stack, and
//! `time_accounting` weights the sample. `preemptors` and `preemption` keep the instant of a sample from depending on
//! what the thread does. `restart` and `ignored_signals` hide the stops from the program.
//!
//! The sampler can also add to perf events what they cannot sample: an ordinary user's system time, stacks that do not fit in
//! the kernel's copy, and the frames of scripts. `watcher` and `hazards` then choose the processes, and a thread is traced
//! only for the moment of each sample. In either role it can record branches, with `bursts`.

mod address_space;
mod alarm;
mod bursts;
mod descriptors;
mod hazards;
mod ignored_signals;
mod poll;
mod preemption;
mod preemptors;
mod privileged_exec;
mod proc_files;
mod refusal;
pub(crate) mod requests;
mod restart;
mod sink;
mod thread;
mod ticks;
mod time_accounting;
mod timeouts;
mod tracer;
mod transfer;
pub(crate) mod user_regs;
mod watcher;

pub use refusal::probe;

use super::perf_events::is_kernel_declined;
use super::settings::{Rate, Settings};
use crate::events::queue::Sender;
use crate::events::{Event, TracedParts, Unwinder, monotonic_now};
use crate::process::{ChildExit, Running};
use anyhow::{Context, Result, bail, ensure};
use bursts::Bursts;
use callsite_profile::logging::LogError;
use callsite_profile::names::event_name;
use callsite_profile::{EventKind, Metadata, Unit, WALL_CLOCK};
use sink::{Clocks, Coverage, SampleSink};
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;
use ticks::TickSchedule;
use tracer::Tracer;

/// A round number would fall into step with the program's own timers. `docs/benchmarks.md` has the overhead at this rate.
const DEFAULT_FREQUENCY: u64 = 249;
/// A stop costs far more than a sample of perf events. Beside those, a recording that stays on has one tick in this many periods.
const CONTINUOUS_PERIODS_PER_TICK: u64 = 6;
const MAX_FREQUENCY: u64 = 10_000;
const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;
/// Both names mean the CPU time of a thread here. The first is the default event.
const CPU_CLOCKS: [&str; 2] = ["cpu-clock", "task-clock"];
const EXIT_CHECK_INTERVAL: Duration = Duration::from_micros(50);

/// The sampling period in nanoseconds.
fn period(settings: &Settings) -> u64 {
    match settings.rate.unwrap_or(Rate::Frequency(DEFAULT_FREQUENCY)) {
        Rate::Frequency(frequency) => NANOSECONDS_PER_SECOND / frequency,
        Rate::Period(period) => period,
    }
}

/// How much this sampler slows a busy program, as words that complete "slows a busy program by ...".
pub fn cost(settings: &Settings) -> String {
    let frequency = NANOSECONDS_PER_SECOND / period(settings).max(1);
    if frequency > DEFAULT_FREQUENCY {
        format!("10% or more at {frequency} Hz")
    } else {
        format!("up to 10% at {frequency} Hz, or more if it fills every core")
    }
}

/// The first of the requested events that this sampler cannot record.
pub fn first_lacking(settings: &Settings) -> Option<&str> {
    settings
        .events
        .iter()
        .map(String::as_str)
        .find(|event| *event != WALL_CLOCK && !CPU_CLOCKS.contains(&event_name(event)))
}

/// A sampler that is ready to start.
pub struct Sampler {
    clocks: Clocks,
    /// The mean time between two ticks, in nanoseconds.
    tick_period: u64,
    coverage: Coverage,
    /// The process to attach to. Without one, the sampler waits for `Sampling::follow`.
    pid: Option<u32>,
    /// If branches are to be recorded, the percentage by which that may slow the program.
    burst_overhead: Option<u32>,
}

/// A handle to the running tracer thread.
pub struct Sampling {
    /// Tells the tracer the process ID of the program that callsite has started, and those of its other descendants.
    child_pid: Option<mpsc::Sender<(u32, Vec<i32>)>>,
    /// Receives the exit status of that program from the tracer.
    child_exits: Option<mpsc::Receiver<ChildExit>>,
    should_stop: Arc<AtomicBool>,
    /// The tracer thread, which returns its own thread ID.
    thread: JoinHandle<i32>,
}

impl Sampler {
    /// Checks that the settings and the kernel allow this sampler, and describes the events that it will record.
    pub fn open(settings: &Settings, pid: Option<u32>) -> Result<(Self, Metadata)> {
        if let Some(event) = first_lacking(settings) {
            bail!(
                "{event} needs perf events. The ptrace sampler, which --wall also uses, supports only cpu-clock and {WALL_CLOCK}"
            );
        }
        let period = period(settings);
        ensure!(
            period >= NANOSECONDS_PER_SECOND / MAX_FREQUENCY,
            "ptrace takes at most {MAX_FREQUENCY} samples a second. Lower -F, or raise -c"
        );
        probe(pid)?;
        let mut metadata = Metadata {
            is_traced: true,
            has_kernel_frames: !settings.is_user_only,
            has_runnable_frames: true,
            ..Metadata::default()
        };
        let mut clocks = Clocks { period, cpu: None, wall: None };
        let default_event = settings.events.is_empty().then_some(CPU_CLOCKS[0]);
        for name in settings.events.iter().map(|event| event_name(event)).chain(default_event) {
            let clock = if name == WALL_CLOCK { &mut clocks.wall } else { &mut clocks.cpu };
            if clock.is_none() {
                let kind = EventKind { name: name.to_owned(), unit: Unit::Nanoseconds, period: Some(period) };
                *clock = Some(metadata.events.push_and_get_key(kind));
            }
        }
        let coverage = if settings.is_user_only { Coverage::AllTimeUnmarked } else { Coverage::AllTime };
        Ok((
            Self { clocks, tick_period: period, coverage, pid, burst_overhead: settings.branch_overhead },
            metadata,
        ))
    }

    /// Prepares to work beside the perf events that `metadata` describes, unless it has nothing to add to them. If
    /// the settings allow that, it adds what their clock misses, provided that they have exactly one.
    pub fn beside_perf(
        metadata: &mut Metadata,
        pid: Option<u32>,
        settings: &Settings,
        burst_overhead: Option<u32>,
    ) -> Option<Self> {
        let all_clocks = metadata.events.iter_enumerated().filter(|(_, kind)| kind.unit == Unit::Nanoseconds);
        let clock = match Vec::from_iter(all_clocks)[..] {
            [(event, kind)] if settings.may_trace => kind.period.map(|period| (event, period)),
            _ => None,
        };
        let completes_clock = clock.is_some() && !is_kernel_declined(settings);
        let parts = TracedParts {
            // A recording that stays on has too few stops to tell which interval the system time belongs to.
            system_time: completes_clock && !metadata.has_kernel_frames && settings.interval.is_none(),
            uncopied_stacks: completes_clock,
            script_frames: clock.is_some() && !settings.ignores_scripts,
            branches: burst_overhead.is_some(),
        };
        metadata.traced_system_nanoseconds = parts.system_time.then_some(0);
        let default_period = NANOSECONDS_PER_SECOND / DEFAULT_FREQUENCY;
        let period = clock.map_or(default_period, |(_, period)| period);
        // Each stop stands for several samples of perf events, so a higher rate does not make tracing cost more.
        let periods_per_tick = if settings.interval.is_some() { CONTINUOUS_PERIODS_PER_TICK } else { 1 };
        let tick_period = if parts.branches {
            default_period
        } else {
            period.saturating_mul(periods_per_tick).max(default_period)
        };
        let clocks = Clocks { period, cpu: clock.map(|(event, _)| event), wall: None };
        let sampler =
            Self { clocks, tick_period, coverage: Coverage::BesidePerf(parts), pid, burst_overhead };
        (parts != TracedParts::default()).then_some(sampler)
    }

    pub fn reads_scripts(&self) -> bool {
        !matches!(self.coverage, Coverage::BesidePerf(TracedParts { script_frames: false, .. }))
    }

    /// Starts the tracer thread. If there is a process to attach to, this returns once it is attached.
    pub fn start(self, events: Sender, unwinder: Arc<dyn Unwinder>) -> Result<Sampling> {
        let (pid_sender, pid_receiver) = mpsc::channel::<(u32, Vec<i32>)>();
        let (exit_sender, exit_receiver) = mpsc::channel();
        let (ready_sender, ready_receiver) = mpsc::channel();
        let should_stop = Arc::new(AtomicBool::new(false));
        let stop_flag = should_stop.clone();
        let thread = std::thread::Builder::new().name("ptrace".into()).spawn(move || {
            super::scheduling::ask_for_short_slices();
            // The receiver of `ready_sender` waits below, so sending cannot fail.
            match self.create_tracer(events, unwinder, exit_sender) {
                Err(error) => {
                    let _ = ready_sender.send(Err(error));
                }
                Ok(mut tracer) => {
                    let _ = ready_sender.send(Ok(()));
                    if self.pid.is_some() {
                        tracer.run(&stop_flag);
                    } else if let Ok((pid, unrelated)) = pid_receiver.recv() {
                        tracer.attach_to_child(pid, &unrelated);
                        tracer.run(&stop_flag);
                    }
                }
            }
            nix::unistd::gettid().as_raw()
        })?;
        ready_receiver.recv().context("the sampler did not start")??;
        Ok(Sampling { child_pid: Some(pid_sender), child_exits: Some(exit_receiver), should_stop, thread })
    }

    fn create_tracer(
        &self,
        events: Sender,
        unwinder: Arc<dyn Unwinder>,
        child_exits: mpsc::Sender<ChildExit>,
    ) -> Result<Tracer> {
        let ticks = TickSchedule::starting_now(self.tick_period);
        if !matches!(self.coverage, Coverage::BesidePerf(_)) {
            events.send(vec![Event::ClockOrigin(monotonic_now())]);
        }
        let mut sink = SampleSink::new(self.clocks, self.coverage, self.pid, ticks, unwinder);
        let bursts = self.burst_overhead.map(|overhead| Bursts::new(overhead, self.tick_period));
        sink.bursts = bursts.transpose().context("cannot record branches")?;
        let mut tracer = Tracer::new(sink, events, child_exits)?;
        if let Some(pid) = self.pid {
            tracer.attach(pid)?;
        }
        Ok(tracer)
    }
}

impl Sampling {
    /// Has the tracer attach to a program that callsite has just started, and take over waiting for its exit.
    pub fn follow(&mut self, running: &mut Running) {
        if let Some(((pid, unrelated), sender)) = running.child().zip(self.child_pid.take()) {
            sender.send((pid, unrelated.to_vec())).ok_or_log("tell the tracer about the program");
            running.tracer_exits = self.child_exits.take();
        }
    }

    /// Ends the tracer thread. The kernel then detaches all its tracees, where `PTRACE_DETACH` would need each to stop.
    pub fn stop(self) {
        self.should_stop.store(true, Relaxed);
        drop(self.child_pid);
        // This interrupts the tracer's `waitpid`. It fails if the tracer has already ended.
        let _ = nix::sys::pthread::pthread_kill(self.thread.as_pthread_t(), alarm::SIGNAL);
        let tid = self.thread.join().expect("the tracer thread panicked");
        // `join` can return a moment before the kernel has detached the tracees.
        while std::path::Path::new(&format!("/proc/self/task/{tid}")).exists() {
            std::thread::sleep(EXIT_CHECK_INTERVAL);
        }
    }
}
