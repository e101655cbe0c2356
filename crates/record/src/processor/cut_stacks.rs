//! Finding the callers that lie beyond the kernel's copy of a stack.
//!
//! They are observed in the thread's other stacks, and in its memory while it keeps running. Neither is from the instant
//! of the sample, so `joins` decides which observations can be trusted.

use super::joins::{Callers, CutSample, FrameKey, Join, Joins, Observation, Source};
use super::locations::ProcessCode;
use super::stack_table::StackTable;
use super::trace_demand::Prospect;
use crate::events::Task;
use crate::process::memory::{self, BlockReader};
use crate::throttle::Throttle;
use crate::unwind::step::caller_of;
use crate::unwind::{self, Code, Cut, Frame, FrameAddress, Memory, visit_none};
use callsite_binary::SymbolSource;
use callsite_profile::address::ProcessAddress;
use callsite_profile::{Caller, LocationId, ModuleId, Recording, Recovery, RunId, StackEnd, StackId, Table};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

const JOINED: StackEnd = StackEnd::Recovered(Recovery::Joined);
/// Reading stacks from running processes may take one part in this many of the time.
const READ_TIME_DIVISOR: u32 = 10;
/// Two readings of a frame that are closer together than this would count the same moment twice.
const MIN_READ_INTERVAL: Duration = Duration::from_micros(500);
/// Samples are wanted without delay for this long after a stack was last read.
const URGENT_TIME: Duration = Duration::from_millis(500);
/// Two samples of a thread show that it was at work between them if they are at most this many periods apart.
const MAX_PERIODS_APART: u64 = 3;
/// The period that is assumed for an event that is not a clock, or a faster one, in nanoseconds.
const MIN_PERIOD: u64 = 1_000_000;
/// Only this many frames of a stack are observed, starting with the innermost.
const MAX_OBSERVED_FRAMES: usize = 4096;

#[derive(Default)]
pub struct CutStacks {
    joins: Joins,
    run: RunId,
    /// When the run started, if its processes are running now.
    run_started: Option<Instant>,
    /// The threads whose stacks are worth observing, because they have been cut or have come near to it. Each has the
    /// time of its latest sample and the frame at which that was cut, if it was.
    watched: FxHashMap<Task, Option<(u64, FrameKey)>>,
    /// The frames that were read within `MIN_READ_INTERVAL` of `last_read`.
    just_read: FxHashSet<FrameKey>,
    last_read: Option<Instant>,
    throttle: Throttle,
    urgent_until: Option<Instant>,
}

impl CutStacks {
    pub fn start_run(&mut self, run: RunId, started: Instant) {
        self.joins.advance_to(u64::MAX);
        (self.run, self.run_started) = (run, Some(started));
        self.watched.clear();
    }

    /// The sooner a sample is processed, the likelier it is that its frame is still on the stack.
    pub fn are_samples_urgent(&self) -> bool {
        self.urgent_until.is_some_and(|time| Instant::now() < time)
    }

    pub fn make_samples_urgent(&mut self) {
        self.urgent_until = Some(Instant::now() + URGENT_TIME);
    }

    /// The nanoseconds since the start of the run.
    pub fn now(&self) -> Option<u64> {
        Some(self.run_started?.elapsed().as_nanos() as u64)
    }

    pub fn watch(&mut self, task: Task) {
        self.watched.entry(task).or_default();
    }

    /// Identifies `frames[index]`, whose CFA is `cfa`.
    fn key(&self, task: Task, frames: &[Frame], index: usize, cfa: u64, code: &mut ProcessCode) -> FrameKey {
        // All of Go's calls into C switch stacks in the same function, so they are told apart by the function below it.
        let (owner, index) = match frames[index].switches_stacks {
            true => (task.pid, index.saturating_sub(1)),
            false => (task.tid, index),
        };
        FrameKey { run: self.run, owner, cfa, function: code.function_start(frames[index].location) }
    }

    /// Notes the callers of each frame of a complete stack, if its thread is watched. `stack` is the stack's ID.
    pub fn observe(
        &mut self,
        task: Task,
        time: u64,
        source: Source,
        frames: &[Frame],
        stack: StackId,
        code: &mut ProcessCode,
    ) {
        if self.watched.contains_key(&task) {
            let frames = self.observations(task, frames, stack, code);
            self.joins.observe(Observation { time, source, frames });
        }
    }

