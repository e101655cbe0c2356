//! Applying one unwind rule to the registers of a frame.

use super::expression::evaluate;
use super::{Cursor, FrameAddress, Memory, UNUSABLE_RULE};
use callsite_binary::arch::{INSTRUCTION_POINTER, Registers, STACK_POINTER};
use callsite_binary::{Cfa, RegisterRule, Step};
use callsite_profile::StackEnd;
use callsite_profile::address::ProcessAddress;

/// Computes the canonical frame address (CFA), which is the value that the stack pointer had in the caller.
pub fn cfa_of(step: &Step, registers: &Registers, stack: &Memory) -> Result<u64, StackEnd> {
    match &step.cfa {
        Cfa::Offset(register, offset) => {
            Ok(registers.get(*register).ok_or(UNUSABLE_RULE)?.wrapping_add_signed(*offset))
        }
        Cfa::Expression(code) => evaluate(code, None, registers, stack),
    }
}

/// Applies a frame's unwind rule, and returns its caller.
#[inline]
pub fn caller_of(
    step: &Step,
    Cursor { address, registers }: &Cursor,
    stack: &Memory,
) -> Result<Cursor, StackEnd> {
    let was_interrupted = matches!(address, FrameAddress::Instruction(_));
    let value_of = |register| registers.get(register).ok_or(UNUSABLE_RULE);
    let stack_pointer = value_of(STACK_POINTER)?;
    let cfa = cfa_of(step, registers, stack)?;
    // A caller's frame lies above its callee's, unless the code is switching stacks, as `longjmp` does.
    let makes_progress = cfa > stack_pointer || cfa == stack_pointer && was_interrupted;
    let switches_stacks = || step.signal || step.saved.iter().any(|(register, _)| *register == STACK_POINTER);
    if !makes_progress && !switches_stacks() {
        return Err(UNUSABLE_RULE);
    }
    // Scratch registers are kept too. A rule uses one only if hand-written code knows that its callee preserves it.
    let mut caller = *registers;
    caller.set(INSTRUCTION_POINTER, None);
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
    let address = ProcessAddress(caller.get(INSTRUCTION_POINTER).ok_or(UNUSABLE_RULE)?);
    Ok(Cursor { address: FrameAddress::new(address, step.signal), registers: caller })
}
