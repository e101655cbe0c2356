//! Giving the samples of perf events the stacks that ptrace has read from the same thread. That is done for the stacks that
//! do not fit in the copy, and for all stacks of a thread that runs scripts.
//!
//! Perf events still count all the time. ptrace only says where the thread is, and it does so less often, so each of its
//! stacks goes to the few samples that are nearest to it.

use super::SampleProcessor;
use super::locations::ProcessCode;
use crate::events::{Leaf, Task};
use crate::unwind::Frame;
use callsite_binary::arch::Registers;
use callsite_profile::{Caller, LocationId, ModuleKind, RunId, Sample, StackId};
use rustc_hash::FxHashMap;

/// A call chain takes up to this much of a perf record, so a larger copy may be shortened to make room for it.
const MAX_CERTAIN_COPY_SIZE: u32 = 60 << 10;
/// A stack goes to at most this many samples on each side of it. If ptrace stops a thread more rarely than that, as among
/// very many threads, the other samples keep their own stacks.
const MAX_DISTANCE: usize = 10;
/// The samples that get the stack of one stop become one row, unless they are further apart than both these nanoseconds and this
/// many periods.
const MAX_ROW_SPAN: u64 = 50_000_000;
const MAX_ROW_PERIODS: u64 = 50;

/// Whether a stack does not fit in a copy of `copy_size` bytes. `outer` is the stack pointer of a caller that is not among
/// `frames`. The answer is the same for a whole stack and for the part of it that was copied.
pub fn exceeds_copy(frames: &[Frame], outer: Option<u64>, copy_size: u32) -> bool {
    let mut stack_pointers = frames.iter().filter_map(|frame| frame.stack_pointer).chain(outer);
    let bottom = stack_pointers.next().unwrap_or(0);
    stack_pointers.any(|pointer| pointer.wrapping_sub(bottom) > copy_size.min(MAX_CERTAIN_COPY_SIZE).into())
}

#[derive(Default)]
pub struct TracedStacks(FxHashMap<(RunId, Task), ThreadTimelines>);

/// How a thread last entered the kernel, as its registers show it. Samples and stops are matched within each of these, so
/// that a line keeps its time even if it is stopped in one way and sampled in another more often than other lines are.
#[derive(Clone, Copy)]
pub enum KernelEntry {
    Interrupt,
    SystemCall,
    /// A fault, or an interrupt in the middle of a string instruction.
    Fault,
}

impl KernelEntry {
    pub fn of(registers: Option<Registers>, code: &ProcessCode) -> Self {
        match registers {
            Some(registers) if code.is_at_system_call(&registers) => Self::SystemCall,
            Some(registers) if registers.has_resume_flag => Self::Fault,
            _ => Self::Interrupt,
        }
    }
}

#[derive(Default)]
struct ThreadTimelines {
    /// There is one for each `KernelEntry`.
    timelines: [Timeline; 3],
    /// Whether any stop has found something that perf events cannot. If none has, their own stacks are better.
    is_needed: bool,
    runs_scripts: bool,
    cuts: Cuts,
}

/// Whether a thread's script goes on in the previous and in the next interval of `--every`. The stops there are not known,
/// so the first and the last stop of this interval stand in for them.
#[derive(Clone, Copy, Default)]
struct Cuts {
    at_start: bool,
    at_end: bool,
}

/// Samples and stops of one thread, in the order of their times.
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
    fn timeline(&mut self, run: RunId, task: Task, entry: KernelEntry) -> &mut Timeline {
        &mut self.0.entry((run, task)).or_default().timelines[entry as usize]
    }

    pub fn add_sample(&mut self, run: RunId, task: Task, entry: KernelEntry, time: u64, index: usize) {
        self.timeline(run, task, entry).samples.push((time, index));
    }

    pub fn add_stop(&mut self, run: RunId, task: Task, entry: KernelEntry, time: u64, stack: StackId) {
        self.timeline(run, task, entry).stops.push((time, stack));
    }

    /// Notes that a stop has found a stack that perf events cannot give.
    pub fn note_need(&mut self, run: RunId, task: Task, has_script_frames: bool) {
        let thread = self.0.entry((run, task)).or_default();
        thread.is_needed = true;
        thread.runs_scripts |= has_script_frames;
    }

    /// Notes that an interval ends while these threads go on. Returns what the next interval starts with.
    pub fn cut(&mut self, run: RunId, tasks: impl Iterator<Item = Task>) -> Self {
        let mut next = Self::default();
        for task in tasks {
            if let Some(thread) = self.0.get_mut(&(run, task)).filter(|thread| thread.runs_scripts) {
                thread.cuts.at_end = true;
                next.note_need(run, task, true);
                next.0.entry((run, task)).or_default().cuts.at_start = true;
            }
        }
        next
    }

    fn substitutes(&self) -> impl Iterator<Item = Substitute> {
        self.0.values().filter(|thread| thread.is_needed).flat_map(|thread| {
            let timelines = &thread.timelines;
            // A script runs between the thread's stops of any kind. One kind may have few.
            let (starts, ends): (Vec<_>, Vec<_>) =
                timelines.iter().filter_map(|timeline| timeline.span()).unzip();
            let of_scripts =
                starts.into_iter().min().zip(ends.into_iter().max()).filter(|_| thread.runs_scripts);
            timelines
                .iter()
                .flat_map(move |timeline| timeline.substitutes(of_scripts.or(timeline.span()), thread.cuts))
        })
    }
}

