//! How x86-64 instructions put the address of code into a register, and jump through it.

use super::instruction::Decoded;
use crate::arch::pointers::{Assignment, PointerRegister};
use iced_x86::{InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register};

const CALLEE_SAVED: [Register; 6] = {
    use Register::{R12, R13, R14, R15, RBP, RBX};
    [RBX, RBP, R12, R13, R14, R15]
};

fn general(register: Register) -> Option<PointerRegister> {
    register.is_gpr().then(|| PointerRegister(register.full_register().number()))
}

pub fn target_register(decoded: &Decoded) -> Option<PointerRegister> {
    general(decoded.op0_register()).filter(|_| matches!(decoded.mnemonic(), Mnemonic::Call | Mnemonic::Jmp))
}

pub fn plain_assignment(decoded: &Decoded) -> Option<(PointerRegister, Assignment)> {
    let (destination, source) = (decoded.op0_register(), decoded.op1_register());
    let assignment = match (decoded.mnemonic(), decoded.op1_kind()) {
        // Position-dependent code loads an address as a 32-bit number.
        (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64) => {
            Assignment::Address(decoded.immediate(1))
        }
        _ if !destination.is_gpr64() => return None,
        (Mnemonic::Lea, _) if decoded.is_ip_rel_memory_operand() => {
            Assignment::Address(decoded.ip_rel_memory_address())
        }
        (Mnemonic::Lea, _) => {
            Assignment::Sum([general(decoded.memory_base())?, general(decoded.memory_index())?])
        }
        (Mnemonic::Mov, OpKind::Memory) if decoded.is_ip_rel_memory_operand() => {
            Assignment::Load(decoded.ip_rel_memory_address())
        }
        (Mnemonic::Mov, OpKind::Register) => Assignment::Copy(general(source)?),
        (Mnemonic::Add, OpKind::Register) => Assignment::Sum([general(destination)?, general(source)?]),
        _ => return None,
    };
    Some((general(destination)?, assignment))
}

/// Finds the registers that instructions write. It reuses its buffers.
pub struct Writes(InstructionInfoFactory);

impl Default for Writes {
    fn default() -> Self {
        Self(InstructionInfoFactory::new())
    }
}

impl Writes {
    pub fn may_change(&mut self, decoded: &Decoded, register: PointerRegister) -> bool {
        if matches!(decoded.mnemonic(), Mnemonic::Call | Mnemonic::Syscall) {
            return !CALLEE_SAVED.iter().any(|saved| general(*saved) == Some(register));
        }
        let info = self.0.info_options(decoded, InstructionInfoOptions::NO_MEMORY_USAGE);
        info.used_registers().iter().any(|used| {
            general(used.register()) == Some(register)
                && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
        })
    }
}
