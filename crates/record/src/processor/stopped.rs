//! Unwinding a stopped thread in its own memory, for the ptrace sampler.

use super::SampleProcessor;
use super::deep_stacks::{DeepStack, Matcher, PlacedFrame};
use super::locations::ProcessCode;
use super::mappings::Mappings;
use crate::events::{Leaf, StoppedThread};
use crate::unwind::call_chain::follow_after_switch;
use crate::unwind::{Memory, Unwound, unwind_from};
use callsite_binary::Step;
use callsite_binary::arch::{FRAME_POINTER, Registers, STACK_POINTER, WORD};
use callsite_profile::address::ProcessAddress;
use callsite_profile::{Caller, StackEnd, StackId};
use std::ops::ControlFlow;

impl SampleProcessor {
    /// Unwinds a stopped thread by reading its memory. If `wanted` rejects the way that the stack ends, the stack is not
    /// added to the recording, and its end is returned as the error.
    pub fn unwind(
        &mut self,
        stopped: &StoppedThread,
        wanted: &dyn Fn(StackEnd) -> bool,
    ) -> Result<StackId, StackEnd> {
        let Self { recording, cache, modules, locations, frame_sizes, .. } = self;
        let process = self.processes.get(stopped.task.pid);
        let mut code = ProcessCode { mappings: &process.mappings, cache, modules, recording };
        let (memory, registers) = (Memory::Live(stopped.memory), stopped.registers.unwrap_or_default());
        let mut matcher = Matcher::new(process.deep_stacks.get(&stopped.task.tid));
        let mut known_callers = None;
        let visit = |location, step: &Step, registers: &mut Registers| {
            frame_sizes.observe_or_restore(location, step, registers);
            let stack_pointer = registers.get(STACK_POINTER).unwrap_or(0);
            known_callers = matcher.callers_of(PlacedFrame { location, stack_pointer }, &memory);
            // Only complete stacks are kept for reuse.
            if known_callers.is_some() {
                ControlFlow::Break(StackEnd::Complete)
            } else {
                ControlFlow::Continue(())
            }
        };
        locations.clear();
        let end = match unwind_from(stopped.address, registers, &memory, visit, &mut code, locations) {
            Unwound::End(end) => end,
            Unwound::StackSwitch { frame_pointers } => {
                let chain = memory.frame_pointers(registers.get(FRAME_POINTER)).skip(frame_pointers);
                let returns = chain.map_while(|pointer| {
                    memory.word(pointer.wrapping_add_signed(WORD)).ok().map(ProcessAddress)
                });
                follow_after_switch(&Vec::from_iter(returns), &mut code, locations)
            }
        };
        if !wanted(end) {
            return Err(end);
        }
        if let Some(wait) = stopped.wait {
            locations.insert(0, code.waiting_in(wait));
        }
        let Matcher { inner_frames, reused_frames, .. } = matcher;
        let stack = self.intern_stack(known_callers.map_or(Caller::None(end), Caller::Stack));
        if end == StackEnd::Complete && DeepStack::is_worth_keeping(inner_frames.len() + reused_frames) {
            let callers =
                std::iter::successors(Some(stack), |stack| match self.recording.stacks[*stack].caller {
                    Caller::Stack(caller) => Some(caller),
                    Caller::None(_) => None,
                });
            let stacks = Vec::from_iter(callers.skip(stopped.wait.is_some().into()).take(inner_frames.len()));
            let kept = self.processes.get(stopped.task.pid).deep_stacks.entry(stopped.task.tid).or_default();
            kept.update(reused_frames, inner_frames.into_iter().zip(stacks).rev(), &memory);
        }
        Ok(stack)
    }

    /// Returns the stack with this innermost frame, in place of the frame of a wait if it has one.
    pub fn with_leaf(&mut self, stack: StackId, leaf: Leaf) -> StackId {
        let Self { recording, cache, modules, locations, .. } = self;
        let caller =
            if recording.is_waiting(stack) { recording.stacks[stack].caller } else { Caller::Stack(stack) };
        let mut code = ProcessCode { mappings: &Mappings::default(), cache, modules, recording };
        locations.clear();
        locations.push(match leaf {
            Leaf::Kernel => code.hidden_kernel(),
            Leaf::Wait(wait) => code.waiting_in(wait),
        });
        self.intern_stack(caller)
    }
}
