//! The time of threads that end without a sample.
//!
//! A tick finds a thread in proportion to its CPU time, so the first samples of other threads with the same name are an
//! unbiased sample of what such threads do. Those samples get the time.

use super::{CpuStack, TimeAccounting};
use crate::events::{HeldStack, Task};
use crate::sources::ptrace::proc_files::SchedStat;
use crate::sources::ptrace::sink::SampleSink;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

const MAX_FIRST_SAMPLES: usize = 64;
/// A first sample takes at least one part in this many of the pool.
const MAX_INHERITANCE_DIVISOR: usize = 4;

#[derive(Default)]
pub struct Pools(FxHashMap<PoolKey, Pool>);

/// A thread's name, and whether it is a main thread. Other threads inherit that one's name, but seldom do its work.
type PoolKey = (String, bool);

impl TimeAccounting {
    pub(super) fn pool_key(&self) -> PoolKey {
        (self.name.clone(), self.task.tid == self.task.pid)
    }
}

#[derive(Default)]
struct Pool {
    /// The periods of CPU time that no sample has got yet.
    cpu_periods: u64,
    /// The first CPU samples of the latest threads.
    first_samples: VecDeque<(Task, CpuStack)>,
    /// The first stacks in which the wall clock found the latest threads running.
    running_stacks: VecDeque<HeldStack>,
}

impl Pools {
    fn of(&mut self, key: PoolKey) -> &mut Pool {
        self.0.entry(key).or_default()
    }

    pub(super) fn has_cpu_time(&self, key: &PoolKey) -> bool {
        self.0.get(key).is_some_and(|pool| pool.cpu_periods > 0)
    }

    pub(super) fn add(&mut self, key: PoolKey, cpu_periods: u64) {
        self.of(key).cpu_periods += cpu_periods;
    }

    /// Notes a thread's first CPU sample, and returns the periods that it takes over.
    pub(super) fn inherit(&mut self, key: PoolKey, task: Task, stack: CpuStack) -> u64 {
        let pool = self.of(key);
        pool.first_samples.push_front((task, stack));
        pool.first_samples.truncate(MAX_FIRST_SAMPLES);
        // When many threads end together, one sample must not get all their time.
        let periods = pool.cpu_periods.div_ceil(pool.first_samples.len().min(MAX_INHERITANCE_DIVISOR) as u64);
        pool.cpu_periods -= periods;
        periods
    }

    pub(super) fn add_running_stack(&mut self, key: PoolKey, stack: HeldStack) {
        let stacks = &mut self.of(key).running_stacks;
        stacks.push_front(stack);
        stacks.truncate(MAX_FIRST_SAMPLES);
    }

    pub(super) fn any_running_stack(&self, key: &PoolKey) -> Option<HeldStack> {
        fastrand::choice(&self.0.get(key)?.running_stacks).cloned()
    }

    /// Shares what is left at the end of the recording among the latest first samples.
    pub fn drain(sink: &mut SampleSink) {
        for ((name, _), Pool { mut cpu_periods, first_samples, .. }) in std::mem::take(&mut sink.pools.0) {
            for (remaining, (task, stack)) in (1..=first_samples.len() as u64).rev().zip(first_samples) {
                let periods = cpu_periods / remaining;
                cpu_periods -= periods;
                let mut thread = TimeAccounting::new(task, SchedStat::default(), sink);
                thread.name.clone_from(&name);
                thread.emit_cpu(sink, stack, periods);
            }
        }
    }
}