    /// Notes a sample that was not cut.
    pub fn note_whole_sample(&mut self, task: Task, time: u64) {
        self.watched.entry(task).and_modify(|latest_cut| *latest_cut = None);
        self.joins.advance_to(time);
    }

    fn observations(
        &self,
        task: Task,
        frames: &[Frame],
        stack: StackId,
        code: &mut ProcessCode,
    ) -> Vec<(FrameKey, Callers)> {
        let stacks = Vec::from_iter(code.recording.stacks_from(stack));
        let (mut observed, mut hash) = (Vec::new(), 0);
        for (index, (caller, &stack)) in frames.iter().zip(&stacks).enumerate().skip(1).rev() {
            hash = FxBuildHasher.hash_one((hash, caller.location));
            if let Some(cfa) = caller.stack_pointer.filter(|_| index <= MAX_OBSERVED_FRAMES) {
                observed.push((
                    self.key(task, frames, index - 1, cfa, code),
                    Callers { stack, hash, fingerprint: frames[index - 1].fingerprint },
                ));
            }
        }
        observed
    }

    /// Unwinds the callers of a cut stack in the memory of its process, as that is now. Returns them, innermost first, if
    /// the frame is still there.
    pub fn read_callers(
        &mut self,
        frames: &[Frame],
        cut: &Cut,
        code: &mut ProcessCode,
        stacks: &mut StackTable,
    ) -> Option<Vec<Frame>> {
        let (task, time, started) = (code.running?, self.now()?, Instant::now());
        let index = frames.len().checked_sub(cut.known_callers + 1)?;
        if self.last_read.is_none_or(|last| started - last >= MIN_READ_INTERVAL) {
            self.last_read = Some(started);
            self.make_samples_urgent();
            self.just_read.clear();
        }
        if self.throttle.is_paused(started)
            || !self.just_read.insert(self.key(task, frames, index, cut.cfa, code))
        {
            return None;
        }
        let first = if frames[index].switches_stacks { index.saturating_sub(1) } else { index };
        let mut whole = frames[first..=index].to_vec();
        let is_complete = unwind_in_process(task, cut, code, &mut whole).is_some();
        if is_complete {
            let stack =
                stacks.intern(code.recording, whole.iter().map(|frame| frame.location), Caller::None(JOINED));
            let mut observed = self.observations(task, &whole, stack, code);
            // The frames below the cut are from the time of the sample.
            observed.truncate(observed.len().saturating_sub(index - first));
            self.joins.observe(Observation { time, source: Source::Reading(task), frames: observed });
        }
        self.throttle.record(started, started.elapsed(), READ_TIME_DIVISOR);
        is_complete.then(|| whole.split_off(index - first + 1))
    }

    /// Keeps a sample whose stack stays cut for now, and says whether it is likely to be joined.
    pub fn add(
        &mut self,
        task: Task,
        sample: CutSample,
        frames: &[Frame],
        cut: &Cut,
        code: &mut ProcessCode,
    ) -> Prospect {
        let Some(index) = frames.len().checked_sub(cut.known_callers + 1) else { return Prospect::Lost };
        let key = self.key(task, frames, index, cut.cfa, code);
        let previous = self.watched.insert(task, Some((sample.time, key))).flatten();
        let max_gap = sample.period.max(MIN_PERIOD).saturating_mul(MAX_PERIODS_APART);
        if let Some((time, _)) = previous.filter(|(time, _)| sample.time.saturating_sub(*time) <= max_gap) {
            self.joins.confirm_readings(task, time..=sample.time);
        }
        self.joins.advance_to(sample.time);
        self.joins.add(sample, key, frames[index].fingerprint);
        // Only a frame that lasts from one sample to the next is read often enough.
        match previous {
            _ if frames[index].switches_stacks => Prospect::LostInC,
            Some((_, frame)) if frame == key && self.joins.is_predictable(&key) => Prospect::Recoverable,
            _ => Prospect::Lost,
        }
    }

