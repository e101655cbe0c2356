//! A timeout for `waitpid`, which has none of its own. A timer sends a signal to the tracer thread, and that
//! interrupts the call.

use anyhow::Result;
use callsite_profile::logging::LogError;
use nix::sys::signal::{SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, sigaction};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use std::time::{Duration, Instant};

/// This signal is ignored by default, so one that arrives late does no harm.
pub const SIGNAL: Signal = Signal::SIGURG;
/// A signal that arrives just before `waitpid` begins is missed, so the timer repeats at this interval.
const REPEAT_INTERVAL: Duration = Duration::from_micros(300);
/// A delay of zero would disarm the timer.
const MIN_DELAY: Duration = Duration::from_micros(20);

extern "C" fn do_nothing(_: i32) {}

pub struct Alarm {
    timer: Timer,
    deadline: Option<Instant>,
}

impl Alarm {
    /// Creates an alarm that interrupts the calling thread.
    pub fn new() -> Result<Self> {
        let action = SigAction::new(SigHandler::Handler(do_nothing), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler does nothing.
        unsafe { sigaction(SIGNAL, &action) }?;
        SigSet::from(SIGNAL).thread_unblock()?;
        let notify = SigevNotify::SigevThreadId {
            signal: SIGNAL,
            thread_id: nix::unistd::gettid().as_raw(),
            si_value: 0,
        };
        Ok(Self { timer: Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(notify))?, deadline: None })
    }

    pub fn set(&mut self, deadline: Instant) {
        if self.deadline == Some(deadline) {
            return;
        }
        self.deadline = Some(deadline);
        let delay = deadline.saturating_duration_since(Instant::now()).max(MIN_DELAY);
        let expiration = Expiration::IntervalDelayed(delay.into(), REPEAT_INTERVAL.into());
        self.timer.set(expiration, TimerSetTimeFlags::empty()).ok_or_log("set the sampling timer");
    }
}
