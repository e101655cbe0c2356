//! Unwinding one stack with the rules of its unwind tables. This does no I/O and guesses nothing. If a rule is missing or
//! the copy of the stack runs out, the stack ends there, with the reason.

pub(crate) mod call_chain;
mod expression;
mod frame_sizes;
mod memory;
pub(crate) mod skid;

pub use frame_sizes::FrameSizes;
pub use memory::Memory;

use crate::events::Sample;
use callsite_binary::arch::{FRAME_POINTER, INSTRUCTION_POINTER, Registers, STACK_POINTER};
use callsite_binary::{Cfa, RegisterRule, Rule, Step};
use callsite_profile::address::ProcessAddress;
use callsite_profile::{LocationId, StackEnd, Truncation, UnwindError};
use expression::evaluate;
use std::ops::ControlFlow;

const UNUSABLE_RULE: StackEnd = StackEnd::Broken(UnwindError::UnusableRule);

/// The code address of a frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameAddress {
    /// The instruction that was sampled, or that a signal interrupted.
    Instruction(ProcessAddress),
    /// The instruction after a call that has not yet returned.
    ReturnAddress(ProcessAddress),
}

/// The code of the process whose stack is unwound.
pub trait Code {
    /// Returns a frame's location and its unwind rule. This fails only for a return address that cannot be a true one.
    fn frame(&mut self, frame_address: FrameAddress) -> Result<(LocationId, &Rule), StackEnd>;
}

/// The reason why unwinding stopped.
pub enum Unwound {
    End(StackEnd),
    /// The last frame has switched stacks, as Go does for a call into C. Only frame pointers lead further.
    StackSwitch {
        /// The number of frame pointers in the sample's chain that belong to the frames that were already unwound.
        frame_pointers: usize,
    },
}

/// Unwinds a sample from its copy of the stack, and adds the frames to `locations`, innermost first.
pub fn unwind(sample: &Sample, code: &mut impl Code, locations: &mut Vec<LocationId>) -> Unwound {
    let registers = sample.registers.unwrap_or_default();
    // A counter's interrupt can arrive late, when the thread is in the kernel. The sample's address is then the
    // kernel's, but its registers are still those of user space.
    let address = registers.get(INSTRUCTION_POINTER).map_or(sample.address, ProcessAddress);
    unwind_from(address, registers, &Memory::copied_by(sample), visit_none, code, locations)
}

/// The `visit` for an unwinding that needs no help, and goes on to the end.
fn visit_none(_: LocationId, _: &Step, _: &mut Registers) -> ControlFlow<StackEnd> {
    ControlFlow::Continue(())
}

/// Unwinds from an instruction and its registers, and adds the frames to `locations`, innermost first.
///
/// `visit` sees each frame before its rule is applied. It may supply a missing register, or end the stack there.
pub fn unwind_from(
    address: ProcessAddress,
    mut registers: Registers,
    stack: &Memory,
    mut visit: impl FnMut(LocationId, &Step, &mut Registers) -> ControlFlow<StackEnd>,
    code: &mut impl Code,
    locations: &mut Vec<LocationId>,
) -> Unwound {
    let first_stack_pointer = registers.get(STACK_POINTER);
    let first_frame_pointer = registers.get(FRAME_POINTER);
    let mut frame_address = FrameAddress::Instruction(address);
    for _ in 0..stack.max_frames() {
        let (location, rule) = match code.frame(frame_address) {
            Ok(frame) => frame,
            Err(end) => return Unwound::End(end),
        };
        locations.push(location);
        let Some(first_stack_pointer) = first_stack_pointer else {
            return Unwound::End(StackEnd::Broken(UnwindError::NoRegisters));
        };
        let step = match rule {
            Rule::Step(step) => step,
            Rule::End(StackEnd::Truncated(Truncation::OtherStack)) => {
                let unwound = first_stack_pointer..registers.get(STACK_POINTER).unwrap_or(0);
                let chain = stack.frame_pointers(first_frame_pointer).take(locations.len());
                let frame_pointers = chain.take_while(|pointer| unwound.contains(pointer)).count();
                return Unwound::StackSwitch { frame_pointers };
            }
            Rule::End(end) => return Unwound::End(*end),
        };
        if let ControlFlow::Break(end) = visit(location, step, &mut registers) {
            return Unwound::End(end);
        }
        let was_interrupted = matches!(frame_address, FrameAddress::Instruction(_));
        registers = match caller_registers(step, &registers, stack, was_interrupted) {
            Ok(caller) => caller,
            Err(end) => return Unwound::End(end),
        };
        frame_address = match registers.get(INSTRUCTION_POINTER).map(ProcessAddress) {
            Some(address) if step.signal => FrameAddress::Instruction(address),
            Some(address) => FrameAddress::ReturnAddress(address),
            None => break,
        };
    }
    Unwound::End(UNUSABLE_RULE)
}

