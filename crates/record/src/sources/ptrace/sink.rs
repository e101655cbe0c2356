//! What the samples of all threads have in common: their clocks, their ticks, and where they go.

use super::preemption::Wakeup;
use super::preemptors::Preemptors;
use super::thread::Placement;
use super::ticks::TickSchedule;
use crate::events::{Leaf, Unwinder};
use callsite_profile::text::units::percent;
use callsite_profile::{EventId, StackId};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A thread that has run for this many ticks without an unbiased sample is stopped from another CPU.
const MAX_TICKS_WITHOUT_PREEMPTION: u64 = 12;
/// After this many, it is sampled even where the scheduler has preempted it.
const MAX_TICKS_WITHOUT_SAMPLE: u64 = 24;
/// A warning is given if biased samples have more than one part in this many of the CPU time.
const BIAS_WARNING_DIVISOR: u64 = 10;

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
    /// Only the time in the kernel and in unfinished instructions, because perf events sample the rest. See
    /// `Event::TracedForSystemTime`.
    SystemTime,
}

pub struct SampleSink {
    pub clocks: Clocks,
    pub coverage: Coverage,
    /// The process that is being recorded, unless callsite started it.
    pub attached_pid: Option<u32>,
    pub ticks: TickSchedule,
    pub unwinder: Arc<dyn Unwinder>,
    pub preemptors: Preemptors,
    /// The tracer's own wakeup for the current tick.
    pub tracer_wakeup: Option<Wakeup>,
    /// The periods of CPU time that have been charged.
    pub cpu_periods: u64,
    /// Those of them that were charged to a thread whose placement was not unbiased.
    pub biased_periods: u64,
    /// The CPU time of the threads that ended without a sample, by thread name. It is added to the first sample of a
    /// new thread with the same name.
    pub unsampled_cpu_time: FxHashMap<String, u64>,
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
            preemptors: Preemptors::new(ticks, coverage == Coverage::SystemTime),
            tracer_wakeup: None,
            cpu_periods: 0,
            biased_periods: 0,
            unsampled_cpu_time: FxHashMap::default(),
        }
    }

    /// Whether the place where such a thread stops is a fair sample of where it uses the CPU.
    pub fn is_unbiased(&self, placement: Placement) -> bool {
        match placement {
            Placement::Preempted => true,
            Placement::OnCpu => !self.preemptors.are_needed(),
            Placement::Queued => false,
        }
    }

    /// The nanoseconds of a thread's work that wait for an unbiased sample. One with this placement gets only the excess.
    pub fn uncharged_allowance(&self, placement: Placement) -> u64 {
        let ticks = match placement {
            _ if self.is_unbiased(placement) => 0,
            Placement::OnCpu => MAX_TICKS_WITHOUT_PREEMPTION,
            _ => MAX_TICKS_WITHOUT_SAMPLE,
        };
        ticks * self.ticks.period * self.preemptors.turns()
    }

    /// The stack for a sample that was taken while this stack was in the kernel.
    pub fn in_kernel(&self, stack: StackId) -> StackId {
        match self.coverage {
            Coverage::AllTimeUnmarked => stack,
            Coverage::AllTime | Coverage::SystemTime => self.unwinder.with_leaf(stack, Leaf::Kernel),
        }
    }

    /// Returns a warning if much of the CPU time had to be charged to biased samples.
    pub fn bias_warning(&self) -> Option<String> {
        (self.clocks.cpu.is_some() && self.biased_periods * BIAS_WARNING_DIVISOR > self.cpu_periods).then(|| {
            format!(
                "callsite could not get a CPU while the program ran, so {} of the CPU time is charged to the places \
                 where the program was preempted. System calls get too much of it. Record on a less busy machine.",
                percent(self.biased_periods, self.cpu_periods)
            )
        })
    }
}
