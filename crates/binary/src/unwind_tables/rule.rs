//! How to get from one frame to its caller. A rule owns all that it needs, so it can be cached by
//! address and followed without the binary.

use crate::arch;
use crate::arch::Register;
use callsite_profile::StackEnd;

#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    Step(Step),
    /// There is no caller, or no way to find it.
    End(StackEnd),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub cfa: Cfa,
    /// The caller's registers that differ, the instruction pointer among them.
    pub saved: Box<[(Register, RegisterRule)]>,
    /// The caller made no call: a signal stopped it at an instruction.
    pub signal: bool,
}

/// The canonical frame address: the stack pointer just before the call.
#[derive(Clone, Debug, PartialEq)]
pub enum Cfa {
    Offset(Register, i64),
    Expression(Box<[u8]>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum RegisterRule {
    /// In memory, at this offset from the CFA.
    Offset(i64),
    /// The same, below any place that the stack pointer has been. A leaf may keep things there.
    OffsetInRedZone(i64),
    /// The CFA plus this offset.
    ValOffset(i64),
    Register(Register),
    Expression(Box<[u8]>),
    ValExpression(Box<[u8]>),
    Undefined,
}

impl Rule {
    /// For code that has pushed so many bytes since it was called, and done nothing else.
    pub fn after_pushing(bytes: i64) -> Self {
        let saved = [(arch::INSTRUCTION_POINTER, RegisterRule::Offset(-arch::WORD))].into();
        Self::Step(Step { cfa: Cfa::Offset(arch::STACK_POINTER, bytes + arch::WORD), saved, signal: false })
    }

    /// For a signal trampoline. The kernel fixes this layout, and only glibc describes it in a table.
    pub fn signal_return() -> Self {
        let saved = arch::signal_context()
            .map(|(register, offset)| (register, RegisterRule::Offset(offset)))
            .collect();
        Self::Step(Step { cfa: Cfa::Offset(arch::STACK_POINTER, 0), saved, signal: true })
    }

    pub fn is_signal_frame(&self) -> bool {
        matches!(self, Self::Step(Step { signal: true, .. }))
    }
}
