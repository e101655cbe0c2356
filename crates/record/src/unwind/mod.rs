//! Unwinding one stack. This file follows the rules of the unwind tables. It does no I/O and guesses nothing: if a rule is
//! missing or the copy of the stack runs out, it stops there, with the reason. `recovery` goes on from such a frame.

pub(crate) mod call_chain;
mod expression;
mod frame_sizes;
mod memory;
mod recovery;
pub(crate) mod skid;
pub(crate) mod step;

pub use frame_sizes::FrameSizes;
pub use memory::Memory;
pub use recovery::{Cut, Unwound, unwind};

use callsite_binary::arch::Registers;
use callsite_binary::{Rule, Step};
use callsite_profile::address::ProcessAddress;
use callsite_profile::{LocationId, StackEnd, UnwindError};
use std::ops::ControlFlow;
use step::caller_of;

const UNUSABLE_RULE: StackEnd = StackEnd::Broken(UnwindError::UnusableRule);

/// The code address of a frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameAddress {
    /// The instruction that was sampled, or that a signal interrupted.
    Instruction(ProcessAddress),
    /// The instruction after a call that has not yet returned.
    ReturnAddress(ProcessAddress),
}

impl FrameAddress {
    fn new(address: ProcessAddress, is_instruction: bool) -> Self {
        if is_instruction { Self::Instruction(address) } else { Self::ReturnAddress(address) }
    }
}

/// The code of the process whose stack is unwound.
pub trait Code {
    /// Returns a frame's location and its unwind rule. This fails only for a return address that cannot be a true one.
    fn frame(&mut self, frame_address: FrameAddress) -> Result<(LocationId, &Rule), StackEnd>;
}

/// The state from which a frame is unwound.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cursor {
    pub address: FrameAddress,
    pub registers: Registers,
    /// The place in the stack that `address` was read from, if it was.
    pub return_slot: Option<u64>,
}

impl Cursor {
    /// The innermost frame of a stack.
    pub fn at_instruction(address: ProcessAddress, registers: Registers) -> Self {
        Self { address: FrameAddress::Instruction(address), registers, return_slot: None }
    }
}

/// A frame that has been found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    pub location: LocationId,
    /// This is `None` if the frame is not from the stack's memory, but from a call chain, for example.
    pub stack_pointer: Option<u64>,
    /// Whether its callers are on another stack, as they are when Go calls C.
    pub switches_stacks: bool,
    /// A hash of its location and its callee-saved registers, which stay the same for as long as its call is running.
    pub fingerprint: u64,
}

impl Frame {
    pub fn at(location: LocationId) -> Self {
        Self { location, stack_pointer: None, switches_stacks: false, fingerprint: 0 }
    }
}

/// Sees each frame, with its rule from the tables if it has one, before that is applied. It may supply a missing register,
/// or break to say that the stack is complete there.
pub trait Visit: FnMut(LocationId, Option<&Step>, &mut Cursor) -> ControlFlow<()> {}

impl<F: FnMut(LocationId, Option<&Step>, &mut Cursor) -> ControlFlow<()>> Visit for F {}

/// The `Visit` for an unwinding that needs no help, and goes on to the end.
pub fn visit_none(_: LocationId, _: Option<&Step>, _: &mut Cursor) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

/// Adds the frames from `cursor` on to `frames`, innermost first, as far as the tables lead. `cursor` is left at the last
/// of them.
fn follow_tables(
    cursor: &mut Cursor,
    stack: &Memory,
    visit: &mut impl Visit,
    code: &mut impl Code,
    frames: &mut Vec<Frame>,
) -> StackEnd {
    let mut next = *cursor;
    while frames.len() < stack.max_frames() {
        let (location, rule) = match code.frame(next.address) {
            Ok(frame) => frame,
            Err(end) => return end,
        };
        *cursor = next;
        let stack_pointer = cursor.registers.stack_pointer();
        let fingerprint = cursor.registers.hash_callee_saved(location.0.into());
        frames.push(Frame { stack_pointer, fingerprint, ..Frame::at(location) });
        if stack_pointer.is_none() {
            return StackEnd::Broken(UnwindError::NoRegisters);
        }
        let step = match rule {
            Rule::Step(step) => Ok(step),
            Rule::End(end) => Err(*end),
        };
        if visit(location, step.ok(), cursor).is_break() {
            return StackEnd::Complete;
        }
        next = match step.and_then(|step| caller_of(step, cursor, stack)) {
            Ok(caller) => caller,
            Err(end) => return end,
        };
    }
    UNUSABLE_RULE
}

#[cfg(test)]
mod tests {
    use super::*;
    use callsite_binary::arch::x86_64::registers::{FRAME_POINTER, INSTRUCTION_POINTER, STACK_POINTER};
    use callsite_binary::arch::x86_64::unwind::{rule_after_pushing, signal_return_rule};
    use callsite_binary::{Cfa, RegisterRule};
    use callsite_profile::{Architecture, Truncation};

