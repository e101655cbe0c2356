//! Giving the samples of perf events the stacks that ptrace has read from the same thread. That is done for the stacks that
//! do not fit in the copy, and for all stacks of a thread that runs scripts.
//!
//! Perf events still count all the time. ptrace only says where the thread is, and it does so less often, so each of its
//! stacks goes to the few samples that are nearest to it.

use super::stack_table::StackTable;
use crate::events::Task;
use crate::unwind::Frame;
use callsite_profile::{Caller, CpuMode, LocationId, ModuleKind, Recording, RunId, Sample, StackId};
use rustc_hash::FxHashMap;

/// A call chain takes up to this much of a perf record, so a larger copy may be shortened to make room for it.
const MAX_CERTAIN_COPY_SIZE: u32 = 60 << 10;
/// A stack goes to at most this many samples on each side of it. If ptrace stops a thread more rarely than that, as among
/// very many threads, the other samples keep their own stacks.
const MAX_DISTANCE: usize = 10;
/// The samples that get the stack of one stop become one row, unless they are further apart than these nanoseconds.
const MAX_ROW_SPAN: u64 = 50_000_000;

/// Whether a stack does not fit in a copy of `copy_size` bytes. `outer` is the stack pointer of a caller that is not among
/// `frames`. The answer is the same for a whole stack and for the part of it that was copied.
pub fn exceeds_copy(frames: &[Frame], outer: Option<u64>, copy_size: u32) -> bool {
    let mut stack_pointers = frames.iter().filter_map(|frame| frame.stack_pointer).chain(outer);
    let bottom = stack_pointers.next().unwrap_or(0);
    stack_pointers.any(|pointer| pointer.wrapping_sub(bottom) > copy_size.min(MAX_CERTAIN_COPY_SIZE).into())
}

#[derive(Default)]
pub struct TracedStacks(FxHashMap<(RunId, Task), ThreadTimelines>);

#[derive(Default)]
struct ThreadTimelines {
    user: Timeline,
    kernel: Timeline,
    /// Whether any stop has found something that perf events cannot. If none has, their own stacks are better.
    is_needed: bool,
    runs_scripts: bool,
}

/// One thread's samples and stops, either in user space or in the kernel, in the order of their times.
#[derive(Default)]
struct Timeline {
    /// The time of each sample, and its position in the recording.
    samples: Vec<(u64, usize)>,
    stops: Vec<(u64, StackId)>,
}

/// The stack that a sample gets.
#[derive(Debug, PartialEq)]
struct Substitute {
    index: usize,
    stack: StackId,
    /// The time of the stop that read the stack.
    stop_time: u64,
    /// Whether the sample lies between two stops. Replacing only some of those would favour the stacks that are complete
    /// anyway. Before the first stop and after the last, a sample's own stack is better if it is complete.
    is_between_stops: bool,
}

impl TracedStacks {
    fn timeline(&mut self, run: RunId, task: Task, mode: CpuMode) -> &mut Timeline {
        let thread = self.0.entry((run, task)).or_default();
        if mode == CpuMode::Kernel { &mut thread.kernel } else { &mut thread.user }
    }

    pub fn add_sample(&mut self, run: RunId, task: Task, mode: CpuMode, time: u64, index: usize) {
        self.timeline(run, task, mode).samples.push((time, index));
    }

    pub fn add_stop(&mut self, run: RunId, task: Task, mode: CpuMode, time: u64, stack: StackId) {
        self.timeline(run, task, mode).stops.push((time, stack));
    }

    /// Notes that a stop has found a stack that perf events cannot give.
    pub fn note_need(&mut self, run: RunId, task: Task, has_script_frames: bool) {
        let thread = self.0.entry((run, task)).or_default();
        thread.is_needed = true;
        thread.runs_scripts |= has_script_frames;
    }

    fn substitutes(&self) -> impl Iterator<Item = Substitute> {
        self.0.values().filter(|thread| thread.is_needed).flat_map(|thread| {
            let timelines = [&thread.user, &thread.kernel];
            // A script runs between the thread's stops in either mode. Those in the kernel may be few.
            let (starts, ends): (Vec<_>, Vec<_>) =
                timelines.iter().filter_map(|timeline| timeline.span()).unzip();
            let of_scripts =
                starts.into_iter().min().zip(ends.into_iter().max()).filter(|_| thread.runs_scripts);
            timelines
                .into_iter()
                .flat_map(move |timeline| timeline.substitutes(of_scripts.or(timeline.span())))
        })
    }

