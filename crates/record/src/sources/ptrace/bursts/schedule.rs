//! Choosing the ticks and the threads that get a burst, so that the program is slowed by no more than the user allows.
//!
//! Bursts become rarer where they are expensive and where many threads run. Each is therefore weighted by the CPU time
//! that it stands for.

use crate::sources::ptrace::ticks::Tick;
use std::time::{Duration, Instant};

/// The bursts get this part of the allowed slowdown. The rest is left for the ticks, for the samples of CPU time, and for
/// the caches that a thread has to fill again after each stop.
const SHARE_OF_OVERHEAD: f64 = 0.35;
/// What a stop costs the thread apart from the time that the tracer works on it.
const STOP_COST: Duration = Duration::from_micros(40);
/// Time that the bursts have not used is saved up for this long at most.
const MAX_CREDIT: Duration = Duration::from_millis(10);
/// A burst that takes longer than this has probably lost its CPU, and is charged only this much.
const MAX_COST: Duration = Duration::from_millis(50);

pub struct Schedule {
    /// How much time must pass for each unit of time that a burst takes.
    time_per_cost: f64,
    /// The time by which the bursts so far have been paid for.
    paid_at: Instant,
    tick_period: u64,
    /// The regular ticks since the last one that allowed bursts.
    skipped_ticks: u64,
    /// The nanoseconds that the present tick stands for, if it allows bursts.
    tick_time: Option<u64>,
    /// How many active threads the present tick has found so far, and how many the last one that allowed bursts found.
    active_threads: u64,
    earlier_active_threads: u64,
}

impl Schedule {
    pub fn new(overhead_percent: u32, tick_period: u64) -> Self {
        Self {
            time_per_cost: 1.0 + 100.0 / (f64::from(overhead_percent) * SHARE_OF_OVERHEAD),
            paid_at: Instant::now(),
            tick_period,
            skipped_ticks: 0,
            tick_time: None,
            active_threads: 0,
            earlier_active_threads: 0,
        }
    }

    pub fn begin_tick(&mut self, tick: Tick) {
        if self.tick_time.take().is_some() {
            self.earlier_active_threads = std::mem::take(&mut self.active_threads);
        }
        if !tick.is_extra {
            self.skipped_ticks += 1;
            if tick.time >= self.paid_at {
                self.tick_time = Some(std::mem::take(&mut self.skipped_ticks) * self.tick_period);
            }
        }
    }

    /// Call this for each thread that has run since the tick before. On average, one of them is chosen for a burst, and the
    /// result is then the nanoseconds of CPU time that this burst stands for. There is no burst if the thread is not running now.
    pub fn choose(&mut self) -> Option<u64> {
        let (tick_time, threads) = (self.tick_time?, self.earlier_active_threads.max(1));
        self.active_threads += 1;
        (fastrand::u64(..threads) == 0).then_some(tick_time * threads)
    }

    /// Notes a stop in which the tracer worked on a burst for this long.
    pub fn charge(&mut self, work: Duration) {
        self.postpone((work + STOP_COST).min(MAX_COST), Instant::now());
    }

    /// Notes a stop in which the tracer did next to nothing.
    pub fn charge_stop(&mut self) {
        self.charge(Duration::ZERO);
    }

    fn postpone(&mut self, cost: Duration, now: Instant) {
        let earliest = now.checked_sub(cost + MAX_CREDIT).unwrap_or(now);
        self.paid_at = self.paid_at.max(earliest) + cost.mul_f64(self.time_per_cost);
    }
}

#[test]
fn expensive_bursts_and_many_threads_keep_their_share_of_the_weight() {
    const PERIOD: Duration = Duration::from_millis(4);
    fastrand::seed(1);
    let mut schedule = Schedule::new(25, PERIOD.as_nanos() as u64);
    let mut time = schedule.paid_at;
    // Returns the weight of 10,000 ticks in seconds, and the share of their time that the bursts took.
    let mut run_phase = |threads, cost: Duration| {
        let (mut weight, mut spent) = (0, Duration::ZERO);
        for _ in 0..10_000 {
            time += PERIOD;
            schedule.begin_tick(Tick { id: 1, period: 0, time, is_extra: false });
            for cpu_time in Vec::from_iter((0..threads).filter_map(|_| schedule.choose())) {
                schedule.postpone(cost, time);
                (weight, spent) = (weight + cpu_time, spent + cost);
            }
        }
        (weight as f64 / 1e9, spent.div_duration_f64(PERIOD * 10_000))
    };
    for (threads, microseconds) in [(1, 100), (1, 5000), (8, 400)] {
        let (weight, share) = run_phase(threads, Duration::from_micros(microseconds));
        assert!(
            (weight / (40.0 * f64::from(threads)) - 1.0).abs() < 0.05,
            "{weight} s for {threads} threads"
        );
        assert!(share < 0.085, "{share}");
    }
}
