//! Unwinding the stacks of allocations, adding the heap's history to the recording, and noticing the programs that it lacks.

use super::SampleProcessor;
use super::locations::ProcessCode;
use super::mappings::Mappings;
use crate::events::{AllocationCall, Backing, HeapUpdate, Mapping};
use crate::process::allocator;
use crate::unwind::{Cursor, FrameAddress, Memory, unwind, visit_none};
use callsite_binary::Elf;
use callsite_binary::arch::STACK_POINTER;
use callsite_profile::{
    Caller, HeapChange, HeapRow, StackEnd, StackId, Thread, ThreadId, UnseenCause, UnseenHeap,
};
use rustc_hash::FxHashSet;
use std::path::PathBuf;

/// The executables of a recording of the heap.
#[derive(Default)]
pub struct HeapPrograms {
    /// Those that any sampler has seen.
    started: FxHashSet<PathBuf>,
    /// Those that have loaded the library, or that are known not to be able to.
    explained: FxHashSet<PathBuf>,
}

impl HeapPrograms {
    /// Notes the executable of a process. If it is new, this returns what its file shows to be in the way.
    pub fn add(&mut self, mapping: &Mapping, elf: Option<&Elf>) -> Option<UnseenHeap> {
        let Backing::File { path, .. } = &mapping.backing else { return None };
        let is_new = self.started.insert(path.clone());
        let obstacle = allocator::obstacle(elf.filter(|_| is_new)?)?;
        self.explained.insert(path.clone());
        Some(obstacle)
    }
}

impl SampleProcessor {
    /// Unwinds the stack of an allocation. If `wanted` rejects the way that it ends, it is not added to the recording.
    pub fn unwind_allocation(
        &mut self,
        call: &AllocationCall,
        wanted: &dyn Fn(StackEnd) -> bool,
    ) -> Option<(StackId, ThreadId)> {
        let Self { recording, cache, modules, frames, stacks, .. } = self;
        let mappings = &self.processes.get(call.task.pid).mappings;
        let mut code = ProcessCode { mappings, cache, modules, recording, running: Some(call.task) };
        let start = call.registers.get(STACK_POINTER).unwrap_or(0);
        let memory = Memory::Copy { start, bytes: call.stack, at_limit: call.stack_at_limit };
        let cursor = Cursor { address: FrameAddress::Instruction(call.address), registers: call.registers };
        frames.clear();
        let end = unwind(cursor, &memory, &[], &mut visit_none, &mut code, frames).end;
        let locations = frames.iter().map(|frame| frame.location);
        let stack = wanted(end).then(|| stacks.intern(recording, locations, Caller::None(end)))?;
        Some((stack, self.thread_id(call.task)))
    }

    pub(super) fn update_heap(&mut self, update: HeapUpdate) {
        let (run, sampling) = (self.run, self.recording.metadata.heap.get_or_insert_default());
        match update {
            HeapUpdate::Start => self.start_heap(),
            HeapUpdate::Changes(changes) => {
                self.recording.heap.extend(changes.into_iter().map(|(time, change)| HeapRow {
                    run,
                    time,
                    change,
                }));
            }
            HeapUpdate::Connected(path) => drop(self.heap_programs.explained.insert(path)),
            HeapUpdate::Unseen(unseen) => drop(sampling.unseen.insert(unseen)),
            HeapUpdate::Losses(losses) => sampling.losses = sampling.losses.and(losses),
        }
    }

    fn start_heap(&mut self) {
        let Self { recording, cache, modules, stacks, .. } = self;
        let change = recording.heap.first().map(|row| row.change).unwrap_or_else(|| {
            let mut code =
                ProcessCode { mappings: &Mappings::default(), cache, modules, recording, running: None };
            let location = code.unsampled();
            HeapChange::Start {
                stack: stacks.intern(recording, [location].into_iter(), Caller::None(StackEnd::Complete)),
                thread: recording
                    .threads
                    .push_and_get_key(Thread { name: "[unsampled]".to_owned(), ..Thread::default() }),
            }
        });
        recording.heap.push(HeapRow { run: self.run, time: 0, change });
    }

    /// Call this at the end of the recording.
    pub(super) fn note_programs_without_library(&mut self) {
        let HeapPrograms { started, explained } = &self.heap_programs;
        let unseen = |path: &PathBuf| UnseenHeap {
            cause: UnseenCause::NotLoaded,
            program: path.display().to_string(),
        };
        if let Some(heap) = &mut self.recording.metadata.heap {
            heap.unseen.extend(started.difference(explained).map(unseen));
        }
    }
}
