//! A time limit for `waitpid`, which has none of its own: a signal to this thread interrupts it.

use anyhow::Result;
use nix::sys::signal::{SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, sigaction};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use std::time::{Duration, Instant};

/// It is ignored by default, so one that comes late does no harm.
pub const SIGNAL: Signal = Signal::SIGURG;
/// A signal that comes just before the wait begins is missed, so it is repeated.
const REPEAT: Duration = Duration::from_micros(300);

extern "C" fn do_nothing(_: i32) {}

pub struct Alarm {
    timer: Timer,
    due: Option<Instant>,
}

impl Alarm {
    pub fn new() -> Result<Self> {
        // SAFETY: the handler does nothing.
        unsafe {
            sigaction(
                SIGNAL,
                &SigAction::new(SigHandler::Handler(do_nothing), SaFlags::empty(), SigSet::empty()),
            )
        }?;
        SigSet::from(SIGNAL).thread_unblock()?;
        let notify = SigevNotify::SigevThreadId {
            signal: SIGNAL,
            thread_id: nix::unistd::gettid().as_raw(),
            si_value: 0,
        };
        Ok(Self { timer: Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(notify))?, due: None })
    }

    pub fn set(&mut self, due: Instant) {
        if self.due.replace(due) != Some(due) {
            let left = due.saturating_duration_since(Instant::now()).max(Duration::from_micros(20));
            let _ = self
                .timer
                .set(Expiration::IntervalDelayed(left.into(), REPEAT.into()), TimerSetTimeFlags::empty());
        }
    }
}
