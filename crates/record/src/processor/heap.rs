//! Unwinding the stacks of allocations, and adding the heap's history to the recording.

use super::SampleProcessor;
use super::locations::ProcessCode;
use super::mappings::Mappings;
use crate::events::{AllocationCall, HeapUpdate};
use crate::unwind::{Cursor, Memory, unwind, visit_none};
use callsite_profile::{Caller, HeapChange, HeapRow, StackEnd, StackId, Thread, ThreadId};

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
        let start = call.registers.stack_pointer().unwrap_or(0);
        let memory = Memory::Copy { start, bytes: call.stack, at_limit: call.stack_at_limit };
        let cursor = Cursor::at_instruction(call.address, call.registers);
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
            HeapUpdate::Connected { pid, path, is_forked } => {
                self.heap_programs.connect(pid, path, is_forked)
            }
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
        if self.recording.metadata.heap.is_some() {
            let unseen = self.heap_programs.without_library(&self.recording);
            self.recording.metadata.heap.get_or_insert_default().unseen.extend(unseen);
        }
    }
}