impl SampleProcessor {
    /// Gives the samples their substitutes. The samples that share a stop are not independent, so they become one row.
    pub(super) fn apply_traced_stacks(&mut self) {
        let mut substitutes = Vec::from_iter(self.traced_stacks.substitutes());
        if substitutes.is_empty() {
            return;
        }
        substitutes.sort_unstable_by_key(|substitute| substitute.index);
        let (mut substitutes, ends) = (substitutes.into_iter().peekable(), self.recording.stack_ends());
        let (mut rows, mut row_of_stop) = (Vec::<Sample>::new(), FxHashMap::default());
        for (index, mut sample) in std::mem::take(&mut self.recording.samples).iter().enumerate() {
            let substitute = substitutes.next_if(|substitute| substitute.index == index);
            if let Some(Substitute { stack, stop_time, is_between_stops, .. }) = substitute
                && (is_between_stops || !ends[sample.stack].is_complete())
            {
                sample.stack = self.with_kernel_frames_of(sample.stack, stack);
                let span = MAX_ROW_SPAN.max(sample.weight.saturating_mul(MAX_ROW_PERIODS));
                let key = (sample.run, sample.thread, stop_time, sample.stack, sample.time / span);
                let row = *row_of_stop.entry(key).or_insert(rows.len());
                if let Some(row) = rows.get_mut(row) {
                    row.count += sample.count;
                    row.weight += sample.weight;
                    continue;
                }
            }
            rows.push(sample);
        }
        self.recording.samples.extend(rows);
    }

    /// ptrace cannot see the kernel's frames. If the sample `own` has them, `traced` gets them too, provided that both
    /// entered the kernel at the same instruction. Otherwise it gets the one frame for all of the kernel.
    fn with_kernel_frames_of(&mut self, own: StackId, traced: StackId) -> StackId {
        let recording = &self.recording;
        let is_kernel =
            |at: &LocationId| recording.modules[recording.locations[*at].module].kind == ModuleKind::Kernel;
        let kernel_frames = Vec::from_iter(recording.locations_of(own).take_while(is_kernel));
        if kernel_frames.is_empty() {
            traced
        } else if recording.locations_of(own).nth(kernel_frames.len())
            == Some(recording.stacks[traced].location)
        {
            self.stacks.intern(&mut self.recording, kernel_frames.into_iter(), Caller::Stack(traced))
        } else {
            self.with_leaf(traced, Leaf::Kernel)
        }
    }
}

impl Timeline {
    /// The times of the first and the last stop.
    fn span(&self) -> Option<(u64, u64)> {
        Some((self.stops.first()?.0, self.stops.last()?.0))
    }

    /// A sample counts as being between stops if it is within `span`.
    fn substitutes(&self, span: Option<(u64, u64)>, cuts: Cuts) -> impl Iterator<Item = Substitute> {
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
            let is_between_stops = span.is_some_and(|(first, last)| {
                (cuts.at_start || first <= time) && (cuts.at_end || time < last)
            });
            let is_at_cut = cuts.at_start && before.is_none() || cuts.at_end && after.is_none();
            let max_distance = if is_at_cut { 2 * MAX_DISTANCE } else { MAX_DISTANCE };
            (distance <= max_distance).then_some(Substitute { index, stack, stop_time, is_between_stops })
        })
    }
}

#[test]
fn a_stack_goes_to_the_nearest_samples_of_its_own_thread_and_kernel_entry() {
    let (mut traced, run, task) = (TracedStacks::default(), RunId(0), Task { pid: 1, tid: 1 });
    (0..40).for_each(|index| traced.add_sample(run, task, KernelEntry::Interrupt, 10 * index as u64, index));
    traced.add_stop(run, task, KernelEntry::Interrupt, 15, StackId(1));
    traced.add_stop(run, task, KernelEntry::Interrupt, 55, StackId(2));
    traced.add_stop(run, task, KernelEntry::Fault, 305, StackId(3));
    traced.add_stop(run, Task { pid: 1, tid: 2 }, KernelEntry::Interrupt, 305, StackId(4));
    assert_eq!(traced.substitutes().count(), 0);
    traced.note_need(run, task, false);
    let stacks = Vec::from_iter(traced.substitutes().map(|substitute| substitute.stack.0));
    assert_eq!(stacks, [vec![1; 4], vec![2; 12]].concat());
    assert_eq!(traced.substitutes().filter(|substitute| substitute.is_between_stops).count(), 4);
}

#[test]
fn the_samples_at_the_edges_of_an_interval_get_the_script_frames_too() {
    let (run, task) = (RunId(0), Task { pid: 1, tid: 1 });
    let fill = |traced: &mut TracedStacks| {
        (0..30)
            .for_each(|index| traced.add_sample(run, task, KernelEntry::Interrupt, 10 * index as u64, index));
        traced.add_stop(run, task, KernelEntry::Interrupt, 145, StackId(1));
        traced.note_need(run, task, true);
    };
    let replaced = |traced: &TracedStacks| {
        Vec::from_iter(traced.substitutes().filter(|each| each.is_between_stops).map(|each| each.index))
    };
    let mut first = TracedStacks::default();
    fill(&mut first);
    let mut last = first.cut(run, [task].into_iter());
    fill(&mut last);
    assert_eq!(replaced(&first), Vec::from_iter(15..30));
    assert_eq!(replaced(&last), Vec::from_iter(0..15));
}
