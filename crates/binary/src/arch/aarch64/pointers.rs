//! How arm64 instructions put the address of code into a register, and jump through it.

use super::instruction::{Decoded, Reference};
use super::operands::NamedRegister;
use super::registers::survives_call;
use crate::arch::pointers::{Assignment, PointerRegister};
use crate::arch::{Flow, Register};
use exarmo_aarch64::{Mnemonic, Operand};

fn pointer(register: Register) -> PointerRegister {
    PointerRegister(register.into())
}

pub fn target_register(decoded: &Decoded) -> Option<PointerRegister> {
    let is_indirect = matches!(decoded.flow(), Flow::Call | Flow::IndirectJump);
    is_indirect.then(|| decoded.operands().pointer(0))?.map(pointer)
}

pub fn plain_assignment(decoded: &Decoded) -> Option<(PointerRegister, Assignment)> {
    let operands = decoded.operands();
    let assignment = match (decoded.reference(), operands.mnemonic, operands.list.get(2)) {
        _ if decoded.flow() != Flow::Next => return None,
        (Some(Reference::Address(address)), ..) => Assignment::Address(address),
        (Some(Reference::Slot(slot)), ..) => Assignment::Load(slot),
        (_, Mnemonic::Mov, _) => Assignment::Copy(pointer(operands.pointer(1)?)),
        (_, Mnemonic::Add | Mnemonic::Sub, Some(Operand::Reg(offset))) => {
            Assignment::Sum([operands.pointer(1)?, NamedRegister::of(offset.reg).general()?].map(pointer))
        }
        _ => return None,
    };
    Some((pointer(operands.pointer(0)?), assignment))
}

pub fn may_change(decoded: &Decoded, PointerRegister(number): PointerRegister) -> bool {
    let register = number as Register;
    if decoded.flow() == Flow::Call || decoded.mnemonic() == Mnemonic::Svc {
        return !survives_call(register);
    }
    decoded.operands().written().any(|written| written.general() == Some(register))
}
