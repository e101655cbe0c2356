//! The general registers by their DWARF numbers. Instructions and perf events number them in the same way.

use crate::arch::{Register, Roles};

/// The register that holds the number of a system call.
pub const SYSCALL_NUMBER: Register = 8;
/// The two registers that PLT stubs and linker veneers may overwrite. The ABI calls them IP0 and IP1.
pub(super) const INTRA_PROCEDURE_CALL: [Register; 2] = [16, 17];
pub const FRAME_POINTER: Register = 29;
/// The register in which a call leaves its return address.
pub const LINK_REGISTER: Register = 30;
pub const STACK_POINTER: Register = 31;
pub const INSTRUCTION_POINTER: Register = 32;
/// Unwinding tracks the registers whose numbers are below this.
pub const REGISTER_COUNT: usize = 33;
/// The registers that a function must preserve for its caller.
pub const CALLEE_SAVED: [Register; 11] = [19, 20, 21, 22, 23, 24, 25, 26, 27, 28, FRAME_POINTER];

pub const ROLES: Roles = Roles {
    stack_pointer: STACK_POINTER,
    frame_pointer: FRAME_POINTER,
    instruction_pointer: INSTRUCTION_POINTER,
    link_register: Some(LINK_REGISTER),
    callee_saved: &CALLEE_SAVED,
};

/// The registers that a sample asks for, as bits of the kernel's `enum perf_event_arm_regs`.
pub const PERF_REGISTER_MASK: u64 = (1 << REGISTER_COUNT) - 1;

/// The registers that hold something new after a call: its results, and those of the call itself. If code reads any other
/// one there, the compiler knows that the callee leaves it alone.
pub(super) const CHANGED_BY_CALL: [Register; 5] =
    [0, 1, INTRA_PROCEDURE_CALL[0], INTRA_PROCEDURE_CALL[1], LINK_REGISTER];

/// Whether every call leaves this register as it was.
pub(super) fn survives_call(register: Register) -> bool {
    CALLEE_SAVED.contains(&register) || register == STACK_POINTER
}
