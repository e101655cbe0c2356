//! Executing an instruction symbolically. Only the operations that code uses to build and remove a stack frame are
//! tracked. Any other makes the registers that it writes unknown.
//!
//! Signing a return address and authenticating it leave it the same value here.

use super::instruction::Decoded;
use super::operands::{NamedRegister, Operands, RegisterFile};
use super::registers::{CHANGED_BY_CALL, SYSCALL_NUMBER};
use crate::arch::{Flow, Register, WORD};
use crate::derived_rules::machine::{Machine, Value};
use exarmo_aarch64::{Mnemonic, Modifier, ModifierKind, Operand};
use std::ops::ControlFlow;
use syscalls::aarch64::Sysno;

/// The register in which a system call returns its result.
const RESULT: Register = 0;

pub(super) fn execute(decoded: &Decoded, machine: &mut Machine) -> ControlFlow<()> {
    let operands = decoded.operands();
    if operands.mnemonic == Mnemonic::Svc {
        let number = machine.get(SYSCALL_NUMBER).as_constant();
        if [Sysno::exit, Sysno::exit_group].iter().any(|call| number == Some(*call as i64)) {
            return ControlFlow::Break(());
        }
        machine.forget(RESULT);
    } else if decoded.flow() == Flow::Call {
        CHANGED_BY_CALL.into_iter().for_each(|register| machine.forget(register));
    } else if compute(&operands, machine).or_else(|| transfer(&operands, machine)).is_none() {
        operands.written().filter_map(NamedRegister::general).for_each(|register| machine.forget(register));
    }
    ControlFlow::Continue(())
}

/// Returns `None`, and changes nothing, unless the instruction is tracked arithmetic.
fn compute(operands: &Operands, machine: &mut Machine) -> Option<()> {
    let destination = operands.register(0)?;
    let operand = |position| read(operands, position, machine);
    let result = match operands.mnemonic {
        Mnemonic::Mov => operand(1)?,
        Mnemonic::Add | Mnemonic::Orr if operand(1)? == Value::constant(0) => operand(2)?,
        Mnemonic::Add => operand(1)?.plus(operand(2)?.as_constant()?),
        Mnemonic::Sub => operand(1)?.plus(operand(2)?.as_constant()?.wrapping_neg()),
        // A large constant is built from the low end, so the bits that `movk` replaces are zeros.
        Mnemonic::Movk => {
            let (low, high) = (operand(0)?.as_constant()?, operands.immediate(1)?);
            Value::constant(Some(low | high).filter(|_| (0..high).contains(&low))?)
        }
        _ => return None,
    };
    let fits_in_32_bits = result.as_constant().is_some_and(|constant| u32::try_from(constant).is_ok());
    machine
        .set(destination.general().filter(|_| destination.size == WORD as usize || fits_in_32_bits)?, result);
    Some(())
}

fn read(operands: &Operands, position: usize, machine: &Machine) -> Option<Value> {
    let Operand::Reg(operand) = operands.list.get(position)? else {
        return operands.immediate(position).map(Value::constant);
    };
    let is_unchanged = |modifier: Modifier| {
        matches!(modifier.kind, ModifierKind::Lsl | ModifierKind::Uxtx) && modifier.amount.unwrap_or(0) == 0
    };
    let register =
        Some(NamedRegister::of(operand.reg)).filter(|_| operand.modifier.is_none_or(is_unchanged))?;
    match register.file {
        RegisterFile::Zero => Some(Value::constant(0)),
        _ => register.general().map(|number| machine.get(number)),
    }
}

/// Returns `None`, and changes nothing, unless the instruction is a plain load or store at a constant offset.
fn transfer(operands: &Operands, machine: &mut Machine) -> Option<()> {
    use Mnemonic::{Ldp, Ldr, Ldur, Stp, Str, Stur};
    let access =
        operands.access().filter(|_| matches!(operands.mnemonic, Ldr | Ldur | Ldp | Str | Stur | Stp))?;
    let (base, increment) = (machine.get(access.base), access.base_increment()?);
    let address = base.plus(access.displacement()?);
    for position in 0..access.registers {
        let slot = address.plus(position as i64 * WORD);
        match (operands.pointer(position), access.is_load) {
            (Some(register), true) => machine.set(register, machine.load(slot)),
            (Some(register), false) => machine.store(slot, machine.get(register)),
            (None, true) => {
                let narrow = operands.register(position).and_then(NamedRegister::general);
                narrow.into_iter().for_each(|register| machine.forget(register));
            }
            (None, false) => {}
        }
    }
    if increment != 0 {
        machine.set(access.base, base.plus(increment));
    }
    Some(())
}
