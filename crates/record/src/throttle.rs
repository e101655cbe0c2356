//! Limiting the share of time that a repeated piece of work takes, by pausing it in proportion to its duration.

use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Throttle {
    previous_duration: Duration,
    paused_until: Option<Instant>,
}

impl Throttle {
    pub fn is_paused(&self, now: Instant) -> bool {
        self.paused_until.is_some_and(|until| now < until)
    }

    pub fn paused_until(&self) -> Option<Instant> {
        self.paused_until
    }

    /// Notes that the work was done once, and pauses it so that it takes at most `1 / divisor` of the time.
    ///
    /// The shorter of the last two durations counts. A single slow run may only have lost the CPU, or have been the
    /// first to need a binary's unwind table.
    pub fn record(&mut self, started: Instant, duration: Duration, divisor: u32) {
        self.paused_until = Some(started + duration.min(self.previous_duration) * divisor);
        self.previous_duration = duration;
    }
}

#[test]
fn only_two_slow_runs_in_a_row_cause_a_pause() {
    let (mut throttle, start, second) = (Throttle::default(), Instant::now(), Duration::from_secs(1));
    throttle.record(start, second, 10);
    assert!(!throttle.is_paused(start));
    throttle.record(start, 2 * second, 10);
    assert!(throttle.is_paused(start + 9 * second) && !throttle.is_paused(start + 10 * second));
}
