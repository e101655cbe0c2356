//! The times of the sampling ticks.
//!
//! Each tick is at a random point of its period, because each stop changes when a thread gets a CPU, and regular ticks
//! would fall into step with its timeslices. The points follow from a seed, so that several threads can wake for the
//! same tick without talking to each other.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct TickSchedule {
    /// The start of the period of tick 0.
    origin: Instant,
    /// The mean time between two ticks, in nanoseconds.
    pub period: u64,
    seed: u64,
}

impl TickSchedule {
    pub fn starting_now(period: u64) -> Self {
        Self { origin: Instant::now(), period, seed: fastrand::u64(..) }
    }

    /// The nanoseconds since the origin.
    pub fn now(self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    /// The number of the tick in whose period the present moment lies.
    pub fn current(self) -> u64 {
        self.now() / self.period
    }

    pub fn time_of(self, tick: u64) -> Instant {
        let offset = fastrand::Rng::with_seed(self.seed.wrapping_add(tick)).u64(..self.period);
        self.origin + Duration::from_nanos(tick * self.period + offset)
    }
}

#[test]
fn ticks_are_spread_evenly_over_their_periods() {
    let ticks = TickSchedule { origin: Instant::now(), period: 1000, seed: 7 };
    let mut quarters = [0; 4];
    for tick in 0..4000 {
        let offset = (ticks.time_of(tick) - ticks.origin).as_nanos() as u64 - tick * 1000;
        quarters[offset as usize / 250] += 1;
    }
    assert!(quarters.iter().all(|count| (900..1100).contains(count)), "{quarters:?}");
}