/// Applies a frame's unwind rule. `was_interrupted` says that the frame stands at any instruction, and not in a call.
fn caller_registers(
    step: &Step,
    registers: &Registers,
    stack: &Memory,
    was_interrupted: bool,
) -> Result<Registers, StackEnd> {
    let value_of = |register| registers.get(register).ok_or(UNUSABLE_RULE);
    let stack_pointer = value_of(STACK_POINTER)?;
    // The canonical frame address (CFA) is the value that the stack pointer had in the caller.
    let cfa = match &step.cfa {
        Cfa::Offset(register, offset) => value_of(*register)?.wrapping_add_signed(*offset),
        Cfa::Expression(code) => evaluate(code, None, registers, stack)?,
    };
    // A caller's frame lies above its callee's, unless the code is switching stacks, as `longjmp` does.
    let makes_progress = cfa > stack_pointer || cfa == stack_pointer && was_interrupted;
    let switches_stacks = || step.signal || step.saved.iter().any(|(register, _)| *register == STACK_POINTER);
    if !makes_progress && !switches_stacks() {
        return Err(UNUSABLE_RULE);
    }
    let mut caller = registers.preserved_across_calls();
    caller.set(STACK_POINTER, Some(cfa));
    for &(register, ref rule) in &step.saved {
        let load = |address: u64| match stack.word(address) {
            // In an epilogue, the table may still name a slot that has already been popped into its register.
            Err(_) if was_interrupted && register != INSTRUCTION_POINTER && address < stack_pointer => {
                value_of(register)
            }
            word => word,
        };
        let value = match rule {
            RegisterRule::Offset(offset) => load(cfa.wrapping_add_signed(*offset)),
            RegisterRule::OffsetInRedZone(offset) => stack.word(cfa.wrapping_add_signed(*offset)),
            RegisterRule::ValOffset(offset) => Ok(cfa.wrapping_add_signed(*offset)),
            RegisterRule::Register(other) => value_of(*other),
            RegisterRule::Expression(code) => evaluate(code, Some(cfa), registers, stack).and_then(load),
            RegisterRule::ValExpression(code) => evaluate(code, Some(cfa), registers, stack),
            RegisterRule::Undefined => Err(UNUSABLE_RULE),
        };
        // Losing any other register matters only if a later rule needs it.
        let is_required = [INSTRUCTION_POINTER, STACK_POINTER].contains(&register);
        caller.set(register, if is_required { Some(value?) } else { value.ok() });
    }
    Ok(caller)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::Task;
    use callsite_binary::arch::x86_64::unwind::{rule_after_pushing, signal_return_rule};
    use callsite_profile::EventId;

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
        let mut registers = Registers::default();
        registers.set(STACK_POINTER, Some(START));
        registers.set(FRAME_POINTER, Some(START + 16));
        let sample = Sample {
            task: Task { pid: 1, tid: 1 },
            time: 0,
            event: EventId(0),
            weight: 1,
            address: ProcessAddress(1),
            is_precise: false,
            kernel: Vec::new(),
            callers: crate::events::Callers::InCopy(Vec::new()),
            registers: Some(registers),
            stack: words.iter().flat_map(|word| word.to_ne_bytes()).collect(),
            stack_at_limit,
        };
        let mut locations = Vec::new();
        let Unwound::End(end) = unwind(&sample, &mut Rules(rules), &mut locations) else {
            panic!("no rule switches")
        };
        (locations.into_iter().map(|location| location.0).collect(), end)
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
