//! Dividing a thread's time between perf events and ptrace, when both sample it, so that none of it counts twice.
//!
//! ptrace can take over the stacks that do not fit in the kernel's copy, because it reads a stopped thread's memory.
//! That slows the program, so it is asked to only for a process in which enough of those stacks cannot be joined.

use crate::events::{Sample, Task, TracedParts};
use crate::unwind::Frame;
use callsite_profile::EventId;
use rustc_hash::FxHashMap;

/// A call chain takes up to this much of a perf record, so a larger copy may be shortened to make room for it.
const MAX_CERTAIN_COPY_SIZE: u32 = 60 << 10;
/// The number of samples of a process after which a new window begins.
const WINDOW_SAMPLES: u32 = 1000;
/// Tracing starts once this share of a window's samples is expected to stay truncated.
const START_PERCENT: u32 = 1;
/// That must also be this many samples, since the first few can never be joined at once.
const MIN_LOST_SAMPLES: u32 = 10;
/// Tracing ends after a whole window in which fewer stacks than this did not fit.
const MIN_UNCOPIED_SAMPLES: u32 = 5;

#[derive(Default)]
pub struct Division {
    /// What ptrace has sampled of each thread, with the time from which on it did so, oldest first.
    traced: FxHashMap<(Task, EventId), Vec<(u64, TracedParts)>>,
    windows: FxHashMap<u32, Window>,
}

#[derive(Default)]
struct Window {
    samples: u32,
    uncopied: u32,
    lost: u32,
    needs_tracing: bool,
}

/// What became of a sample's stack.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    InCopy,
    /// It does not fit in the copy, but it has been recovered, or is expected to be.
    Recovered,
    /// It is expected to stay truncated.
    Lost,
    /// The same, for a goroutine that has called C. Such a program seldom does anything else, so tracing starts at once.
    LostInC,
}

/// Whether a stack does not fit in a copy of `copy_size` bytes. `outer` is the stack pointer of a caller that is not among
/// `frames`. The answer is the same for a whole stack and for the part of it that was copied.
pub fn is_uncopied(frames: &[Frame], outer: Option<u64>, copy_size: u32) -> bool {
    let mut stack_pointers = frames.iter().filter_map(|frame| frame.stack_pointer).chain(outer);
    let bottom = stack_pointers.next().unwrap_or(0);
    stack_pointers.any(|pointer| pointer.wrapping_sub(bottom) > copy_size.min(MAX_CERTAIN_COPY_SIZE).into())
}

impl Division {
    pub fn set_traced(&mut self, task: Task, event: EventId, time: u64, parts: TracedParts) {
        self.traced.entry((task, event)).or_default().push((time, parts));
    }

    /// What ptrace was sampling of a thread at the time of this sample. Samples must come in the order of their times.
    pub fn traced_parts(&mut self, sample: &Sample) -> TracedParts {
        let Some(changes) = self.traced.get_mut(&(sample.task, sample.event)) else {
            return TracedParts::default();
        };
        let Some(latest) = changes.iter().rposition(|(since, _)| *since <= sample.time) else {
            return TracedParts::default();
        };
        changes.drain(..latest);
        changes[0].1
    }

    pub fn count(&mut self, pid: u32, fate: Fate) {
        if fate == Fate::InCopy && !self.windows.contains_key(&pid) {
            return;
        }
        let window = self.windows.entry(pid).or_default();
        window.samples += 1;
        window.uncopied += u32::from(fate != Fate::InCopy);
        window.lost += u32::from(matches!(fate, Fate::Lost | Fate::LostInC));
        let min_lost = if fate == Fate::LostInC { 2 } else { MIN_LOST_SAMPLES };
        window.needs_tracing |=
            window.lost >= min_lost && window.lost * 100 >= window.samples * START_PERCENT;
        if window.samples == WINDOW_SAMPLES {
            let needs_tracing = window.needs_tracing && window.uncopied >= MIN_UNCOPIED_SAMPLES;
            *window = Window { needs_tracing, ..Window::default() };
        }
    }

    /// The processes whose uncopied stacks ptrace should sample.
    pub fn processes_to_trace(&self) -> Vec<u32> {
        self.windows.iter().filter(|(_, window)| window.needs_tracing).map(|(pid, _)| *pid).collect()
    }

    /// Forgets the program that a process was running.
    pub fn forget(&mut self, pid: u32) {
        self.windows.remove(&pid);
    }
}

#[test]
fn tracing_follows_the_share_of_stacks_that_are_lost() {
    let mut division = Division::default();
    let mut after = |counts: &[(u32, Fate)]| {
        counts.iter().for_each(|&(count, fate)| (0..count).for_each(|_| division.count(7, fate)));
        division.processes_to_trace() == [7]
    };
    assert!(!after(&[(9, Fate::Lost), (991, Fate::Recovered)]));
    assert!(after(&[(10, Fate::Lost), (990, Fate::InCopy)]));
    assert!(after(&[(5, Fate::Recovered), (995, Fate::InCopy)]));
    assert!(!after(&[(1000, Fate::InCopy)]));
    assert!(after(&[(2, Fate::LostInC)]));
}