    const START: u64 = 0x7000;

    /// The rule at each address. The number of an address also serves as the ID of its location.
    struct Rules(Vec<(FrameAddress, Rule)>);

    impl Code for Rules {
        fn frame(&mut self, frame_address: FrameAddress) -> Result<(LocationId, &Rule), StackEnd> {
            let (FrameAddress::Instruction(address) | FrameAddress::ReturnAddress(address)) = frame_address;
            let (_, rule) = self
                .0
                .iter()
                .find(|(at, _)| *at == frame_address)
                .ok_or(StackEnd::Broken(UnwindError::UnmappedCode))?;
            Ok((LocationId(address.0 as u32), rule))
        }
    }

    fn at(address: u64) -> FrameAddress {
        FrameAddress::Instruction(ProcessAddress(address))
    }

    fn after(address: u64) -> FrameAddress {
        FrameAddress::ReturnAddress(ProcessAddress(address))
    }

    fn step(cfa: Cfa, saved: &[(u16, RegisterRule)]) -> Rule {
        let saved = saved.iter().cloned().chain([(INSTRUCTION_POINTER, RegisterRule::Offset(-8))]).collect();
        Rule::Step(Step { cfa, saved, signal: false })
    }

    fn unwound(
        words: &[u64],
        stack_at_limit: bool,
        rules: Vec<(FrameAddress, Rule)>,
    ) -> (Vec<u32>, StackEnd) {
        let mut registers = Registers::unknown(Architecture::X86_64);
        registers.set(STACK_POINTER, Some(START));
        registers.set(FRAME_POINTER, Some(START + 16));
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes()));
        let stack = Memory::Copy { start: START, bytes: &bytes, at_limit: stack_at_limit };
        let (mut cursor, mut frames) = (Cursor::at_instruction(ProcessAddress(1), registers), Vec::new());
        let end = follow_tables(&mut cursor, &stack, &mut visit_none, &mut Rules(rules), &mut frames);
        (frames.into_iter().map(|frame| frame.location.0).collect(), end)
    }

    const ROOT: Rule = Rule::End(StackEnd::Complete);

    #[test]
    fn a_copy_that_runs_out_says_why() {
        let rules =
            || vec![(at(1), rule_after_pushing(0)), (after(2), rule_after_pushing(8)), (after(3), ROOT)];
        assert_eq!(unwound(&[2, 0, 3], true, rules()), (vec![1, 2, 3], StackEnd::Complete));
        assert_eq!(unwound(&[2, 0], true, rules()), (vec![1, 2], StackEnd::Truncated(Truncation::CopyLimit)));
        assert_eq!(
            unwound(&[2, 0], false, rules()),
            (vec![1, 2], StackEnd::Truncated(Truncation::UntouchedPage))
        );
    }

    #[test]
    fn a_frame_pointer_that_was_just_popped_is_taken_from_its_register() {
        let epilogue = step(Cfa::Offset(STACK_POINTER, 8), &[(FRAME_POINTER, RegisterRule::Offset(-16))]);
        let rules =
            vec![(at(1), epilogue), (after(2), step(Cfa::Offset(FRAME_POINTER, 16), &[])), (after(3), ROOT)];
        assert_eq!(unwound(&[2, 0, 0, 3], true, rules), (vec![1, 2, 3], StackEnd::Complete));
    }

    #[test]
    fn a_signal_leads_to_the_interrupted_instruction_itself() {
        let mut words = vec![0; 24];
        (words[0], words[1 + 20], words[1 + 21]) = (2, START + 23 * 8, 3);
        let rules = vec![(at(1), rule_after_pushing(0)), (after(2), signal_return_rule()), (at(3), ROOT)];
        assert_eq!(unwound(&words, true, rules), (vec![1, 2, 3], StackEnd::Complete));
    }

    #[test]
    fn a_realigned_frame_is_left_through_memory() {
        let load_from_frame_pointer = Cfa::Expression([0x76, 0x78, 0x06].into()); // breg6 -8, deref
        let rules = vec![(at(1), step(load_from_frame_pointer, &[])), (after(2), ROOT)];
        assert_eq!(unwound(&[0, START + 32, 0, 2], true, rules), (vec![1, 2], StackEnd::Complete));
    }

    #[test]
    fn a_rule_that_makes_no_progress_breaks_the_stack() {
        let rules =
            vec![(at(1), rule_after_pushing(0)), (after(2), step(Cfa::Offset(STACK_POINTER, 0), &[]))];
        assert_eq!(unwound(&[2, 2, 2], true, rules), (vec![1, 2], UNUSABLE_RULE));
    }
}