    /// Gives each sample that can be joined its whole stack. One that has several candidates for its callers gets the frames
    /// that those have in common, and stays truncated. Everything that was observed is forgotten.
    pub fn join(
        &mut self,
        recording: &mut Recording,
        stacks: &mut StackTable,
        sources: &Table<ModuleId, SymbolSource>,
    ) {
        let joins = std::mem::take(&mut self.joins);
        self.watched.clear();
        self.just_read.clear();
        let mut twins = FxHashMap::default();
        let (mut joined, ends) = (FxHashMap::default(), std::cell::OnceCell::new());
        for Join { sample, candidates, may_hide_hot_caller } in joins.finish(recording.samples.len()) {
            let CutSample { index, stack, known_callers, .. } = sample;
            let is_ambiguous = |callers: &StackId| {
                *twins.entry(*callers).or_insert_with(|| has_twin(recording, *callers, sources))
            };
            if may_hide_hot_caller && candidates.iter().any(is_ambiguous) {
                continue;
            }
            let whole =
                *joined.entry((stack, known_callers, candidates)).or_insert_with_key(|(.., candidates)| {
                    let mut locations = Vec::from_iter(recording.locations_of(stack));
                    let known = locations.split_off(locations.len().saturating_sub(known_callers));
                    let outer = common_frames(recording, candidates);
                    let end = if candidates.len() == 1 {
                        JOINED
                    } else {
                        ends.get_or_init(|| recording.stack_ends())[stack]
                    };
                    let whole = locations.iter().chain(&outer).copied();
                    outer.starts_with(&known).then(|| stacks.intern(recording, whole, Caller::None(end)))
                });
            if let Some(whole) = whole {
                recording.samples.replace_stack(index, stack, whole);
            }
        }
    }
}

/// Whether the code has another chain of direct calls that would put the same frame at the same address as `callers` do.
fn has_twin(recording: &Recording, callers: StackId, sources: &Table<ModuleId, SymbolSource>) -> bool {
    let calls = || recording.locations_of(callers).map(|id| recording.locations[id]);
    // A recursion repeats the same few pairs.
    let pairs = FxHashSet::from_iter(calls().zip([None].into_iter().chain(calls().map(Some))));
    pairs.into_iter().any(|(call, inner)| {
        let inner = inner.filter(|inner| inner.module == call.module).and_then(|inner| inner.address.elf());
        let binary = sources[call.module].binary.as_ref();
        binary.zip(call.address.elf()).is_some_and(|(binary, call)| binary.has_twin(call, inner))
    })
}

/// The innermost locations that all of these stacks have.
fn common_frames(recording: &Recording, stacks: &[StackId]) -> Vec<LocationId> {
    let all = stacks.iter().map(|stack| Vec::from_iter(recording.locations_of(*stack)));
    let common = |first: Vec<_>, second: Vec<_>| {
        first.into_iter().zip(second).map_while(|(a, b)| (a == b).then_some(a)).collect()
    };
    all.reduce(common).unwrap_or_default()
}

/// The kernel stops copying a stack at a page that is not present. Reading the page maps the shared zero page there, which
/// costs the program no memory, and lets the next copies go on.
pub fn fill_untouched_pages(task: Task, stack_pointer: u64, copy_size: u32) {
    memory::read(task, stack_pointer, &mut vec![0; copy_size as usize]);
}

/// Adds the callers of the last of `frames`, at which the stack was cut. The thread may have left that frame or be
/// changing it, so every caller is checked, and the stack must be complete.
fn unwind_in_process(task: Task, cut: &Cut, code: &mut ProcessCode, frames: &mut Vec<Frame>) -> Option<()> {
    let reader =
        BlockReader::new(|address, bytes: &mut [u8]| memory::read(task, address, bytes) == bytes.len());
    let (frame, callee) = (*frames.last()?, frames[0].location);
    let is_there = match cut.cursor.return_slot {
        // On arm64, Go's own switches of stack end here too, and nothing shows that such a frame is still the same.
        _ if frame.switches_stacks && code.arch().roles().link_register.is_some() => false,
        // The first argument of Go's `asmcgocall` is the C function that it calls.
        _ if frame.switches_stacks => {
            !code.is_unrelated_function(ProcessAddress(reader.word(cut.cfa)?), callee)
        }
        Some(slot) if matches!(cut.cursor.address, FrameAddress::ReturnAddress(_)) => {
            let (call, _) =
                code.frame(FrameAddress::ReturnAddress(ProcessAddress(reader.word(slot)?))).ok()?;
            code.function_start(call) == code.function_start(frame.location)
        }
        _ => true,
    };
    let memory = Memory::Live(&|address| reader.word(address));
    let caller = caller_of(&cut.step, &cut.cursor, &memory).ok().filter(|_| is_there)?;
    let end = unwind::unwind(caller, &memory, &[], &mut visit_none, code, frames).end;
    (end.is_complete()
        && frames.windows(2).all(|pair| code.call_may_lead(pair[1].location, pair[0].location)))
    .then_some(())
}