    /// Gives the samples their substitutes. The samples that share a stop are not independent, so they become one row.
    pub fn apply(&self, recording: &mut Recording, stacks: &mut StackTable) {
        let mut substitutes = Vec::from_iter(self.substitutes());
        if substitutes.is_empty() {
            return;
        }
        substitutes.sort_unstable_by_key(|substitute| substitute.index);
        let (mut substitutes, ends) = (substitutes.into_iter().peekable(), recording.stack_ends());
        let (mut rows, mut row_of_stop) = (Vec::<Sample>::new(), FxHashMap::default());
        for (index, mut sample) in std::mem::take(&mut recording.samples).iter().enumerate() {
            let substitute = substitutes.next_if(|substitute| substitute.index == index);
            if let Some(Substitute { stack, stop_time, is_between_stops, .. }) = substitute
                && (is_between_stops || !ends[sample.stack].is_complete())
            {
                sample.stack = with_kernel_frames_of(sample.stack, stack, recording, stacks);
                let key = (sample.run, sample.thread, stop_time, sample.stack, sample.time / MAX_ROW_SPAN);
                let row = *row_of_stop.entry(key).or_insert(rows.len());
                if let Some(row) = rows.get_mut(row) {
                    row.count += sample.count;
                    row.weight += sample.weight;
                    continue;
                }
            }
            rows.push(sample);
        }
        recording.samples.extend(rows);
    }
}

impl Timeline {
    /// The times of the first and the last stop.
    fn span(&self) -> Option<(u64, u64)> {
        Some((self.stops.first()?.0, self.stops.last()?.0))
    }

    /// A sample counts as being between stops if it is within `span`.
    fn substitutes(&self, span: Option<(u64, u64)>) -> impl Iterator<Item = Substitute> {
        let Self { samples, stops } = self;
        // Distances are counted in samples, since the thread may have done other things in between.
        let positions = Vec::from_iter(
            stops.iter().map(|(time, _)| samples.partition_point(|(sampled, _)| sampled < time)),
        );
        samples.iter().enumerate().filter_map(move |(position, &(time, index))| {
            let next = stops.partition_point(|(stopped, _)| *stopped <= time);
            let before =
                next.checked_sub(1).map(|stop| ((position + 1).saturating_sub(positions[stop]), stop));
            let after = positions.get(next).map(|later| (later.saturating_sub(position), next));
            let (distance, stop) = before.into_iter().chain(after).min()?;
            let (stop_time, stack) = stops[stop];
            let is_between_stops = span.is_some_and(|(first, last)| (first..last).contains(&time));
            (distance <= MAX_DISTANCE).then_some(Substitute { index, stack, stop_time, is_between_stops })
        })
    }
}

/// ptrace cannot see the kernel's frames. If the sample `own` has them, and entered the kernel at the same instruction as
/// `traced`, this gives them to `traced`.
fn with_kernel_frames_of(
    own: StackId,
    traced: StackId,
    recording: &mut Recording,
    stacks: &mut StackTable,
) -> StackId {
    let is_kernel = |location: &LocationId| {
        recording.modules[recording.locations[*location].module].kind == ModuleKind::Kernel
    };
    let in_user_space =
        |stack| recording.stacks_from(stack).find(|stack| !is_kernel(&recording.stacks[*stack].location));
    let kernel_frames = Vec::from_iter(recording.locations_of(own).take_while(is_kernel));
    match in_user_space(own).zip(in_user_space(traced)) {
        Some((own, caller))
            if !kernel_frames.is_empty()
                && recording.stacks[own].location == recording.stacks[caller].location =>
        {
            stacks.intern(recording, kernel_frames.into_iter(), Caller::Stack(caller))
        }
        _ => traced,
    }
}

#[test]
fn a_stack_goes_to_the_nearest_samples_of_its_own_thread_and_mode() {
    let (mut traced, run, task) = (TracedStacks::default(), RunId(0), Task { pid: 1, tid: 1 });
    (0..40).for_each(|index| traced.add_sample(run, task, CpuMode::User, 10 * index as u64, index));
    traced.add_stop(run, task, CpuMode::User, 15, StackId(1));
    traced.add_stop(run, task, CpuMode::User, 55, StackId(2));
    traced.add_stop(run, task, CpuMode::Kernel, 305, StackId(3));
    traced.add_stop(run, Task { pid: 1, tid: 2 }, CpuMode::User, 305, StackId(4));
    assert_eq!(traced.substitutes().count(), 0);
    traced.note_need(run, task, false);
    let stacks = Vec::from_iter(traced.substitutes().map(|substitute| substitute.stack.0));
    assert_eq!(stacks, [vec![1; 4], vec![2; 12]].concat());
    assert_eq!(traced.substitutes().filter(|substitute| substitute.is_between_stops).count(), 4);
}
