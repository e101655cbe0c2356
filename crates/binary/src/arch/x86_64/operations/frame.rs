//! Following the stack pointer and the frame pointer, so that a stack slot has one offset throughout a function.

use crate::arch::WORD;
use crate::arch::x86_64::instruction::Decoded;
use iced_x86::{Mnemonic, Register};

/// The stack pointer is taken to move this far when it moves by an unknown amount, so that no slots overlap by chance.
const UNKNOWN_ADJUSTMENT: i64 = 1 << 32;

/// Where the stack pointer and the frame pointer point, relative to the stack pointer at the function's entry.
#[derive(Clone, Copy, Default)]
pub struct Frame {
    stack_pointer: i64,
    frame_pointer: Option<i64>,
}

impl Frame {
    /// Where a register points, if it is the stack pointer or the frame pointer.
    pub fn offset_of(self, register: Register) -> Option<i64> {
        match register {
            Register::RSP => Some(self.stack_pointer),
            Register::RBP => self.frame_pointer,
            _ => None,
        }
    }

    /// Where a memory operand is in the stack, not counting its index.
    pub fn offset_of_operand(self, decoded: &Decoded) -> Option<i64> {
        Some(self.offset_of(decoded.memory_base())?.wrapping_add(decoded.memory_displacement64() as i64))
    }

    /// The offset in the stack whose address the instruction puts in a register, if it does that.
    pub fn address_taken(self, decoded: &Decoded) -> Option<i64> {
        match decoded.mnemonic() {
            _ if !decoded.op0_register().is_gpr64() => None,
            Mnemonic::Mov => self.offset_of(decoded.op1_register()),
            Mnemonic::Lea if decoded.memory_index() == Register::None => self.offset_of_operand(decoded),
            _ => None,
        }
    }

    pub fn after(self, decoded: &Decoded) -> Self {
        let moved = |bytes: i64| self.stack_pointer.wrapping_add(bytes);
        let unknown = moved(-UNKNOWN_ADJUSTMENT);
        let immediate = decoded.try_immediate(1).ok().map(|bytes| bytes as i64);
        let stack_pointer = match (decoded.mnemonic(), decoded.op0_register()) {
            (Mnemonic::Mov, Register::RBP)
                if decoded.op1_register() == Register::RSP && self.stack_pointer == -WORD =>
            {
                return Self { frame_pointer: Some(self.stack_pointer), ..self };
            }
            (Mnemonic::Leave, _) => return Self::default(),
            (Mnemonic::Pop, Register::RBP) => {
                return Self { stack_pointer: moved(WORD), frame_pointer: None };
            }
            (Mnemonic::Call | Mnemonic::Cmp, _) => self.stack_pointer,
            (Mnemonic::Add, Register::RSP) => immediate.map_or(unknown, moved),
            (Mnemonic::Sub, Register::RSP) => immediate.map_or(unknown, |bytes| moved(bytes.wrapping_neg())),
            (Mnemonic::Lea, Register::RSP) => self.offset_of_operand(decoded).unwrap_or(unknown),
            (Mnemonic::Mov, Register::RSP) => self.offset_of(decoded.op1_register()).unwrap_or(unknown),
            (_, Register::RSP) => unknown,
            _ => moved(decoded.stack_pointer_increment().into()),
        };
        Self { stack_pointer, ..self }
    }
}
