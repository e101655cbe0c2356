//! The general registers by their DWARF numbers, and the orders in which the kernel stores them.

use crate::arch::{Register, Roles};

const RAX: Register = 0;
const RDX: Register = 1;
const RCX: Register = 2;
const RBX: Register = 3;
const RSI: Register = 4;
const RDI: Register = 5;
const RBP: Register = 6;
const RSP: Register = 7;
const R8: Register = 8;
const R9: Register = 9;
const R10: Register = 10;
const R11: Register = 11;
const R12: Register = 12;
const R13: Register = 13;
const R14: Register = 14;
const R15: Register = 15;
const RIP: Register = 16;

pub const FRAME_POINTER: Register = RBP;
pub const STACK_POINTER: Register = RSP;
/// The instruction pointer, which unwind tables call the return address.
pub const INSTRUCTION_POINTER: Register = RIP;
/// Unwinding tracks the registers whose numbers are below this.
pub const REGISTER_COUNT: usize = 17;
/// The registers that a function must preserve for its caller.
pub const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];
/// The register that holds the number of a system call, and then its result.
pub(super) const SYSCALL_NUMBER: Register = RAX;
/// The register in which the `syscall` instruction leaves its return address.
pub const SYSCALL_RETURN_ADDRESS: Register = RCX;
/// The registers in which a function returns its result.
pub(super) const CALL_RESULTS: [Register; 2] = [RAX, RDX];

/// The order of the registers in the `gregs` field of a `ucontext_t`.
pub(super) const UCONTEXT_GREGS: [Register; REGISTER_COUNT] =
    [R8, R9, R10, R11, R12, R13, R14, R15, RDI, RSI, RBP, RBX, RDX, RAX, RCX, RSP, RIP];

pub const ROLES: Roles = Roles {
    stack_pointer: STACK_POINTER,
    frame_pointer: FRAME_POINTER,
    instruction_pointer: INSTRUCTION_POINTER,
    link_register: None,
    callee_saved: &CALLEE_SAVED,
};

/// The registers that a sample asks for, as bits of the kernel's `enum perf_event_x86_regs`.
pub const PERF_REGISTER_MASK: u64 = 0x00ff_03ff;
/// The bit of the flags register in that mask.
pub const PERF_FLAGS_REGISTER: u32 = 9;
/// The bit of the flags that the kernel calls `X86_EFLAGS_RF`.
pub const RESUME_FLAG: u64 = 1 << 16;

/// The general register that `register` is a part of, if it is one.
pub(super) fn dwarf_number(register: iced_x86::Register) -> Option<Register> {
    const IN_ENCODING_ORDER: [Register; 16] =
        [RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15];
    IN_ENCODING_ORDER.get(register.full_register().number()).copied().filter(|_| register.is_gpr())
}

/// The register for a bit of `enum perf_event_x86_regs`. The flags and the segment registers give `None`.
pub fn perf_register(bit: u32) -> Option<Register> {
    const PERF_REG_X86_R8: u32 = 16;
    const PERF_REG_X86_R15: u32 = 23;
    match bit {
        PERF_REG_X86_R8..=PERF_REG_X86_R15 => Some(R8 + (bit - PERF_REG_X86_R8) as Register),
        _ => [RAX, RBX, RCX, RDX, RSI, RDI, RBP, RSP, RIP].get(bit as usize).copied(),
    }
}
