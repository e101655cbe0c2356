//! Deciding whether short threads exit often enough to distort the profile.
//!
//! This is a leaky bucket, which each exit of a short thread fills and each sample drains.

use std::time::{Duration, Instant};

/// A thread loses half a period on each CPU that it runs on. With an exit for this many periods of the program's CPU
/// time, and one or two CPUs for each thread, that is between 1.5% and 3%.
const PERIODS_PER_EXIT: u64 = 32;
/// The churn is high from this level until the bucket is empty. A few exits, as from a wrapper script, do not reach it.
const HIGH_LEVEL: u64 = 8 * PERIODS_PER_EXIT;
const MAX_LEVEL: u64 = 2 * HIGH_LEVEL;
/// A program that has gone idle takes no samples, so the bucket is also emptied after this long without an exit.
const MAX_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Churn {
    level: u64,
    /// How many more short threads must exit before the bucket fills again.
    exits_to_ignore: u64,
    is_high: bool,
    last_exit: Option<Instant>,
}

impl Churn {
    /// Notes the exit of a thread that had this many samples.
    pub fn exit(&mut self, samples: u64, now: Instant) {
        if samples >= PERIODS_PER_EXIT {
            return;
        }
        match self.exits_to_ignore.checked_sub(1) {
            Some(rest) => self.exits_to_ignore = rest,
            None => self.level = (self.level + PERIODS_PER_EXIT).min(MAX_LEVEL),
        }
        self.last_exit = Some(now);
    }

    /// Notes that the samples of this many periods were lost while the supplementary clock was filling the buffers too.
    /// That clock gains about half a period for each exit, and it should never cost more than it gains.
    pub fn lost(&mut self, periods: u64) {
        self.exits_to_ignore = self.exits_to_ignore.saturating_add(periods.saturating_mul(2));
    }

    pub fn sample(&mut self) {
        self.level = self.level.saturating_sub(1);
    }

    pub fn is_high(&mut self, now: Instant) -> bool {
        if self.last_exit.is_some_and(|exit| now - exit > MAX_PAUSE) {
            self.level = 0;
        }
        self.is_high = if self.is_high { self.level > 0 } else { self.level >= HIGH_LEVEL };
        self.is_high
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs threads of this many periods one after another, and returns whether the churn is then high.
    fn run(churn: &mut Churn, threads: u64, periods: u64, now: Instant) -> bool {
        for _ in 0..threads {
            (0..periods).for_each(|_| churn.sample());
            churn.exit(periods, now);
        }
        churn.is_high(now)
    }

    #[test]
    fn only_many_short_threads_are_high_churn() {
        let is_high = |threads, periods| run(&mut Churn::default(), threads, periods, Instant::now());
        assert!(is_high(10, 5) && is_high(8, 0));
        assert!(!is_high(5, 0) && !is_high(1000, 40));
    }

    #[test]
    fn lost_samples_hold_the_churn_down_for_a_while() {
        let (churn, now) = (&mut Churn::default(), Instant::now());
        assert!(run(churn, 100, 5, now));
        churn.lost(100);
        assert!(!run(churn, 200, 5, now) && run(churn, 10, 5, now));
    }

    #[test]
    fn the_churn_falls_when_the_program_only_computes_or_goes_idle() {
        let (churn, now) = (&mut Churn::default(), Instant::now());
        assert!(run(churn, 10_000, 1, now) && run(churn, 1, 400, now));
        assert!(!run(churn, 1, 200, now));
        assert!(run(churn, 10, 1, now) && churn.is_high(now + Duration::from_secs(1)));
        assert!(!churn.is_high(now + Duration::from_secs(3)));
    }
}
