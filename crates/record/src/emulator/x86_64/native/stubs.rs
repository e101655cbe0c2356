//! The executable memory that holds encoded instructions, and running one of them with the copied registers.

use crate::emulator::x86_64::registers::Registers;
use crate::emulator::{executable, faults};
use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use std::arch::naked_asm;

const RETURN: u8 = 0xc3;
/// A stub is an instruction of up to 15 bytes, followed by a `ret`.
const STUB_SIZE: usize = 16;
const MAX_STUBS: usize = 1 << 16;
/// The size of the standard format of `xsave`, up to the end of the AVX-512 registers.
const XSAVE_SIZE: usize = 2688;

/// A set of the state components of `xsave`.
#[derive(Clone, Copy, PartialEq)]
pub struct Components(u64);

impl Components {
    pub const NONE: Self = Self(0);
    /// The `xmm` registers and MXCSR.
    pub const SSE: Self = Self(0b10);
    /// Those, and the x87 and MMX registers.
    pub const X87: Self = Self(0b11);
    /// All vector and mask registers. The CPU ignores the components that it lacks.
    pub const AVX: Self = Self(0b1110_0110);
}

/// The x87, vector and mask registers, in the standard format of `xsave`.
#[repr(align(64))]
pub struct ExtendedState(pub [u8; XSAVE_SIZE]);

impl Default for ExtendedState {
    fn default() -> Self {
        Self([0; XSAVE_SIZE])
    }
}

#[derive(Clone, Copy)]
pub struct Stub {
    offset: usize,
    components: Components,
}

pub struct Stubs {
    code: memmap2::MmapMut,
    /// The offset in `code` of each encoded instruction. Many instructions of a program have the same one.
    offsets: FxHashMap<Vec<u8>, usize>,
}

impl Stubs {
    pub fn new() -> Result<Self> {
        ensure!(is_x86_feature_detected!("xsave"), "the CPU has no `xsave` instruction");
        let code = executable::map(MAX_STUBS * STUB_SIZE)?;
        faults::install_handlers()?;
        Ok(Self { code, offsets: FxHashMap::default() })
    }

    pub fn is_nearly_full(&self) -> bool {
        self.offsets.len() > MAX_STUBS * 3 / 4
    }

    /// Makes room for new stubs. The earlier ones must not be run any more.
    pub fn clear(&mut self) {
        self.offsets.clear();
    }

    /// Returns the stub for an encoded instruction, or `None` if there is no room or the CPU lacks its registers.
    pub fn add(&mut self, instruction: Vec<u8>, components: Components) -> Option<Stub> {
        if components == Components::AVX && !is_x86_feature_detected!("avx") {
            return None;
        }
        if let Some(&offset) = self.offsets.get(&instruction) {
            return Some(Stub { offset, components });
        }
        let offset = self.offsets.len() * STUB_SIZE;
        let stub = self.code.get_mut(offset..offset + STUB_SIZE)?;
        stub.fill(RETURN);
        stub[..instruction.len()].copy_from_slice(&instruction);
        self.offsets.insert(instruction, offset);
        Some(Stub { offset, components })
    }

    /// Runs a stub with these registers, apart from the stack pointer. Returns `None` if it raised an exception.
    ///
    /// # Safety
    ///
    /// With these registers, the stub's instruction must access only memory that the caller may write to.
    pub unsafe fn run(&self, stub: Stub, registers: &mut Registers, state: &mut ExtendedState) -> Option<()> {
        let code = self.code[stub.offset..].as_ptr();
        // SAFETY: both functions preserve what the calling convention asks for, and the caller vouches for the stub.
        let result = faults::catching(code, code.wrapping_add(STUB_SIZE - 1), || unsafe {
            match stub.components {
                Components::NONE => call_with_registers(registers, code),
                Components(mask) => call_with_extended_state(registers, code, state, mask),
            }
        });
        registers.keep_only_status_flags();
        result
    }
}

/// Loads the flags and all general registers but the stack pointer, calls `code`, and stores them again.
#[unsafe(naked)]
unsafe extern "sysv64" fn call_with_registers(registers: &mut Registers, code: *const u8) {
    naked_asm!(
        "push rbx; push rbp; push r12; push r13; push r14; push r15",
        "push rdi; push rsi",
        "push qword ptr [rdi + 128]; popfq",
        "mov rax, [rdi]; mov rcx, [rdi + 8]; mov rdx, [rdi + 16]; mov rbx, [rdi + 24]",
        "mov rbp, [rdi + 40]; mov rsi, [rdi + 48]",
        "mov r8, [rdi + 64]; mov r9, [rdi + 72]; mov r10, [rdi + 80]; mov r11, [rdi + 88]",
        "mov r12, [rdi + 96]; mov r13, [rdi + 104]; mov r14, [rdi + 112]; mov r15, [rdi + 120]",
        "mov rdi, [rdi + 56]",
        "call [rsp]",
        "mov [rsp], rdi; mov rdi, [rsp + 8]",
        "pushfq; pop qword ptr [rdi + 128]",
        "mov [rdi], rax; mov [rdi + 8], rcx; mov [rdi + 16], rdx; mov [rdi + 24], rbx",
        "mov [rdi + 40], rbp; mov [rdi + 48], rsi; pop qword ptr [rdi + 56]",
        "mov [rdi + 64], r8; mov [rdi + 72], r9; mov [rdi + 80], r10; mov [rdi + 88], r11",
        "mov [rdi + 96], r12; mov [rdi + 104], r13; mov [rdi + 112], r14; mov [rdi + 120], r15",
        "pop rdi",
        "pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx",
        "ret",
    )
}

/// Does the same with the `components` of `state` loaded too. Afterwards the floating-point unit is as callsite needs it.
#[unsafe(naked)]
unsafe extern "sysv64" fn call_with_extended_state(
    registers: &mut Registers,
    code: *const u8,
    state: &mut ExtendedState,
    components: u64,
) {
    naked_asm!(
        "push rbx; push rbp; push rax",
        "stmxcsr [rsp]",
        "mov rbx, rdx; mov ebp, ecx",
        "mov eax, ebp; xor edx, edx; xrstor64 [rbx]",
        "call {call_with_registers}",
        "mov eax, ebp; xor edx, edx; xsave64 [rbx]",
        // Bit 0 stands for the x87 registers, and bit 2 for the upper halves of the `ymm` registers.
        "test ebp, 1; jz 2f; fninit",
        "2: test ebp, 4; jz 3f; vzeroupper",
        "3: ldmxcsr [rsp]",
        "pop rax; pop rbp; pop rbx",
        "ret",
        call_with_registers = sym call_with_registers,
    )
}
