//! Following the stack pointer and the frame pointer, so that a stack slot has one offset throughout a function.

use crate::arch::Register;
use crate::arch::aarch64::operands::{Access, Operands};
use crate::arch::aarch64::registers::{FRAME_POINTER, STACK_POINTER};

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
            STACK_POINTER => Some(self.stack_pointer),
            FRAME_POINTER => self.frame_pointer,
            _ => None,
        }
    }

    /// The offset of the stack slot that is accessed, if it is one.
    pub fn slot(self, access: &Access) -> Option<i64> {
        Some(self.offset_of(access.base)?.wrapping_add(access.displacement()?))
    }

    /// The offset in the stack whose address the instruction puts in a register, if it does that.
    pub fn address_taken(self, operands: &Operands) -> Option<i64> {
        Some(self.offset_of(operands.pointer(1)?)?.wrapping_add(operands.addend()?))
    }

    pub fn after(mut self, operands: &Operands) -> Self {
        let advanced = operands.access().and_then(|access| Some((access.base, access.base_increment()?)));
        let taken = self.address_taken(operands);
        for register in operands.written().filter_map(|register| register.general()) {
            match register {
                FRAME_POINTER => self.frame_pointer = taken,
                STACK_POINTER => {
                    let increment = advanced.map_or(-UNKNOWN_ADJUSTMENT, |(_, increment)| increment);
                    self.stack_pointer = taken.unwrap_or(self.stack_pointer.wrapping_add(increment));
                }
                _ => {}
            }
        }
        self
    }
}
