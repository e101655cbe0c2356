//! Dividing a recording into the intervals of `--every`.
//!
//! Sampling never pauses. Each interval starts with empty tables, so that memory does not grow with the length of the recording.
//! What outlives an interval is copied into the new tables: the samples that were taken after its end, and the stacks that a
//! sampler still holds.

use super::SampleProcessor;
use super::locations::ProcessCode;
use super::mappings::Mappings;
use super::modules::ImageId;
use super::processes::Processes;
use crate::events::{IntervalEnd, Task, monotonic_now};
use callsite_binary::SymbolSource;
use callsite_profile::{
    Address, BranchSampling, Caller, Losses, Metadata, ModuleId, Recording, RunEnd, Sample, ScriptFunctionId,
    StackId, Table, Usage,
};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// Samples wait in the kernel's buffers, so an interval is taken only this many nanoseconds after its end.
const GRACE_PERIOD: u64 = 400_000_000;
/// Most warnings are given once and stay true, so later intervals repeat them, up to this number.
const MAX_REPEATED_NOTES: usize = 32;

/// The samples of one interval, with what is needed to symbolize them.
pub struct Interval {
    pub recording: Recording,
    pub sources: Table<ModuleId, SymbolSource>,
}

#[derive(Default)]
pub struct Intervals {
    /// The end of the latest interval that has been taken.
    start: Boundary,
    /// The losses up to that interval.
    losses: Losses,
    /// The ends of the intervals that have not been taken yet, oldest first.
    ends: VecDeque<Boundary>,
    /// How many ends have been dropped since the latest interval was taken.
    skipped: u64,
}

/// The totals of the run at the end of an interval.
#[derive(Clone, Copy, Default)]
struct Boundary {
    /// The nanoseconds since the start of the run.
    time: u64,
    unix: Option<u64>,
    usage: Usage,
    traced_system_nanoseconds: u64,
}

impl SampleProcessor {
    fn clock_origin(&self) -> u64 {
        self.clock_origins.get(&self.run).copied().unwrap_or(0)
    }

    fn boundary(&self, end: IntervalEnd) -> Boundary {
        Boundary {
            time: end.monotonic.saturating_sub(self.clock_origin()),
            unix: end.unix,
            usage: end.usage,
            traced_system_nanoseconds: self.recording.metadata.traced_system_nanoseconds.unwrap_or(0),
        }
    }

    pub(super) fn note_interval_end(&mut self, end: IntervalEnd) {
        self.intervals.ends.push_back(self.boundary(end));
    }

    /// How many intervals have ended, and have had the time for their last samples to arrive.
    pub fn due_intervals(&self) -> usize {
        let now = monotonic_now().saturating_sub(self.clock_origin());
        self.intervals.ends.partition_point(|end| end.time + GRACE_PERIOD <= now)
    }

    /// Joins the oldest interval that has ended to the next one.
    pub fn skip_interval_end(&mut self) {
        self.intervals.skipped += u64::from(self.intervals.ends.pop_front().is_some());
    }

    /// Takes out the oldest interval that has ended, if there is one.
    pub fn take_interval(&mut self, length: u64) -> Option<Interval> {
        let end = self.intervals.ends.pop_front()?;
        let with_scripts = self.processes.with_interpreter();
        let living = self.processes.living_threads().into_iter();
        let traced_stacks =
            self.traced_stacks.cut(self.run, living.filter(|task| with_scripts.contains(&task.pid)));
        let mut interval = self.take_with_sources();
        self.traced_stacks = traced_stacks;
        let recording = &mut interval.recording;
        let (within, later) =
            std::mem::take(&mut recording.samples).iter().partition(|sample| sample.time < end.time);
        self.start_interval(recording, later);
        self.fill(recording, within, Boundary { usage: stopped(end.usage), ..end }, length);
        Some(interval)
    }

    /// Takes out what is left after the last event, once `take_interval` has taken all the others.
    pub fn take_last_interval(&mut self, length: u64) -> Interval {
        let end = self.boundary(IntervalEnd::now(self.recording.metadata.runs[self.run]));
        let mut interval = self.take_with_sources();
        let samples = std::mem::take(&mut interval.recording.samples).iter().collect();
        self.fill(&mut interval.recording, samples, end, length);
        interval
    }

    fn take_with_sources(&mut self) -> Interval {
        let recording = self.take_recording();
        let sources = recording.modules.keys().map(|module| self.symbol_source(module)).collect();
        Interval { recording, sources }
    }

