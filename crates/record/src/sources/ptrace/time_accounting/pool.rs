//! The time of threads that end without a sample.
//!
//! A tick finds a thread in proportion to its CPU time, so the first samples of other threads with the same name are a
//! fair sample of what such threads do. Those samples get the time.

use super::{CpuStack, TimeAccounting};
use crate::events::Task;
use crate::sources::ptrace::proc_files::SchedStat;
use crate::sources::ptrace::sink::SampleSink;
use callsite_profile::StackId;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

const MAX_FIRST_SAMPLES: usize = 64;

/// One pool for each thread name.
#[derive(Default)]
pub struct Pools(FxHashMap<String, Pool>);

#[derive(Default)]
struct Pool {
    /// The periods of CPU time that no sample has got yet.
    cpu_periods: u64,
    /// The first CPU samples of the latest threads.
    first_samples: VecDeque<(Task, CpuStack)>,
    /// The latest stack in which any of the threads was found running by the wall clock.
    running_stack: Option<StackId>,
}

impl Pools {
    fn of(&mut self, name: &str) -> &mut Pool {
        self.0.entry(name.to_owned()).or_default()
    }

    pub(super) fn has_cpu_time(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|pool| pool.cpu_periods > 0)
    }

    pub(super) fn add(&mut self, name: &str, cpu_periods: u64) {
        self.of(name).cpu_periods += cpu_periods;
    }

    /// Notes a thread's first CPU sample, and returns the periods that it takes over.
    pub(super) fn inherit(&mut self, name: &str, task: Task, stack: CpuStack) -> u64 {
        let pool = self.of(name);
        pool.first_samples.push_front((task, stack));
        pool.first_samples.truncate(MAX_FIRST_SAMPLES);
        // When many threads end together, one sample must not get all their time.
        let periods = pool.cpu_periods.div_ceil(pool.first_samples.len().min(4) as u64);
        pool.cpu_periods -= periods;
        periods
    }

    pub(super) fn running_stack(&mut self, name: &str) -> &mut Option<StackId> {
        &mut self.of(name).running_stack
    }

    /// Shares what is left at the end of the recording among the latest first samples.
    pub fn drain(sink: &mut SampleSink) {
        for (name, Pool { mut cpu_periods, first_samples, .. }) in std::mem::take(&mut sink.pools.0) {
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
