//! Telling whether a runnable thread is on a CPU at a tick.
//!
//! Only such a thread may get a CPU sample. One that waits for a CPU is wherever it was preempted, and the scheduler
//! prefers to preempt in system calls. The tracer needs a CPU too, so a thread that the tracer itself preempted when its
//! timer fired also counts as being on a CPU.

use super::proc_files::{ProcFiles, SchedStat};
use crate::events::Task;

/// Two times of the scheduler count as the same instant if they differ by at most this many nanoseconds.
const TOLERANCE: u64 = 10_000;

/// The scheduler's view of the tracer's own thread.
pub struct TracerSchedule {
    files: ProcFiles,
    before_wait: Option<SchedStat>,
    after_wait: Option<SchedStat>,
}

impl TracerSchedule {
    pub fn of_calling_thread() -> Self {
        let task = Task { pid: std::process::id(), tid: nix::unistd::gettid().as_raw() as u32 };
        Self { files: ProcFiles::new(task, true), before_wait: None, after_wait: None }
    }

    /// Runs `wait`, in which the tracer sleeps, and notes its counters on both sides.
    pub fn around<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        self.before_wait = self.files.schedstat();
        let result = wait();
        self.after_wait = self.files.schedstat();
        result
    }

    /// Whether the tracer took this thread's CPU as soon as it woke. If the tracer had to wait, it got the CPU at a
    /// moment that the thread's own system call may have chosen.
    pub fn has_preempted(&mut self, thread: &mut ProcFiles) -> bool {
        let Some((before, after)) = self.before_wait.zip(self.after_wait) else { return false };
        if after.run_delay > before.run_delay + TOLERANCE {
            return false;
        }
        // A kernel without `CONFIG_SCHED_DEBUG` does not say when the thread left its CPU.
        let Some((tracer, thread)) = self.files.last_update().zip(thread.last_update()) else { return true };
        let tracer_arrived = tracer.time.saturating_sub(tracer.cpu_time.saturating_sub(after.cpu_time));
        tracer_arrived.abs_diff(thread.time) <= TOLERANCE
    }
}
