//! What the samples of all threads have in common: their clocks, their ticks, and where they go.

use super::bursts::Bursts;
use super::preemption::Wakeup;
use super::preemptors::Preemptors;
use super::thread::Placement;
use super::ticks::TickSchedule;
use super::time_accounting::Pools;
use crate::events::{HeldStack, Leaf, TracedParts, Unwinder};
use callsite_profile::EventId;
use callsite_profile::text::units::{count, duration, percent};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A thread that has run for this many ticks without an unbiased sample is stopped from another CPU.
const MAX_TICKS_WITHOUT_PREEMPTION: u64 = 12;
/// After this many, it is sampled even where the scheduler has preempted it.
const MAX_TICKS_WITHOUT_SAMPLE: u64 = 24;
/// If any thread has had an unbiased sample within this time, more are likely to come.
const RECENT_SAMPLE_WINDOW: Duration = Duration::from_millis(400);
/// Both limits are then this many times as high. Few unbiased samples are better than many biased ones.
const LIMIT_FACTOR_AFTER_RECENT_SAMPLE: u64 = 10;
/// A warning is given if there is less than one unbiased stop for this many ticks of CPU time.
const MAX_TICKS_PER_STOP: u64 = 4;
/// This many stops may be lacking without that warning, so that a short recording does not get it by chance.
const TOLERATED_MISSING_STOPS: u64 = 25;
/// With this many stops, the shares are precise enough however long the recording is.
const ENOUGH_STOPS: u64 = 1000;
/// A warning is given if biased samples have more than one part in this many of the CPU time.
const BIAS_WARNING_DIVISOR: u64 = 10;
/// The tracer has stalled if it has had no tick for this many nanoseconds, and also for this many periods.
const MIN_STALL_NANOSECONDS: u64 = 1_000_000_000;
const MIN_STALL_PERIODS: u64 = 4;

/// The event of each clock that is being recorded, and their period.
#[derive(Clone, Copy)]
pub struct Clocks {
    /// The cost of one sample, in nanoseconds.
    pub period: u64,
    pub cpu: Option<EventId>,
    pub wall: Option<EventId>,
}

/// Which of a thread's CPU time is sampled.
#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    /// All of it. A sample that was taken in the kernel has a frame that says so.
    AllTime,
    /// All of it, without that frame.
    AllTimeUnmarked,
    /// Only those of these parts that the watcher chooses for the thread. Perf events sample the rest.
    BesidePerf(TracedParts),
}

pub struct SampleSink {
    pub clocks: Clocks,
    pub coverage: Coverage,
    /// The process that is being recorded, unless callsite started it.
    pub attached_pid: Option<u32>,
    pub ticks: TickSchedule,
    pub unwinder: Arc<dyn Unwinder>,
    pub preemptors: Preemptors,
    /// The wakeups of the tracer and the preemptors for the current tick.
    pub wakeups: Vec<Wakeup>,
    /// Whether many threads are active.
    pub is_crowded: bool,
    /// The periods of CPU time that have been charged.
    pub cpu_periods: u64,
    /// Those of them that were charged to a thread whose placement was biased.
    pub biased_periods: u64,
    /// The number of unbiased samples.
    pub unbiased_samples: u64,
    /// When any thread last had an unbiased sample.
    pub latest_unbiased_sample: Option<Instant>,
    pub pools: Pools,
    /// This is `None` unless branches are being recorded.
    pub bursts: Option<Bursts>,
    /// The tick at which the recording ended, once it has.
    pub last_wall_tick: Option<u64>,
    /// The period in which the tracer last looked at the threads.
    pub polled_period: u64,
    /// The periods of its latest stall.
    pub stall: Range<u64>,
    /// The periods for which threads were blocked during stalls, in waits that the tracer has not seen.
    pub unseen_ticks: u64,
}

