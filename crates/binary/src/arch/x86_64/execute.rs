//! Executing an instruction symbolically. Only the operations that code uses to build and remove a stack frame are
//! tracked. Any other makes the registers that it writes unknown.

use super::instruction::Decoded;
use super::registers::{CALL_RESULTS, FRAME_POINTER, STACK_POINTER, SYSCALL_NUMBER, dwarf_number};
use crate::arch::WORD;
use crate::derived_rules::machine::{Machine, Value};
use iced_x86::{InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register};
use std::cell::RefCell;
use std::ops::ControlFlow;

const SYS_EXIT: i64 = 60;
const SYS_EXIT_GROUP: i64 = 231;

thread_local! {
    /// The factory is reused because creating one allocates.
    static INFO: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new());
}

pub(super) fn execute(decoded: &Decoded, machine: &mut Machine) -> ControlFlow<()> {
    if decoded.mnemonic() == Mnemonic::Syscall {
        if matches!(machine.get(SYSCALL_NUMBER).as_constant(), Some(SYS_EXIT | SYS_EXIT_GROUP)) {
            return ControlFlow::Break(());
        }
        machine.forget(SYSCALL_NUMBER);
    }
    if execute_tracked(decoded, machine).is_none() {
        forget_written_registers(decoded, machine);
    }
    ControlFlow::Continue(())
}

fn forget_written_registers(decoded: &Decoded, machine: &mut Machine) {
    INFO.with_borrow_mut(|info| {
        let used = info.info_options(decoded, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers();
        let is_written = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::None);
        let written = used.iter().filter(|used| is_written(used.access()));
        for register in written.filter_map(|used| dwarf_number(used.register())) {
            machine.forget(register);
        }
    });
}

/// Returns `None`, and changes nothing, if the operation is not tracked.
fn execute_tracked(decoded: &Decoded, machine: &mut Machine) -> Option<()> {
    let operand = |index| read(decoded, index, machine);
    let is_register_twice =
        decoded.op1_kind() == OpKind::Register && decoded.op0_register() == decoded.op1_register();
    let result = match decoded.mnemonic() {
        Mnemonic::Push | Mnemonic::Pushfq if decoded.stack_pointer_increment() == -WORD as i32 => {
            let value = if decoded.op_count() == 0 { machine.unknown() } else { operand(0) };
            let top = machine.get(STACK_POINTER).plus(-WORD);
            machine.set(STACK_POINTER, top);
            machine.store(top, value);
            return Some(());
        }
        Mnemonic::Pop if decoded.stack_pointer_increment() == WORD as i32 => pop(machine),
        Mnemonic::Popfq => {
            pop(machine);
            return Some(());
        }
        Mnemonic::Leave => {
            machine.set(STACK_POINTER, machine.get(FRAME_POINTER));
            let saved = pop(machine);
            machine.set(FRAME_POINTER, saved);
            return Some(());
        }
        // Hand-written code keeps values in scratch registers if it knows that the callee leaves them alone.
        Mnemonic::Call => {
            CALL_RESULTS.into_iter().for_each(|register| machine.forget(register));
            return Some(());
        }
        Mnemonic::Mov => operand(1),
        Mnemonic::Lea => address(decoded, machine),
        Mnemonic::Xor if is_register_twice => Value::constant(0),
        Mnemonic::Add => operand(0).plus(operand(1).as_constant()?),
        Mnemonic::Sub => operand(0).plus(operand(1).as_constant()?.wrapping_neg()),
        _ => return None,
    };
    write(decoded, result, machine)
}

fn pop(machine: &mut Machine) -> Value {
    let top = machine.get(STACK_POINTER);
    machine.set(STACK_POINTER, top.plus(WORD));
    machine.load(top)
}

/// The address of the instruction's memory operand.
fn address(decoded: &Decoded, machine: &Machine) -> Value {
    let is_simple = decoded.memory_base().is_gpr64()
        && decoded.memory_index() == Register::None
        && !matches!(decoded.segment_prefix(), Register::FS | Register::GS);
    match dwarf_number(decoded.memory_base()) {
        Some(base) if is_simple => machine.get(base).plus(decoded.memory_displacement64() as i64),
        _ => machine.unknown(),
    }
}

fn read(decoded: &Decoded, operand: u32, machine: &Machine) -> Value {
    let register = decoded.op_register(operand);
    let value = match decoded.op_kind(operand) {
        OpKind::Register if register.is_gpr64() => {
            dwarf_number(register).map(|register| machine.get(register))
        }
        OpKind::Memory if is_word_in_memory(decoded) => Some(machine.load(address(decoded, machine))),
        _ => decoded.try_immediate(operand).ok().map(|immediate| Value::constant(immediate as i64)),
    };
    value.unwrap_or_else(|| machine.unknown())
}

/// Writes the first operand. Returns `None` if only a part of the value would fit.
fn write(decoded: &Decoded, value: Value, machine: &mut Machine) -> Option<()> {
    let register = decoded.op0_register();
    let fits_in_32_bits = value.as_constant().is_some_and(|constant| u32::try_from(constant).is_ok());
    match decoded.op0_kind() {
        OpKind::Register if register.is_gpr64() || register.is_gpr32() && fits_in_32_bits => {
            machine.set(dwarf_number(register)?, value);
        }
        OpKind::Memory if is_word_in_memory(decoded) => machine.store(address(decoded, machine), value),
        _ => return None,
    }
    Some(())
}

fn is_word_in_memory(decoded: &Decoded) -> bool {
    decoded.memory_size().size() == WORD as usize
}
