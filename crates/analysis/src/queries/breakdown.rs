//! Breaks a cost down by what the thread was doing: whether it was in the kernel, and whether it had a CPU.

use super::amounts::WeightedStack;
use super::select::Selection;
use super::tally::Tally;
use callsite_profile::{Address, EventId, ModuleKind, Recording, StackId, WALL_CLOCK, Wait};
use serde::Serialize;
use std::hash::Hash;

/// The scheduler's state of a thread in a wall-clock sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ThreadState {
    /// The thread is on a CPU.
    Running,
    /// The thread waits for a CPU.
    Runnable,
    /// The thread waits for anything else.
    Blocked,
}

impl ThreadState {
    pub fn of(recording: &Recording, stack: StackId) -> Self {
        match recording.locations[recording.stacks[stack].location].address {
            Address::Wait(Wait::Runnable) => Self::Runnable,
            _ if recording.is_waiting(stack) => Self::Blocked,
            _ => Self::Running,
        }
    }
}

/// The parts of a cost. A part is `None` if the profile does not tell it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Breakdown {
    /// The part in the kernel. For the wall clock, it is a part of `running`.
    pub system: Option<u64>,
    /// The wall-clock time on a CPU. Together with `runnable` and `blocked`, it makes up the whole cost.
    pub running: Option<u64>,
    /// The wall-clock time spent waiting for a CPU.
    pub runnable: Option<u64>,
    /// The wall-clock time spent waiting for anything else.
    pub blocked: Option<u64>,
    /// The part of `blocked` that is spent waiting for Python's global interpreter lock.
    pub gil: Option<u64>,
}

/// The parts that the samples of an event tell apart.
#[derive(Clone, Copy)]
pub struct KnownParts {
    pub system: bool,
    /// Whether runnable threads are told from running ones.
    pub runnable: bool,
    pub blocked: bool,
    pub gil: bool,
}

impl KnownParts {
    pub fn of(recording: &Recording, event: EventId) -> Self {
        let metadata = &recording.metadata;
        // Other formats do not say which frames are waits, whatever their event is called.
        let has_waits = metadata.events[event].name == WALL_CLOCK && metadata.format.is_none();
        Self {
            system: recording.separates_system_time() && metadata.heap_event(event).is_none(),
            runnable: has_waits && metadata.has_runnable_frames,
            blocked: has_waits,
            gil: has_waits && recording.modules.iter().any(|module| module.kind == ModuleKind::Interpreted),
        }
    }
}

/// Adds up a [`Breakdown`] for each key. As in a [`Tally`], a stack counts once for each key.
pub struct BreakdownTally<Key> {
    known: KnownParts,
    system: Tally<Key>,
    states: Tally<(Key, ThreadState)>,
    gil: Tally<Key>,
}

impl<Key: Copy + Hash + Eq> BreakdownTally<Key> {
    pub fn new(selection: &Selection) -> Self {
        Self {
            known: selection.known_parts,
            system: Tally::default(),
            states: Tally::default(),
            gil: Tally::default(),
        }
    }

    pub fn add(&mut self, recording: &Recording, key: Key, weighted: &WeightedStack) {
        if self.known.system && recording.is_in_kernel(weighted.stack) {
            self.system.add(key, weighted);
        }
        if self.known.blocked {
            self.states.add((key, ThreadState::of(recording, weighted.stack)), weighted);
        }
        if self.known.gil
            && recording.locations[recording.stacks[weighted.stack].location].address
                == Address::Wait(Wait::Gil)
        {
            self.gil.add(key, weighted);
        }
    }

    pub fn get(&self, key: Key) -> Breakdown {
        let time_in = |state| self.states.get(&(key, state));
        Breakdown {
            system: self.known.system.then(|| self.system.get(&key)),
            running: self.known.runnable.then(|| time_in(ThreadState::Running)),
            runnable: self.known.runnable.then(|| time_in(ThreadState::Runnable)),
            blocked: self.known.blocked.then(|| time_in(ThreadState::Blocked)),
            gil: self.known.gil.then(|| self.gil.get(&key)),
        }
    }
}