    /// Gives an interval its samples, and makes its times and totals count from its own start.
    fn fill(&mut self, recording: &mut Recording, samples: Vec<Sample>, end: Boundary, length: u64) {
        let start = std::mem::replace(&mut self.intervals.start, end);
        let rebase = |sample: Sample| Sample { time: sample.time.saturating_sub(start.time), ..sample };
        recording.samples.extend(samples.into_iter().map(rebase));
        let metadata = &mut recording.metadata;
        metadata.started = start.unix.or(metadata.started);
        let usage = end.usage.since(start.usage);
        // A comparison has to leave out an interval of another length. That is the last one, and any in which callsite stalled.
        let is_cut_short = usage.wall_nanoseconds.abs_diff(length) > length / 10;
        metadata.runs[self.run] = Usage { is_cut_short, interval_nanoseconds: Some(length), ..usage };
        metadata.losses =
            metadata.losses.since(std::mem::replace(&mut self.intervals.losses, metadata.losses));
        if let Some(traced) = &mut metadata.traced_system_nanoseconds {
            *traced = end.traced_system_nanoseconds.saturating_sub(start.traced_system_nanoseconds);
        }
        if let skipped @ 1.. = std::mem::take(&mut self.intervals.skipped) {
            metadata.notes.push(format!(
                "This profile covers {} intervals, because callsite could not write profiles that fast. Raise --every.",
                skipped + 1
            ));
        }
    }

    /// Starts empty tables in place of those of `old`, and adds the samples in `later` to them.
    fn start_interval(&mut self, old: &Recording, later: Vec<Sample>) {
        self.recording.metadata = Metadata {
            branches: old.metadata.branches.map(|_| BranchSampling::default()),
            notes: old.metadata.notes.iter().take(MAX_REPEATED_NOTES).cloned().collect(),
            ..old.metadata.clone()
        };
        (self.cache, self.frame_sizes, self.threads) = Default::default();
        let mut copier = StackCopier::new(old, self.modules.start_interval());
        for held in std::mem::take(&mut self.stacks).into_held() {
            let id = copier.copy(held.id(), self);
            self.stacks.adopt(held, id);
        }
        self.sample_count = later.len();
        for sample in later {
            let thread = old.threads[sample.thread].clone();
            let key = (Task { pid: thread.pid, tid: thread.tid }, thread.name.as_str().into());
            let thread =
                *self.threads.entry(key).or_insert_with(|| self.recording.threads.push_and_get_key(thread));
            let stack = copier.copy(sample.stack, self);
            self.recording.samples.push(Sample { stack, thread, ..sample });
        }

        self.second_processes.iter_mut().chain([&mut self.processes]).for_each(Processes::start_interval);
        let all_processes = || self.second_processes.iter().chain([&self.processes]);
        let is_running = |pid| all_processes().any(|processes| processes.contains(pid));
        self.modules.close_unused(all_processes().flat_map(Processes::images).collect(), is_running);
        self.trace_demand.retain(is_running);
        self.scripts.start_interval(&self.modules);
    }
}

/// The usage of a run that callsite has ended, as it does with each interval but the last.
fn stopped(usage: Usage) -> Usage {
    Usage { end: Some(RunEnd::Stopped), ..usage }
}

/// Copies stacks from the recording of one interval to that of the next.
struct StackCopier<'a> {
    old: &'a Recording,
    images: Table<ModuleId, ImageId>,
    stacks: FxHashMap<StackId, StackId>,
    script_functions: FxHashMap<ScriptFunctionId, ScriptFunctionId>,
}

impl<'a> StackCopier<'a> {
    fn new(old: &'a Recording, images: Table<ModuleId, ImageId>) -> Self {
        Self { old, images, stacks: FxHashMap::default(), script_functions: FxHashMap::default() }
    }

    fn copy(&mut self, stack: StackId, processor: &mut SampleProcessor) -> StackId {
        let SampleProcessor { recording, cache, modules, stacks, .. } = processor;
        let mut code =
            ProcessCode { mappings: &Mappings::default(), cache, modules, recording, running: None };
        let missing =
            Vec::from_iter(self.old.stacks_from(stack).take_while(|id| !self.stacks.contains_key(id)));
        for id in missing.into_iter().rev() {
            let row = self.old.stacks[id];
            let mut location = self.old.locations[row.location];
            if let Address::Interpreted { function, .. } = &mut location.address {
                let copy = || {
                    code.recording
                        .script_functions
                        .push_and_get_key(self.old.script_functions[*function].clone())
                };
                *function = *self.script_functions.entry(*function).or_insert_with(copy);
            }
            let location = code.in_image(self.images[location.module], location.address);
            let caller = match row.caller {
                Caller::Stack(caller) => Caller::Stack(self.stacks[&caller]),
                end @ Caller::None(_) => end,
            };
            self.stacks.insert(id, stacks.intern(code.recording, [location].into_iter(), caller));
        }
        self.stacks[&stack]
    }
}
