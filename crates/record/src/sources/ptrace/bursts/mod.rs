//! Recording branches on a CPU that has no branch records of its own.
//!
//! At a tick, `schedule` may choose a running thread for a burst. While the thread is stopped, the emulator runs its next
//! instructions on a copy, and the taken branches are counted. The thread then runs those instructions itself.
//!
//! A burst starts where time is spent, so its first instructions lean towards slow code. They are a warm-up of random length,
//! and are not counted. The part after it always has the same number of instructions, however long they take.

mod schedule;

use super::address_space::AddressSpace;
use super::user_regs::UserRegs;
use crate::emulator::{Emulator, Step};
use crate::events::{BranchSample, Event, Task, Unwinder};
use anyhow::Result;
use callsite_profile::address::ProcessAddress;
use callsite_profile::{BranchRange, BranchSampling};
use rustc_hash::FxHashMap;
use schedule::Schedule;
use std::ops::Range;
use std::time::Instant;

/// The number of instructions in a warm-up.
const WARM_UP: Range<u64> = 1000..3000;
/// The number of instructions that a burst counts, for each percent by which the program may be slowed.
const INSTRUCTIONS_PER_PERCENT: u64 = 320;
/// Below this percentage, bursts become rarer and not shorter.
const MIN_PERCENT_FOR_LENGTH: u32 = 25;
/// A system call counts as this many instructions, which limits the number of stops in one burst.
const SYSTEM_CALL_LENGTH: u64 = 400;
/// A burst ends before these calls. They do not return to their caller, or would work differently in a traced thread.
/// They are given by name, because not every architecture has all of them.
#[rustfmt::skip]
const FINAL_CALLS: [&str; 14] = [
    "execve", "execveat", "clone", "clone3", "fork", "vfork", "exit", "exit_group", "rt_sigreturn", "ptrace", "prctl",
    "seccomp", "io_uring_setup", "io_uring_enter",
];

/// What the bursts of all threads have in common.
pub struct Bursts {
    pub schedule: Schedule,
    emulator: Emulator,
    /// The number of instructions that a burst counts.
    length: u64,
    /// The records of the latest stop, and when that began. They are delivered once the thread runs again.
    undelivered: Option<(BranchSample, Instant)>,
}

/// A burst that has not ended.
pub struct Burst {
    weight: u64,
    /// The instructions that are left, including those of the warm-up.
    remaining: u64,
    /// The target of the latest taken branch.
    range_start: Option<u64>,
    /// Whether it has yet to be added to the profile's count of bursts.
    is_new: bool,
}

impl Bursts {
    /// `overhead` is the percentage by which the program may be slowed, and `tick_period` is in nanoseconds.
    pub fn new(overhead: u32, tick_period: u64) -> Result<Self> {
        Ok(Self {
            schedule: Schedule::new(overhead, tick_period),
            emulator: Emulator::new()?,
            length: INSTRUCTIONS_PER_PERCENT * u64::from(overhead.max(MIN_PERCENT_FOR_LENGTH)),
            undelivered: None,
        })
    }

    /// Starts a burst that stands for this many nanoseconds of CPU time.
    pub fn start(&self, cpu_time: u64) -> Burst {
        let remaining = self.length + fastrand::u64(WARM_UP);
        Burst { weight: cpu_time.div_ceil(self.length), remaining, range_start: None, is_new: true }
    }

    /// Continues a burst from the registers of a stopped thread. If it reaches a system call, the thread has to make that
    /// call first, and the result is the address at which the call returns.
    pub fn advance(
        &mut self,
        burst: &mut Burst,
        task: Task,
        regs: &UserRegs,
        memory: &mut AddressSpace,
        unwinder: &dyn Unwinder,
    ) -> Option<u64> {
        let started = Instant::now();
        let mut counts = FxHashMap::default();
        let is_loaded = self.emulator.load(task, regs);
        let last_step = if is_loaded { self.emulate(burst, &mut counts) } else { None };
        let ranges = Vec::from_iter(counts);
        memory.refresh_at(task, ranges.iter().flat_map(|(range, _)| range.ends()), unwinder);
        let counts = BranchSampling {
            bursts: std::mem::take(&mut burst.is_new).into(),
            cut_bursts: last_step.is_none().into(),
            ..BranchSampling::default()
        };
        self.undelivered = Some((BranchSample { task, ranges, weight: burst.weight, counts }, started));

        let Some(Step::SystemCall { call: Some(call), next }) = last_step else { return None };
        burst.remaining = burst.remaining.saturating_sub(SYSTEM_CALL_LENGTH);
        (burst.remaining > 0 && !FINAL_CALLS.contains(&call.name())).then_some(next)
    }

    /// Emulates up to the end of the burst or the next system call. Returns the last step, or `None` if that failed.
    fn emulate(
        &mut self,
        burst: &mut Burst,
        counts: &mut FxHashMap<BranchRange<ProcessAddress>, u64>,
    ) -> Option<Step> {
        while burst.remaining > 0 {
            burst.remaining -= 1;
            match self.emulator.step()? {
                Step::Next => {}
                Step::Taken { from, to } => {
                    if let Some(start) =
                        burst.range_start.replace(to).filter(|_| burst.remaining < self.length)
                    {
                        *counts
                            .entry(BranchRange { start, branch: from, target: to }.map(ProcessAddress))
                            .or_default() += 1;
                    }
                }
                call @ Step::SystemCall { .. } => return Some(call),
            }
        }
        Some(Step::Next)
    }

    /// Passes on the records of the latest stop, if it had any.
    pub fn deliver(&mut self, unwinder: &dyn Unwinder) {
        if let Some((mut sample, started)) = self.undelivered.take() {
            sample.counts.paused_nanoseconds = started.elapsed().as_nanos() as u64;
            self.schedule.charge(started.elapsed());
            unwinder.take(vec![Event::Branches(sample)]);
        }
    }
}
