//! Keeping an ignored signal from waking one thread and then being taken by another.
//!
//! When a program is traced, even a signal that it ignores, such as `SIGCHLD`, wakes one of its threads. That thread
//! normally stops to take the signal, and callsite restarts its system call. But any thread that leaves a stop takes
//! the signals that are pending. The woken thread would then find none, and return `EINTR` without ever stopping.

use super::proc_files::status;
use super::requests::Tracee;
use super::thread::{StopReason, Thread};
use crate::process::signal_set;
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// A stopped thread is held back for at most this long.
const MAX_HOLD: Duration = Duration::from_millis(10);
const CHECK_INTERVAL: Duration = Duration::from_micros(20);
/// A thread that the signal had woken would take it within this many nanoseconds of CPU time.
const MAX_CPU_TIME_TO_TAKE: u64 = 200_000;

/// The threads of one process, by thread ID.
type Threads = FxHashMap<u32, Thread>;

/// Call this before the process is sent a signal. It interrupts the threads that are still leaving a stop, because an
/// interrupted thread stops again before it takes any signal.
pub fn prepare_for_signal(threads: &mut Threads) {
    if threads.len() < 2 {
        return;
    }
    for thread in threads.values_mut() {
        if thread.is_leaving_stop() {
            thread.request_stop(StopReason::AvoidSignal);
        }
    }
}

/// Call this before the stopped thread `tid` is resumed. If an ignored signal is pending, it waits until no other
/// thread can still be on its way to take that signal.
pub fn wait_for_delivery(tid: u32, threads: &mut Threads) {
    if threads.len() < 2 {
        return;
    }
    let is_ignored = |signal: &i32| {
        status(tid).is_some_and(|status| !signal_set::contains(status.sigcgt | status.sigblk, *signal))
    };
    let Some(signal) = Tracee(tid).shared_pending_signals().into_iter().find(is_ignored) else { return };
    // These are the threads that the signal may have woken, each with its CPU time now.
    let mut candidates: Vec<_> = threads.values_mut().map(|thread| (thread.cpu_time(), thread)).collect();
    let started = Instant::now();
    while Tracee(tid).shared_pending_signals().contains(&signal) {
        candidates.retain_mut(|(cpu_time_before, thread)| {
            thread.is_runnable() && thread.cpu_time() < *cpu_time_before + MAX_CPU_TIME_TO_TAKE
        });
        if candidates.is_empty() || started.elapsed() > MAX_HOLD {
            // The remaining threads got no CPU in time. Making them stop lets callsite restart their calls anyway.
            for (_, thread) in candidates {
                thread.request_stop(StopReason::AvoidSignal);
            }
            return;
        }
        std::thread::sleep(CHECK_INTERVAL);
    }
}
