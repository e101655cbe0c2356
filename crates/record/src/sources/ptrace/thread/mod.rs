//! One traced thread and its state. It is stopped for a sample only if it is running. A thread that is blocked is
//! read through `/proc` instead.
//!
//! `tick` has what happens to a thread at each tick of the sampling timer, and `stop` what happens when it stops.
//! `cpu_mode` tells whether a stopped thread was in the kernel, and `attachment` traces a thread only for a moment.
//! `burst` takes it through a burst of branch records.

mod attachment;
mod burst;
mod cpu_mode;
mod stop;
mod tick;

pub use attachment::Attachment;

use super::proc_files::{BlockedAt, ProcFiles, RunState, SchedStat};
use super::requests::Tracee;
use super::restart::RestartedCall;
use super::sink::SampleSink;
use super::time_accounting::TimeAccounting;
use crate::events::{Task, TracedParts};
use crate::throttle::Throttle;
use burst::BurstState;
use std::time::Instant;
use syscalls::Sysno;

/// However long its stack takes to unwind, a thread is stopped for at most one part in this many of the time. A longer
/// pause between samples would move cost to the code that runs next.
const UNWIND_TIME_DIVISOR: u32 = 2;
/// A thread needs one timeslice to leave a system call for a stop, and another to enter the call again.
const TIMESLICES_PER_RESTART: u64 = 2;

pub struct Thread {
    pub task: Task,
    pub accounting: TimeAccounting,
    /// The scheduler's counters when callsite last dealt with the thread. While they are the same, it has not run.
    pub last_seen: SchedStat,
    /// When the thread was last found to have run.
    pub last_active: Instant,
    /// The system call that callsite has restarted in this thread. It lasts over several changes of `state`.
    pub restarted: Option<RestartedCall>,
    pub attachment: Attachment,
    /// What the watcher wants to have sampled, if the tracer works beside perf events.
    pub chosen_parts: TracedParts,
    /// Whether the next stage has been told that the thread's system time is being sampled.
    is_announced: bool,
    /// The latest `child_faults` of its process, and when they were first seen.
    child_faults: Option<(u64, Instant)>,
    /// Until when the latest result of `has_fragile_sibling` holds, and that result.
    sibling_check: Option<(Instant, bool)>,
    /// How many samples were left out because of its children.
    samples_left_for_children: u32,
    state: State,
    burst: Option<BurstState>,
    files: ProcFiles,
    waits: WaitHistory,
    stops: StopHistory,
    unwind_throttle: Throttle,
    /// Its count of page faults at the latest tick that found it to have run, and at the one before.
    faults_at_tick: u64,
    faults_at_previous_tick: u64,
    /// Its voluntary context switches at the latest tick that found it runnable.
    voluntary_switches: u64,
}

/// Where a thread is between two ptrace stops. There is no state for a stop itself, because `Thread::handle_stop`
/// resumes the thread before it returns.
///
/// | From | Event | To |
/// |---|---|---|
/// | `Running`, `GroupStop` | `request_stop` | `StopRequested` |
/// | any but `Exiting` | a group-stop | `GroupStop` |
/// | any but `Exiting` | any other stop | `Running`, or `StopRequested` if a restarted call or a burst needs another stop |
/// | any | `finish` | `Exiting` |
#[derive(Clone, Copy)]
enum State {
    /// No stop is expected. As in ptrace(2), this includes a thread that is blocked in a system call.
    Running,
    /// `PTRACE_INTERRUPT` has been sent. The next stop, of whatever kind, answers it.
    StopRequested(StopReason),
    /// Job control has stopped the thread, and `PTRACE_LISTEN` keeps it so until a `SIGCONT`.
    GroupStop,
    /// The thread is exiting or the recording has ended, so it gets no more samples.
    Exiting,
}

/// Why callsite has asked a thread to stop.
#[derive(Clone, Copy)]
pub enum StopReason {
    /// To sample it. It was on a CPU or waiting for one, and had been given this many timeslices.
    Sample { timeslices: u64, placement: Placement },
    /// To read its registers. It was blocked here, and those that `/proc` gives were too few to unwind its stack.
    ReadRegisters(BlockedAt),
    /// To keep it from taking an ignored signal that has woken another thread. It was running.
    AvoidSignal,
    /// To continue or end a system call that callsite has restarted.
    RestartedCall,
    /// To start a burst, or to continue one after a system call. It was running.
    Burst,
}

/// Where a tick found a runnable thread.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// One of callsite's threads took its CPU at the tick, so it stops exactly where the tick found it.
    Preempted,
    /// It was running on another CPU than the tracer's, and may skid to a system call before it stops.
    OnCpu,
    /// It was waiting for a CPU already.
    Queued,
}

/// What is known of the thread's waits. Each count of timeslices tells later whether the thread has run since.
#[derive(Default)]
struct WaitHistory {
    /// The thread's timeslices when callsite attached. It is `None` if the thread started during the recording.
    timeslices_at_attach: Option<u64>,
    /// When the thread was first seen in its latest wait, and its timeslices then.
    first_seen: Option<(Instant, u64)>,
    /// The wait in which the thread was last stopped for its registers, and its timeslices then.
    registers_read_at: Option<(BlockedAt, u64)>,
    /// Whether the latest stack in the thread's `TimeAccounting` is that of a wait.
    has_waiting_stack: bool,
}

