//! The threads that wait for records, and take turns to run the `Drain`.
//!
//! One thread is usually enough. But the scheduler shares a CPU equally among its runnable threads, and beside a hundred busy
//! ones that share is too small to copy large stacks. If the buffers fill up, spare threads therefore join in for a while.
//! Whichever thread the scheduler runs first does the work, so their shares add up.

use super::counter::Counter;
use super::drain::Drain;
use crate::events::queue::Sender;
use crate::sources::scheduling::{ask_for_high_priority, ask_for_short_slices};
use callsite_profile::Losses;
use callsite_profile::logging::LogError;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::eventfd::EventFd;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// The longest time that a record waits in a buffer that has not reached its watermark.
const POLL_TIMEOUT_MILLISECONDS: u8 = 50;
/// The same time in a recording in intervals.
const CONTINUOUS_POLL_TIMEOUT_MILLISECONDS: u8 = 200;
/// The same time while the processor is reading the stacks of running threads.
const URGENT_POLL_TIMEOUT_MILLISECONDS: u8 = 2;

const SPARE_THREADS: usize = 3;
/// A spare thread parks again when the buffers have been emptied in time for this long.
const SPARE_THREAD_IDLE_TIME: Duration = Duration::from_secs(10);

struct Shared<'a> {
    drain: Mutex<Drain>,
    /// The events that own the buffers. They become readable when a buffer reaches its watermark.
    owners: Vec<Arc<Counter>>,
    stop: &'a EventFd,
    events: &'a Sender,
}

/// The threads that wait to be needed. Dropping this wakes them too, so that they end even if the first thread panics.
struct Spares(Vec<Thread>);

impl Spares {
    fn wake(&self) {
        self.0.iter().for_each(Thread::unpark);
    }
}

impl Drop for Spares {
    fn drop(&mut self) {
        self.wake();
    }
}

/// Sends events until `stop` is signalled and the buffers are empty. Returns what `Drain::finish` does.
pub fn run(drain: Drain, stop: &EventFd, events: &Sender, is_continuous: bool) -> (Losses, u64) {
    let shared = Shared { owners: drain.buffer_owners(), drain: Mutex::new(drain), stop, events };
    // The spare threads inherit the priority and the time slice.
    ask_for_high_priority();
    ask_for_short_slices();
    thread::scope(|scope| {
        // The spare threads start now, because a machine that needs them is too busy to start them in time.
        let start_spare = |_| {
            let started =
                thread::Builder::new().name("spare drain".into()).spawn_scoped(scope, || shared.run_spare());
            Some(started.ok_or_log("start a spare drain thread")?.thread().clone())
        };
        let spares = Spares((0..SPARE_THREADS).filter_map(start_spare).collect());
        let timeout = || match (events.are_samples_urgent(), is_continuous) {
            (true, _) => URGENT_POLL_TIMEOUT_MILLISECONDS,
            (false, true) => CONTINUOUS_POLL_TIMEOUT_MILLISECONDS,
            (false, false) => POLL_TIMEOUT_MILLISECONDS,
        };
        while shared.wait_for_records(timeout()) {
            if shared.drain().is_behind() {
                spares.wake();
            }
            shared.empty_buffers();
        }
    });
    shared.drain.into_inner().expect("a thread panicked").finish(events)
}

impl Shared<'_> {
    fn drain(&self) -> MutexGuard<'_, Drain> {
        self.drain.lock().expect("a thread panicked")
    }

    fn run_spare(&self) {
        loop {
            thread::park();
            let mut last_needed = Instant::now();
            while last_needed.elapsed() < SPARE_THREAD_IDLE_TIME {
                if !self.wait_for_records(CONTINUOUS_POLL_TIMEOUT_MILLISECONDS) {
                    return;
                }
                if self.drain().is_behind() {
                    last_needed = Instant::now();
                }
                self.empty_buffers();
            }
        }
    }

    /// Waits until a buffer reaches its watermark or the timeout passes. Returns false once `stop` has been signalled.
    fn wait_for_records(&self, timeout_milliseconds: u8) -> bool {
        let mut descriptors: Vec<_> = std::iter::once(self.stop.as_fd())
            .chain(self.owners.iter().map(|owner| owner.as_fd()))
            .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN))
            .collect();
        // An interrupted wait only makes the next round an early one.
        poll(&mut descriptors, timeout_milliseconds).ok_or_log("poll the ring buffers");
        descriptors[0].any() != Some(true)
    }

    fn empty_buffers(&self) {
        self.drain().send_new_events(self.events);
        // Waking the receiver often preempts this thread, so the lock on the drain is released first.
        self.events.wake_receiver();
        self.events.wait_for_room();
    }
}
