//! Unwind rules, which say how to get from one frame to its caller. A rule owns all its data, so it can be cached by
//! address and evaluated without the binary.

use crate::arch::Register;
use callsite_profile::StackEnd;

#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    Step(Step),
    /// There is no caller, or no way to find it.
    End(StackEnd),
}

/// How to compute the caller's registers. It corresponds to one row of a DWARF unwind table.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub cfa: Cfa,
    /// The rules for the registers that differ in the caller, including the instruction pointer.
    pub saved: Box<[(Register, RegisterRule)]>,
    /// Whether this is a signal frame. Its caller was interrupted at an instruction, and made no call.
    pub signal: bool,
}

/// How to compute the canonical frame address (CFA), which is the stack pointer just before the call.
#[derive(Clone, Debug, PartialEq)]
pub enum Cfa {
    /// The value of a register plus an offset.
    Offset(Register, i64),
    /// The value of a DWARF expression.
    Expression(Box<[u8]>),
}

/// Where the caller's value of a register is. The names are those of the DWARF standard's register rules.
#[derive(Clone, Debug, PartialEq)]
pub enum RegisterRule {
    /// It is saved in memory, at this offset from the CFA.
    Offset(i64),
    /// Like `Offset`, but below every value that the stack pointer has had in this function. A leaf function may save
    /// registers there.
    OffsetInRedZone(i64),
    /// It is the CFA plus this offset.
    ValOffset(i64),
    /// It is in this register.
    Register(Register),
    /// It is saved at the address that this DWARF expression computes.
    Expression(Box<[u8]>),
    /// It is the value of this DWARF expression.
    ValExpression(Box<[u8]>),
    /// It cannot be recovered.
    Undefined,
}

impl Step {
    pub fn rule_for(&self, register: Register) -> Option<&RegisterRule> {
        self.saved.iter().find(|(saved, _)| *saved == register).map(|(_, rule)| rule)
    }

    /// The offset from the CFA at which the caller's value of a register is saved, if it is.
    pub fn offset_of(&self, register: Register) -> Option<i64> {
        match self.rule_for(register)? {
            RegisterRule::Offset(offset) | RegisterRule::OffsetInRedZone(offset) => Some(*offset),
            _ => None,
        }
    }
}

impl Rule {
    pub fn is_signal_frame(&self) -> bool {
        matches!(self, Self::Step(Step { signal: true, .. }))
    }
}
