//! Deriving an unwind rule from machine code, for code that has no unwind table or a wrong one.
//!
//! The instructions are executed symbolically. The first choice is to run on to the function's return, and to see where
//! the return address is loaded from. That needs no symbol, so it works in stripped files and in JIT code. A function
//! that never returns is executed from its entry point instead.
//!
//! A derived rule can be wrong, so the unwinder checks each return address that it leads to.

pub(crate) mod machine;
mod paths;
#[cfg(test)]
mod tests;

use crate::arch::{Arch, Flow, Instruction, Register, Roles, WORD};
use crate::unwind_tables::rule::{Cfa, RegisterRule, Rule, Step};
use callsite_profile::StackEnd;
use machine::{Base, Machine, Terms, Value};
use paths::{Goal, execute_until};
use std::borrow::Cow;

/// The code to derive rules from. Only its bytes are needed, and the other methods say what else is known.
pub trait MachineCode {
    /// The bytes from `address` on. There must be at least 512 of them, unless the code ends sooner.
    fn bytes_from(&self, address: u64) -> Cow<'_, [u8]>;

    /// False if this call instruction is known never to return.
    fn call_returns(&self, _call: &Instruction) -> bool {
        true
    }

    /// The entry point of the function that contains `address`.
    fn entry_point(&self, _address: u64) -> Option<u64> {
        None
    }

    /// Whether a thread can begin in the function that contains `address`.
    fn can_start_thread(&self, _address: u64) -> bool {
        false
    }

    /// The destinations in the jump table of the indirect jump at `address`.
    fn jump_destinations(&self, _address: u64) -> Vec<u64> {
        Vec::new()
    }
}

/// Derives the rule of a frame that is about to execute the instruction at `address`. If `is_in_call` is set, `address` is
/// instead the last byte of a call that has not yet returned.
pub fn derive_rule(arch: &dyn Arch, code: &dyn MachineCode, address: u64, is_in_call: bool) -> Option<Rule> {
    let terms = Terms::default();
    let from_entry = || {
        let machine =
            execute_until(Goal::Instruction(address), code.entry_point(address)?, arch, code, &terms)?;
        rule_since_entry(arch, &machine)
            .filter(|rule| matches!(rule, Rule::Step(_)) || code.can_start_thread(address))
    };
    let next = if is_in_call { address.checked_add(1)? } else { address };
    let to_return = |goal| rule_at_return(arch, &execute_until(goal, next, arch, code, &terms)?);
    if is_in_call && !call_before(next, arch, code).is_none_or(|call| code.call_returns(&call)) {
        return from_entry();
    }
    to_return(Goal::Return).or_else(from_entry).or_else(|| to_return(Goal::ReturnAfterSwitch))
}

/// The rule at the end of an epilogue, where the return address is back in the link register and only straight-line code is
/// left. Compilers may omit the rules for that part from their tables, as clang did on arm64 before version 15.
pub(crate) fn rule_at_end_of_epilogue(arch: &dyn Arch, code: &dyn MachineCode, address: u64) -> Option<Rule> {
    const MAX_INSTRUCTIONS: usize = 8;
    let (roles, bytes) = (arch.roles(), code.bytes_from(address));
    let in_link_register = RegisterRule::Register(roles.link_register?);
    let mut ahead = arch.instructions(&bytes, address).take(MAX_INSTRUCTIONS);
    ahead.find(|instruction| instruction.flow() != Flow::Next).filter(Instruction::is_return)?;
    let terms = Terms::default();
    let rule = rule_at_return(arch, &execute_until(Goal::Return, address, arch, code, &terms)?)?;
    matches!(&rule, Rule::Step(step) if step.rule_for(roles.instruction_pointer) == Some(&in_link_register))
        .then_some(rule)
}

/// The call instruction that ends at `end`. The last bytes of a call can look like a shorter one, so a call whose
/// target is known is preferred.
pub(crate) fn call_before(end: u64, arch: &dyn Arch, code: &dyn MachineCode) -> Option<Instruction> {
    let calls = (1..=arch.max_call_size() as u64).filter_map(|length| {
        let start = end.checked_sub(length)?;
        let instruction = arch.instructions(&code.bytes_from(start), start).next()?;
        (instruction.flow() == Flow::Call && instruction.end() == end).then_some(instruction)
    });
    calls.max_by_key(|call| (call.destination().is_some(), call.slot().is_some()))
}