impl SampleSink {
    pub fn new(
        clocks: Clocks,
        coverage: Coverage,
        attached_pid: Option<u32>,
        ticks: TickSchedule,
        unwinder: Arc<dyn Unwinder>,
    ) -> Self {
        Self {
            clocks,
            coverage,
            attached_pid,
            ticks,
            unwinder,
            preemptors: Preemptors::new(ticks, matches!(coverage, Coverage::BesidePerf(_))),
            wakeups: Vec::new(),
            is_crowded: false,
            cpu_periods: 0,
            biased_periods: 0,
            unbiased_samples: 0,
            latest_unbiased_sample: None,
            pools: Pools::default(),
            bursts: None,
            last_wall_tick: None,
            polled_period: 0,
            stall: 0..0,
            unseen_ticks: 0,
        }
    }

    /// Updates `stall`, before threads are looked at.
    pub fn note_poll(&mut self) {
        let gap = self.polled_period..self.ticks.current_period();
        if gap.end - gap.start >= MIN_STALL_PERIODS.max(MIN_STALL_NANOSECONDS / self.ticks.period) {
            self.stall = gap.clone();
        }
        self.polled_period = gap.end;
    }

    /// Returns a warning if wall-clock time has been left out.
    pub fn stall_warning(&self) -> Option<String> {
        (self.unseen_ticks > 0).then(|| {
            format!(
                "callsite was suspended or had no CPU for a while, and did not see where the threads waited meanwhile. \
                 The profile leaves out {} of wall-clock time.",
                duration(self.unseen_ticks * self.clocks.period)
            )
        })
    }

    /// The tick up to which wall-clock time may be charged.
    pub fn wall_tick(&self) -> u64 {
        self.last_wall_tick.unwrap_or_else(|| self.ticks.current_period())
    }

    /// Whether the place where such a thread stops is an unbiased sample of where it uses the CPU.
    pub fn is_unbiased(&self, placement: Placement) -> bool {
        match placement {
            Placement::Preempted => true,
            Placement::OnCpu => !self.preemptors.are_needed(),
            Placement::Queued => false,
        }
    }

    /// How many nanoseconds of a thread's CPU time are held back for a later unbiased sample. A biased sample with this
    /// placement is charged only the time beyond that.
    pub fn uncharged_allowance(&self, placement: Placement) -> u64 {
        let ticks = match placement {
            Placement::OnCpu => MAX_TICKS_WITHOUT_PREEMPTION,
            Placement::Preempted | Placement::Queued => MAX_TICKS_WITHOUT_SAMPLE,
        };
        let has_recent_sample =
            self.latest_unbiased_sample.is_some_and(|time| time.elapsed() < RECENT_SAMPLE_WINDOW);
        ticks
            * self.ticks.period
            * self.preemptors.turns()
            * if has_recent_sample { LIMIT_FACTOR_AFTER_RECENT_SAMPLE } else { 1 }
    }

    /// The stack for a sample that was taken while this stack was in the kernel.
    pub fn in_kernel(&self, stack: HeldStack) -> HeldStack {
        match self.coverage {
            Coverage::AllTimeUnmarked => stack,
            Coverage::AllTime | Coverage::BesidePerf(_) => self.unwinder.with_leaf(&stack, Leaf::Kernel),
        }
    }

    /// Returns a warning if the CPU time rests on far fewer stops than its number of samples suggests.
    pub fn scarcity_warning(&self) -> Option<String> {
        let ticks = self.cpu_periods * self.clocks.period / self.ticks.period;
        (self.unbiased_samples < ENOUGH_STOPS && ticks > (self.unbiased_samples + TOLERATED_MISSING_STOPS) * MAX_TICKS_PER_STOP).then(|| {
            format!(
                "callsite could not get a CPU often enough, so the time that ptrace sampled rests on only {}, and the \
                 shares are rough. This happens when far more threads are runnable than there are cores.",
                count(self.unbiased_samples, "stop")
            )
        })
    }

    /// Returns a warning if much of the CPU time had to be charged to biased samples.
    pub fn bias_warning(&self) -> Option<String> {
        (self.clocks.cpu.is_some() && self.biased_periods * BIAS_WARNING_DIVISOR > self.cpu_periods).then(|| {
            format!(
                "callsite could not get a CPU while the program ran, so {} of the CPU time is charged to the places \
                 where the program was preempted. Those shares are not reliable. This happens when far more threads \
                 are runnable than there are cores.",
                percent(self.biased_periods, self.cpu_periods)
            )
        })
    }
}
