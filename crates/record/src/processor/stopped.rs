//! Unwinding a stopped thread in its own memory, for the ptrace sampler.

use super::SampleProcessor;
use super::deep_stacks::{DeepStack, Matcher, PlacedFrame};
use super::joins::Source;
use super::locations::ProcessCode;
use super::mappings::Mappings;
use super::traced_stacks::{KernelEntry, exceeds_copy};
use crate::events::{Leaf, StoppedThread, monotonic_now};
use crate::unwind::{Cursor, Frame, Memory, unwind};
use callsite_binary::Step;
use callsite_profile::{Caller, Recovery, StackEnd, StackId, Wait};
use std::ops::ControlFlow;

impl SampleProcessor {
    /// Unwinds a stopped thread by reading its memory. If `wanted` rejects the way that the stack ends, the stack is not
    /// added to the recording, and its end is returned as the error.
    pub fn unwind(
        &mut self,
        stopped: &StoppedThread,
        wanted: &dyn Fn(StackEnd) -> bool,
    ) -> Result<StackId, StackEnd> {
        self.refresh_copies(stopped.task, stopped.address);
        let Self { recording, cache, modules, frames, frame_sizes, stacks, cut_stacks, scripts, .. } = self;
        cache.code_checks.time = Some(monotonic_now());
        let process = self.processes.get(stopped.task.pid);
        let mut code = ProcessCode {
            mappings: &process.mappings,
            cache,
            modules,
            recording,
            running: Some(stopped.task),
        };
        let memory = Memory::Live(stopped.memory);
        let deep_stack = process.deep_stacks.get(&stopped.task.tid);
        let mut matcher = Matcher::new(deep_stack);
        let mut known_callers = None;
        let mut visit =
            |location, step: Option<&Step>, Cursor { registers, return_slot, .. }: &mut Cursor| {
                if let Some(step) = step {
                    frame_sizes.observe_or_restore(location, step, registers);
                }
                let stack_pointer = registers.stack_pointer().unwrap_or(0);
                known_callers = matcher
                    .callers_of(PlacedFrame { location, stack_pointer, return_slot: *return_slot }, &memory);
                // Only complete stacks are kept for reuse.
                if known_callers.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
        frames.clear();
        let cursor = Cursor::at_instruction(stopped.address, code.or_unknown(stopped.registers));
        let mut end = unwind(cursor, &memory, &[], &mut visit, &mut code, frames).end;
        let outermost = known_callers.and(deep_stack).and_then(DeepStack::outermost_stack_pointer);
        let exceeds_copy = exceeds_copy(frames, outermost, code.recording.metadata.stack_size);
        let is_left_to_perf = stopped.is_beside_perf && !exceeds_copy && process.interpreter.is_none();
        if is_left_to_perf {
            return Err(end);
        }
        let (native_frames, mut wait) = (frames.len(), stopped.wait);
        if let Some(interpreter) = &mut process.interpreter {
            interpreter.insert_frames(stopped, (frames, end), scripts, &mut code);
            wait = interpreter.is_waiting_for_gil(stopped).then_some(Wait::Gil).or(wait);
        }
        // This comes after all reading, since it also asks whether a blocked thread has run meanwhile.
        if !wanted(end) {
            return Err(end);
        }
        let has_script_frames = frames.len() > native_frames;
        if stopped.is_beside_perf && (exceeds_copy || has_script_frames) {
            self.traced_stacks.note_need(self.run, stopped.task, has_script_frames);
        }
        if stopped.is_beside_perf && exceeds_copy && end.is_complete() {
            end = StackEnd::Recovered(Recovery::Traced);
        }
        if let Some(wait) = wait {
            frames.insert(0, Frame::at(code.waiting_in(wait)));
        }
        let Matcher { inner_frames, reused_frames, .. } = matcher;
        let caller = known_callers.map_or(Caller::None(end), Caller::Stack);
        let stack = stacks.intern(code.recording, frames.iter().map(|frame| frame.location), caller);
        if let Some(now) = cut_stacks.now().filter(|_| stopped.is_beside_perf) {
            self.traced_stacks.add_stop(
                self.run,
                stopped.task,
                KernelEntry::of(stopped.registers, &code),
                now,
                stack,
            );
        }
        // The same native frames may run other lines of a script a moment later, so such a stack cannot be reused.
        if process.interpreter.is_some() {
            return Ok(stack);
        }
        if let Some(now) = cut_stacks.now().filter(|_| end.is_complete() && known_callers.is_none()) {
            cut_stacks.observe(stopped.task, now, Source::Stop, frames, stack, &mut code);
        }
        if end.is_complete() && DeepStack::is_worth_keeping(inner_frames.len() + reused_frames) {
            let callers = recording.stacks_from(stack).skip(stopped.wait.is_some().into());
            let stacks = Vec::from_iter(callers.take(inner_frames.len()));
            let kept = process.deep_stacks.entry(stopped.task.tid).or_default();
            kept.update(reused_frames, inner_frames.into_iter().zip(stacks).rev(), &memory);
        }
        Ok(stack)
    }

    /// Returns the stack with this innermost frame, in place of the frame of a wait if it has one.
    pub fn with_leaf(&mut self, stack: StackId, leaf: Leaf) -> StackId {
        let Self { recording, cache, modules, stacks, .. } = self;
        let caller =
            if recording.is_waiting(stack) { recording.stacks[stack].caller } else { Caller::Stack(stack) };
        let mut code =
            ProcessCode { mappings: &Mappings::default(), cache, modules, recording, running: None };
        let location = match leaf {
            Leaf::Kernel => code.hidden_kernel(),
            Leaf::Wait(wait) => code.waiting_in(wait),
        };
        stacks.intern(recording, [location].into_iter(), caller)
    }
}