/// What the thread's earlier stops have shown.
#[derive(Default)]
struct StopHistory {
    /// The thread's timeslices at its latest stop.
    timeslices: Option<u64>,
    /// The latest system call that a stop found it in, which is the one that `restart_syscall` would continue.
    syscall: Option<Sysno>,
    /// Its voluntary context switches when they were last read, plus one for each stop since. If the kernel counts
    /// more, the thread has waited.
    expected_switches: u64,
    /// By how many its context switches exceed its timeslices while it is not on a CPU. This is 0 unless the kernel has
    /// failed to count a timeslice.
    uncounted_timeslices: u64,
    /// Its CPU time when its stack was last read to take the place of those that perf events give.
    cpu_time_at_traced_stack: u64,
}

impl Thread {
    /// `is_new` says that all of the thread's CPU time belongs to the recording.
    pub fn new(task: Task, is_new: bool, keeps_files_open: bool, sink: &SampleSink) -> Self {
        let mut files = ProcFiles::new(task, keeps_files_open);
        let at_attach = if is_new { None } else { files.schedstat() };
        let cpu_time = at_attach.map_or(0, |schedstat| schedstat.cpu_time);
        Self {
            task,
            accounting: TimeAccounting::new(task, at_attach.unwrap_or_default(), sink),
            // No reading has this many timeslices, so the first tick looks at the thread even if it has not run.
            last_seen: SchedStat { cpu_time, run_delay: 0, timeslices: u64::MAX },
            last_active: Instant::now(),
            restarted: None,
            attachment: Attachment::Permanent,
            chosen_parts: TracedParts::default(),
            is_announced: false,
            child_faults: None,
            sibling_check: None,
            samples_left_for_children: 0,
            state: State::Running,
            burst: None,
            files,
            waits: WaitHistory {
                timeslices_at_attach: at_attach.map(|schedstat| schedstat.timeslices),
                ..WaitHistory::default()
            },
            stops: StopHistory::default(),
            unwind_throttle: Throttle::default(),
            faults_at_tick: 0,
            faults_at_previous_tick: 0,
            voluntary_switches: 0,
        }
    }

    /// The thread's CPU time now, in nanoseconds.
    pub fn cpu_time(&mut self) -> u64 {
        self.schedstat().cpu_time
    }

    /// The scheduler's counters now, or as they were last seen if the thread has gone.
    fn schedstat(&mut self) -> SchedStat {
        self.files.schedstat().unwrap_or(self.last_seen)
    }

    pub fn is_stop_requested(&self) -> bool {
        matches!(self.state, State::StopRequested(_))
    }

    /// Whether the thread is alive and has not been asked to stop.
    fn may_request_stop(&self) -> bool {
        matches!(self.state, State::Running | State::GroupStop)
    }

    /// Whether the thread has register values of callsite's, which the program must not see.
    pub fn has_modified_registers(&self) -> bool {
        self.restarted.as_ref().is_some_and(RestartedCall::has_modified_registers)
    }

    /// Whether the program could notice it if tracing ended before the thread's next stop.
    pub fn must_stop_before_detach(&self) -> bool {
        match self.state {
            State::StopRequested(_) => true,
            State::Running | State::GroupStop => self.has_modified_registers(),
            State::Exiting => false,
        }
    }

    /// Whether the thread is on a CPU or waiting for one, and has not been asked to stop.
    pub fn is_runnable(&mut self) -> bool {
        self.may_request_stop() && self.files.stat().is_some_and(|stat| stat.state == RunState::Runnable)
    }

    /// Whether the thread may still be in the kernel, on its way back to the program from its latest stop.
    pub fn is_leaving_stop(&mut self) -> bool {
        let Some(at_stop) = self.stops.timeslices else { return false };
        let Some(now) = self.files.schedstat() else { return false };
        now.timeslices <= at_stop + TIMESLICES_PER_RESTART && self.is_runnable()
    }

    /// Interrupts the thread if it is traced, unless a stop is already on its way.
    pub fn request_stop(&mut self, reason: StopReason) {
        if self.is_traced() && self.may_request_stop() && Tracee(self.task.tid).interrupt() {
            self.state = State::StopRequested(reason);
        }
    }

    /// Charges the rest of the thread's time. It gets no samples afterwards.
    pub fn finish(&mut self, sink: &mut SampleSink) {
        if matches!(self.state, State::Exiting) {
            return;
        }
        self.state = State::Exiting;
        if self.accounting.name.is_empty()
            && let Some(stat) = self.files.stat()
        {
            self.accounting.name = stat.name;
        }
        let schedstat = self.schedstat();
        if std::mem::replace(&mut self.last_seen, schedstat) != schedstat {
            sink.note_poll();
            self.accounting.skip_stall(sink, schedstat);
        }
        self.accounting.finish(sink, self.last_seen);
    }
}
