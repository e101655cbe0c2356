//! Applying one unwind rule to the registers of a frame.

use super::expression::evaluate;
use super::{Cursor, FrameAddress, Memory, UNUSABLE_RULE};
use callsite_binary::arch::Registers;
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
    Cursor { address, registers, .. }: &Cursor,
    stack: &Memory,
) -> Result<Cursor, StackEnd> {
    let was_interrupted = matches!(address, FrameAddress::Instruction(_));
    let value_of = |register| registers.get(register).ok_or(UNUSABLE_RULE);
    let roles = registers.roles();
    let stack_pointer = value_of(roles.stack_pointer)?;
    let cfa = cfa_of(step, registers, stack)?;
    // A caller's frame lies above its callee's, unless the code is switching stacks, as `longjmp` does.
    let makes_progress = cfa > stack_pointer || cfa == stack_pointer && was_interrupted;
    let switches_stacks =
        || step.signal || step.saved.iter().any(|(register, _)| *register == roles.stack_pointer);
    if !makes_progress && !switches_stacks() {
        return Err(UNUSABLE_RULE);
    }
    // Scratch registers are kept too. A rule uses one only if hand-written code knows that its callee preserves it.
    let mut caller = *registers;
    caller.set(roles.instruction_pointer, None);
    caller.set(roles.stack_pointer, Some(cfa));
    if let Some(link_register) = roles.link_register {
        // The call has overwritten the caller's own return address.
        caller.set(link_register, None);
    }
    let mut return_slot = None;
    for &(register, ref rule) in &step.saved {
        let load = |address: u64| match stack.word(address) {
            // In an epilogue, the table may still name a slot that has already been popped into its register.
            Err(_) if was_interrupted && register != roles.instruction_pointer && address < stack_pointer => {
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
        if let RegisterRule::Offset(offset) = rule
            && register == roles.instruction_pointer
        {
            return_slot = Some(cfa.wrapping_add_signed(*offset));
        }
        // Losing any other register matters only if a later rule needs it.
        let is_required = [roles.instruction_pointer, roles.stack_pointer].contains(&register);
        caller.set(register, if is_required { Some(value?) } else { value.ok() });
    }
    let address = ProcessAddress(caller.instruction_pointer().ok_or(UNUSABLE_RULE)?);
    Ok(Cursor { address: FrameAddress::new(address, step.signal), registers: caller, return_slot })
}
