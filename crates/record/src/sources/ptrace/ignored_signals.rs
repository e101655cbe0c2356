//! A signal that the program ignores, such as `SIGCHLD`, still wakes one of its threads when it is traced. That
//! thread stops for it, and its call is mended. But a thread that comes out of a stop takes any signal that is
//! waiting, and the one that was woken would then return `EINTR` unseen.

use super::proc_files::status;
use super::requests::Tracee;
use super::thread::{Request, Thread};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

const LONGEST_HOLD: Duration = Duration::from_millis(10);
const NANOSECONDS_TO_TAKE: u64 = 200_000;

type Threads = FxHashMap<u32, Thread>;

/// A thread that is asked to stop does so before it takes a signal.
pub fn prepare_for_one(threads: &mut Threads) {
    if threads.len() > 1 {
        for thread in threads.values_mut() {
            if thread.is_resuming() {
                thread.ask(Request::Signal);
            }
        }
    }
}

/// Holds the stopped thread `tid` until no other can be on its way to such a signal.
pub fn leave_to_others(tid: u32, threads: &mut Threads) {
    let waiting = || if threads.len() > 1 { Tracee(tid).shared_signals() } else { Vec::new() };
    let is_ignored = |signal: &i32| {
        status(tid).is_some_and(|status| (status.sigcgt | status.sigblk) >> (signal - 1) & 1 == 0)
    };
    let Some(signal) = waiting().into_iter().find(is_ignored) else { return };
    let mut woken = Vec::from_iter(threads.values_mut().map(|thread| (thread.cpu_time(), thread)));
    let started = Instant::now();
    while Tracee(tid).shared_signals().contains(&signal) {
        // One that has run for a while would have taken it.
        woken.retain_mut(|(before, thread)| {
            thread.is_loose() && thread.cpu_time() < *before + NANOSECONDS_TO_TAKE
        });
        if woken.is_empty() || started.elapsed() > LONGEST_HOLD {
            // Those that got no CPU in time must stop in any case.
            return woken.into_iter().for_each(|(_, thread)| thread.ask(Request::Signal));
        }
        std::thread::sleep(Duration::from_micros(20));
    }
}
