//! All that depends on the processor, which is x86-64: its registers, its instructions,
//! and the few sequences of them that unwinding has to recognise.

mod instruction;
mod jump_tables;
mod shape;
mod wait;

pub use instruction::{Flow, Instruction, Printer, Syntax, VectorUse, disassemble, instructions};
pub use jump_tables::{ReadOnlyData, jump_tables};
pub use shape::Shape;
pub use wait::{system_call_of, wait_name};

use iced_x86::{Decoder, DecoderOptions, Mnemonic};

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("callsite runs on Linux on x86-64");

pub const ARCHITECTURE: object::Architecture = object::Architecture::X86_64;

/// A register, by its DWARF number.
pub type Register = u16;

pub const FRAME_POINTER: Register = 6;
pub const STACK_POINTER: Register = 7;
/// The instruction pointer, which unwind tables call the return address.
pub const INSTRUCTION_POINTER: Register = 16;
const REGISTER_COUNT: usize = 17;
/// `rbx`, `rbp` and `r12` to `r15`.
const CALLEE_SAVED: u32 = 1 << 3 | 1 << 6 | 0xf << 12;

/// The registers that a sample asks for, as bits of the kernel's `perf_event_x86_regs`.
pub const PERF_REGISTER_MASK: u64 = 0x00ff_01ff;

/// The register of one of those bits. The others are flags and segments.
pub fn perf_register(bit: u32) -> Option<Register> {
    match bit {
        0..9 => Some([0, 3, 2, 1, 4, 5, 6, 7, 16][bit as usize]),
        16..24 => Some(bit as Register - 8),
        _ => None,
    }
}

/// The values of one frame's registers, where they are known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Registers {
    values: [u64; REGISTER_COUNT],
    known: u32,
}

impl Registers {
    pub fn get(&self, register: Register) -> Option<u64> {
        let value = self.values.get(usize::from(register))?;
        (self.known >> register & 1 == 1).then_some(*value)
    }

    /// Registers that unwinding never needs, such as the vector ones, are ignored.
    pub fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(register)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << register) | u32::from(value.is_some()) << register;
        }
    }

    /// The registers that a caller can count on.
    pub fn preserved_across_calls(&self) -> Self {
        Self { values: self.values, known: self.known & CALLEE_SAVED }
    }
}

impl Registers {
    /// All that can be known of a waiting thread without stopping it.
    pub fn of_waiting(stack_pointer: u64, address: u64) -> Self {
        let mut registers = Self::default();
        registers.set(STACK_POINTER, Some(stack_pointer));
        registers.set(INSTRUCTION_POINTER, Some(address));
        registers
    }
}

/// Where the kernel saved each register, from the stack pointer of a signal trampoline: the
/// `gregs` of a `ucontext_t`.
pub fn signal_context() -> impl Iterator<Item = (Register, i64)> {
    [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16].into_iter().zip((40..).step_by(8))
}

pub const WORD: i64 = 8;
/// The most bytes that a call instruction has, apart from prefixes.
pub const LONGEST_CALL: usize = 7;
pub const PLT_ENTRY: u64 = 16;

fn decode(code: &[u8], address: u64) -> impl Iterator<Item = iced_x86::Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter()
}

fn without_landing_pad(code: &[u8]) -> &[u8] {
    code.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(code)
}

/// Whether these bytes can end in a call, as the bytes before a true return address do.
pub fn ends_in_call(code: &[u8]) -> bool {
    (0..code.len()).map(|start| &code[start..]).any(|tail| {
        decode(tail, 0)
            .next()
            .is_some_and(|first| first.mnemonic() == Mnemonic::Call && first.len() == tail.len())
    })
}

/// Where the direct call goes that these bytes end in, if they do. `end` is the address after them.
pub fn direct_call_destination(code: &[u8], end: u64) -> Option<u64> {
    const CALL_RELATIVE: u8 = 0xe8;
    let [CALL_RELATIVE, offset @ ..] = *code.last_chunk::<5>()? else { return None };
    Some(end.wrapping_add_signed(i32::from_le_bytes(offset).into()))
}

/// Whether this is the `rt_sigreturn` call that a signal handler returns to.
pub fn is_signal_trampoline(code: &[u8]) -> bool {
    let code = without_landing_pad(code);
    code.starts_with(b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05") || code.starts_with(b"\xb8\x0f\0\0\0\x0f\x05")
}

/// Whether this is glibc's `__start_context`, which `makecontext` plants as the return address of
/// a coroutine's first function. It begins with `mov rsp, rbx`.
pub fn is_coroutine_start(code: &[u8]) -> bool {
    without_landing_pad(code).starts_with(b"\x48\x89\xdc")
}

/// How many bytes this straight run of code pushes.
pub fn bytes_pushed(code: &[u8]) -> i64 {
    decode(code, 0).filter(|instruction| instruction.mnemonic() == Mnemonic::Push).count() as i64 * WORD
}

/// The GOT slot that a PLT stub jumps through.
pub fn plt_slot(code: &[u8], address: u64) -> Option<u64> {
    decode(code, address)
        .find(|instruction| instruction.mnemonic() == Mnemonic::Jmp)
        .filter(iced_x86::Instruction::is_ip_rel_memory_operand)
        .map(|jump| jump.ip_rel_memory_address())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn direct_and_indirect_calls_are_recognised() {
        assert!(ends_in_call(b"\x90\x90\xe8\x10\0\0\0"));
        assert!(ends_in_call(b"\x90\x90\x90\x90\x41\xff\xd4"));
        assert!(ends_in_call(b"\x90\xff\x15\x10\0\0\0"));
        assert!(!ends_in_call(b"\x90\xe8\x10\0\0\0\x90"));
        assert!(!ends_in_call(b"\x90\x90\xe9\x10\0\0\0"));
    }

    #[test]
    fn a_call_forgets_scratch_registers() {
        let mut registers = Registers::default();
        registers.set(0, Some(1));
        registers.set(6, Some(2));
        registers.set(40, Some(3));
        let caller = registers.preserved_across_calls();
        assert_eq!((caller.get(0), caller.get(6), caller.get(40)), (None, Some(2), None));
    }
}
