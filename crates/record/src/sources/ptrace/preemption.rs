//! Telling whether one of callsite's threads took its CPU from a thread of the program at the instant of a tick.
//!
//! Such a thread is exactly where the timer's interrupt found it. Any other thread that waits for a CPU is wherever it
//! was preempted, and the scheduler prefers to preempt in system calls.

use super::proc_files::{LastUpdate, ProcFiles, SchedStat};
use crate::events::Task;

/// Two times of the scheduler count as the same instant if they differ by at most this many nanoseconds.
const TOLERANCE: u64 = 1_000;
/// A thread that takes the CPU as it wakes has no `run_delay`, unless a system call that is under way updates the
/// scheduler's clock before it ends. A longer delay than this many nanoseconds can also mean that the scheduler let the
/// program finish its timeslice, which then ends in a system call.
const MAX_RUN_DELAY: u64 = 3_000;
/// A thread that blocks often seldom gets to the end of a timeslice, so this much delay is put down to its system call.
/// That is about how long a write to a socket takes before it wakes the reader.
const MAX_RUN_DELAY_IN_CALL: u64 = 8_000;

/// One of callsite's threads woke, and got a CPU without much delay.
#[derive(Clone, Copy)]
pub struct Wakeup {
    pub cpu: u32,
    /// The nanoseconds for which it waited for the CPU.
    run_delay: u64,
    /// When it got the CPU, on the scheduler's clock. A kernel without `CONFIG_SCHED_DEBUG` does not tell.
    time: Option<u64>,
}

impl Wakeup {
    /// Whether this wakeup may be why a thread left its CPU. `left` is the scheduler's last update of that thread.
    pub fn coincides_with(self, left: Option<LastUpdate>) -> bool {
        self.time.is_none_or(|time| left.is_some_and(|left| left.time.abs_diff(time) <= TOLERANCE))
    }

    /// Whether this wakeup is why a thread that is waiting for the same CPU has left it.
    pub fn has_preempted(self, thread: &mut ProcFiles, blocks_often: bool) -> bool {
        self.run_delay <= if blocks_often { MAX_RUN_DELAY_IN_CALL } else { MAX_RUN_DELAY }
            && self.coincides_with(thread.last_update())
    }
}

/// The scheduler's view of one of callsite's own threads.
pub struct WakeupObserver {
    files: ProcFiles,
    before_sleep: Option<SchedStat>,
    after_sleep: Option<SchedStat>,
}

impl WakeupObserver {
    pub fn of_calling_thread() -> Self {
        let task = Task { pid: std::process::id(), tid: nix::unistd::gettid().as_raw() as u32 };
        Self { files: ProcFiles::new(task, true), before_sleep: None, after_sleep: None }
    }

    /// Runs `sleep`, and notes the thread's counters on both sides of it.
    pub fn around<T>(&mut self, sleep: impl FnOnce() -> T) -> T {
        self.before_sleep = self.files.schedstat();
        let result = sleep();
        self.after_sleep = self.files.schedstat();
        result
    }

    /// The end of the latest sleep. This is `None` if the thread had to wait for the CPU, because it then got it at a
    /// moment that a system call of the program may have chosen.
    pub fn wakeup(&mut self) -> Option<Wakeup> {
        let (before, after) = self.before_sleep.zip(self.after_sleep)?;
        let run_delay = after.run_delay.saturating_sub(before.run_delay);
        if run_delay > MAX_RUN_DELAY_IN_CALL {
            return None;
        }
        let time = self
            .files
            .last_update()
            .map(|now| now.time.saturating_sub(now.cpu_time.saturating_sub(after.cpu_time)));
        Some(Wakeup { cpu: nix::sched::sched_getcpu().ok()? as u32, run_delay, time })
    }
}
