//! The times of the sampling ticks.
//!
//! Each period has one regular tick at a random point, because each stop changes when a thread gets a CPU, and evenly
//! spaced ticks would fall into step with its timeslices. It also has extra ticks, which are used while the regular ones
//! often fail to get a CPU. All follow from a seed, so that several threads can wake for the same tick without talking to
//! each other.

use std::time::{Duration, Instant};

/// The number of ticks in a period, with the extra ones.
const TICKS_PER_PERIOD: u64 = 3;

#[derive(Clone, Copy)]
pub struct TickSchedule {
    /// The start of period 0.
    origin: Instant,
    /// The length of a period, in nanoseconds.
    pub period: u64,
    seed: u64,
}

#[derive(Clone, Copy)]
pub struct Tick {
    /// This is higher for a later tick, and is never 0.
    pub id: u64,
    /// The number of the tick's period.
    pub period: u64,
    pub time: Instant,
    pub is_extra: bool,
}

impl TickSchedule {
    pub fn starting_now(period: u64) -> Self {
        Self { origin: Instant::now(), period, seed: fastrand::u64(..) }
    }

    /// The nanoseconds since the origin.
    pub fn now(self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    /// The number of whole periods since the origin.
    pub fn current_period(self) -> u64 {
        self.now() / self.period
    }

    /// The first tick from now on that is wanted.
    pub fn next(self, is_wanted: impl Fn(&Tick) -> bool) -> Tick {
        let now = Instant::now();
        let mut ticks = (self.current_period()..).flat_map(|period| self.ticks_of(period));
        ticks.find(|tick| tick.time > now && is_wanted(tick)).expect("the periods never end")
    }

    fn ticks_of(self, period: u64) -> impl Iterator<Item = Tick> {
        let mut random = fastrand::Rng::with_seed(self.seed.wrapping_add(period));
        let spacing = self.period / TICKS_PER_PERIOD;
        let (first, regular) = (period * self.period + random.u64(..spacing), random.u64(..TICKS_PER_PERIOD));
        (0..TICKS_PER_PERIOD).map(move |index| Tick {
            id: period * TICKS_PER_PERIOD + index + 1,
            period,
            time: self.origin + Duration::from_nanos(first + index * spacing),
            is_extra: index != regular,
        })
    }
}

#[test]
fn regular_ticks_are_spread_evenly_over_their_periods() {
    let schedule = TickSchedule { origin: Instant::now(), period: 1200, seed: 7 };
    let mut quarters = [0; 4];
    for tick in (0..4000).flat_map(|period| schedule.ticks_of(period)).filter(|tick| !tick.is_extra) {
        let offset = (tick.time - schedule.origin).as_nanos() as u64 - tick.period * 1200;
        quarters[offset as usize / 300] += 1;
    }
    assert!(quarters.iter().all(|count| (900..1100).contains(count)), "{quarters:?}");
    assert_eq!(quarters.iter().sum::<u32>(), 4000);
}