/// `machine` has run from the frame's instruction to its return, so its values are in terms of the frame's registers.
fn rule_at_return(arch: &dyn Arch, machine: &Machine) -> Option<Rule> {
    let return_address = arch.return_address(machine);
    let roles = arch.roles();
    // Code may move a return address that was pushed, in order to pop its arguments. The original slot defines the CFA.
    let cfa = match machine.slot_of(return_address) {
        _ if roles.link_register.is_some() => machine.get(roles.stack_pointer),
        Some(slot) => slot.plus(WORD),
        None => machine.get(roles.stack_pointer).plus(WORD),
    };
    let rule_for = |value: Value| match (machine.slot_of(value), value) {
        (Some(slot), _) if slot.base == cfa.base => {
            let is_in_red_zone = slot.base == Base::Register(roles.stack_pointer) && slot.offset < 0;
            let offset = slot.offset.wrapping_sub(cfa.offset);
            Some(if is_in_red_zone {
                RegisterRule::OffsetInRedZone(offset)
            } else {
                RegisterRule::Offset(offset)
            })
        }
        (Some(slot), _) => machine.expression(slot).map(RegisterRule::Expression),
        (None, Value { base: Base::Register(register), offset: 0 }) => Some(RegisterRule::Register(register)),
        (None, _) => None,
    };
    let changed =
        roles.callee_saved.iter().filter(|register| machine.get(**register) != Value::initial(**register));
    let restored = changed
        .map(|&register| (register, rule_for(machine.get(register)).unwrap_or(RegisterRule::Undefined)));
    let saved = restored.chain([(roles.instruction_pointer, rule_for(return_address)?)]).collect();
    let cfa = match cfa.base {
        Base::Register(register) => Cfa::Offset(register, cfa.offset),
        _ => Cfa::Expression(machine.expression(cfa)?),
    };
    Some(Rule::Step(Step { cfa, saved, signal: false }))
}

/// `machine` has run from the entry point to the frame's instruction, so its values are in terms of the caller's registers.
fn rule_since_entry(arch: &dyn Arch, machine: &Machine) -> Option<Rule> {
    let roles @ &Roles { stack_pointer, frame_pointer, .. } = arch.roles();
    let Cfa::Offset(_, cfa_above_entry) = arch.cfa_at_entry() else { return None };
    let offset_from_cfa = |address: Value| {
        (address.base == Base::Register(stack_pointer)).then(|| address.offset.wrapping_sub(cfa_above_entry))
    };
    let slot = |register: Register| machine.slots_holding(Value::initial(register)).find_map(offset_from_cfa);
    // The ABI has the outermost frame of a thread clear the frame pointer. An ordinary function saves it first.
    if machine.get(frame_pointer) == Value::constant(0) && slot(frame_pointer).is_none() {
        return Some(Rule::End(StackEnd::Complete));
    }
    // Another path may have used `alloca`, so the frame pointer is preferred if the function has set one up.
    let has_frame_pointer =
        slot(frame_pointer).is_some() && offset_from_cfa(machine.get(frame_pointer)) == slot(frame_pointer);
    let base = if has_frame_pointer { frame_pointer } else { stack_pointer };
    let cfa = Cfa::Offset(base, offset_from_cfa(machine.get(base))?.wrapping_neg());
    let changed = roles.callee_saved.iter().filter_map(|&register| match slot(register) {
        // After an epilogue has popped it, the slot is no longer part of the stack.
        _ if machine.get(register) == Value::initial(register) => None,
        slot => Some((register, slot.map_or(RegisterRule::Undefined, RegisterRule::Offset))),
    });
    let return_address = match roles.link_register {
        None => RegisterRule::Offset(-WORD),
        Some(link) => {
            // After an epilogue has popped it, the slot is no longer part of the stack.
            let bottom = offset_from_cfa(machine.get(stack_pointer));
            let holder =
                || (0..stack_pointer).find(|register| machine.get(*register) == Value::initial(link));
            let on_stack = slot(link).filter(|slot| bottom.is_none_or(|bottom| *slot >= bottom));
            on_stack.map(RegisterRule::Offset).or_else(|| holder().map(RegisterRule::Register))?
        }
    };
    let saved = changed.chain([(roles.instruction_pointer, return_address)]).collect();
    Some(Rule::Step(Step { cfa, saved, signal: false }))
}
