//! Giving the samples whose stacks do not fit in the copy the stacks that ptrace has read from the same thread.
//!
//! Perf events still count all the time. ptrace only says where the thread is when its stack does not fit, and it does so
//! less often, so each of its stacks goes to the few such samples that are nearest to it.

use crate::events::Task;
use crate::unwind::Frame;
use callsite_profile::{CpuMode, RunId, StackId};
use rustc_hash::FxHashMap;

/// A call chain takes up to this much of a perf record, so a larger copy may be shortened to make room for it.
const MAX_CERTAIN_COPY_SIZE: u32 = 60 << 10;
/// A stack goes to at most this many samples on each side of it. If ptrace stops a thread more rarely than that, as among
/// very many threads, the other samples keep their own stacks.
const MAX_DISTANCE: usize = 10;

/// Whether a stack does not fit in a copy of `copy_size` bytes. `outer` is the stack pointer of a caller that is not among
/// `frames`. The answer is the same for a whole stack and for the part of it that was copied.
pub fn exceeds_copy(frames: &[Frame], outer: Option<u64>, copy_size: u32) -> bool {
    let mut stack_pointers = frames.iter().filter_map(|frame| frame.stack_pointer).chain(outer);
    let bottom = stack_pointers.next().unwrap_or(0);
    stack_pointers.any(|pointer| pointer.wrapping_sub(bottom) > copy_size.min(MAX_CERTAIN_COPY_SIZE).into())
}

#[derive(Default)]
pub struct TracedStacks(FxHashMap<(RunId, Task, bool), Timeline>);

/// One thread's stacks that exceed the copy, either in user space or in the kernel, in the order of their times.
#[derive(Default)]
struct Timeline {
    /// The time of each sample, and its position in the recording.
    samples: Vec<(u64, usize)>,
    stops: Vec<(u64, StackId)>,
}

/// The stack that a sample gets.
#[derive(Debug, PartialEq)]
pub struct Substitute {
    pub index: usize,
    pub stack: StackId,
    /// Whether the sample lies between two stops. Replacing only some of those would favour the stacks that are complete
    /// anyway. Before the first stop and after the last, a sample's own stack is better if it is complete.
    pub is_between_stops: bool,
}

impl TracedStacks {
    fn timeline(&mut self, run: RunId, task: Task, mode: CpuMode) -> &mut Timeline {
        self.0.entry((run, task, mode == CpuMode::Kernel)).or_default()
    }

    pub fn add_sample(&mut self, run: RunId, task: Task, mode: CpuMode, time: u64, index: usize) {
        self.timeline(run, task, mode).samples.push((time, index));
    }

    pub fn add_stop(&mut self, run: RunId, task: Task, mode: CpuMode, time: u64, stack: StackId) {
        self.timeline(run, task, mode).stops.push((time, stack));
    }

    pub fn substitutes(&self) -> impl Iterator<Item = Substitute> {
        self.0.values().filter(|timeline| !timeline.stops.is_empty()).flat_map(
            |Timeline { samples, stops }| {
                // Distances are counted in samples, since the thread may have done other things in between.
                let positions = Vec::from_iter(
                    stops.iter().map(|(time, _)| samples.partition_point(|(sampled, _)| sampled < time)),
                );
                samples.iter().enumerate().filter_map(move |(position, &(time, index))| {
                    let next = stops.partition_point(|(stopped, _)| *stopped <= time);
                    let before = next
                        .checked_sub(1)
                        .map(|stop| ((position + 1).saturating_sub(positions[stop]), stop));
                    let after = positions.get(next).map(|later| (later.saturating_sub(position), next));
                    let (distance, stop) = before.into_iter().chain(after).min()?;
                    let is_between_stops = before.is_some() && after.is_some();
                    (distance <= MAX_DISTANCE).then(|| Substitute {
                        index,
                        stack: stops[stop].1,
                        is_between_stops,
                    })
                })
            },
        )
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
    let stacks = Vec::from_iter(traced.substitutes().map(|substitute| substitute.stack.0));
    assert_eq!(stacks, [vec![1; 4], vec![2; 12]].concat());
    assert_eq!(traced.substitutes().filter(|substitute| substitute.is_between_stops).count(), 4);
}
