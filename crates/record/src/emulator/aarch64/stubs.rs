//! The executable memory that holds the program's instructions, and running one of them with the copied registers.

use super::registers::{Registers, VectorRegisters};
use crate::emulator::{executable, faults};
use anyhow::Result;
use callsite_binary::arch::aarch64::words::INSTRUCTION_SIZE;
use std::arch::{asm, naked_asm};

/// A stub is called with the program's `x30` at `sp + 8`, because the call needs that register. These instructions swap it
/// in: `str x30, [sp]` and `ldr x30, [sp, #8]`.
const BEFORE: [u32; 2] = [0xf900_03fe, 0xf940_07fe];
/// These swap it out again: `str x30, [sp, #8]`, `ldr x30, [sp]` and `ret`.
const AFTER: [u32; 3] = [0xf900_07fe, 0xf940_03fe, 0xd65f_03c0];
const STUB_SIZE: usize = 32;
const MAX_STUBS: usize = 1 << 17;
/// No CPU has shorter lines in its caches.
const MIN_CACHE_LINE_SIZE: usize = 16;

#[derive(Clone, Copy)]
pub struct Stub {
    offset: usize,
    uses_vectors: bool,
    pub is_sve: bool,
}

pub struct Stubs {
    code: memmap2::MmapMut,
    count: usize,
}

impl Stubs {
    pub fn new() -> Result<Self> {
        let code = executable::map(MAX_STUBS * STUB_SIZE)?;
        faults::install_handlers()?;
        Ok(Self { code, count: 0 })
    }

    pub fn is_nearly_full(&self) -> bool {
        self.count > MAX_STUBS * 3 / 4
    }

    /// Makes room for new stubs. The earlier ones must not be run any more.
    pub fn clear(&mut self) {
        self.count = 0;
    }

    /// Returns a new stub for an instruction, or `None` if there is no room.
    pub fn add(&mut self, word: u32, uses_vectors: bool, is_sve: bool) -> Option<Stub> {
        let offset = self.count * STUB_SIZE;
        let stub = self.code.get_mut(offset..offset + STUB_SIZE)?;
        for (place, word) in
            stub.chunks_mut(INSTRUCTION_SIZE).zip(BEFORE.into_iter().chain([word]).chain(AFTER))
        {
            place.copy_from_slice(&word.to_le_bytes());
        }
        for line in stub.chunks(MIN_CACHE_LINE_SIZE) {
            // SAFETY: this only makes the CPU fetch the new instructions, and not what its cache had there.
            unsafe {
                asm!("dc cvau, {0}", "dsb ish", "ic ivau, {0}", "dsb ish", "isb", in(reg) line.as_ptr(), options(nostack))
            };
        }
        self.count += 1;
        Some(Stub { offset, uses_vectors, is_sve })
    }

    /// Runs a stub with these registers, apart from the stack pointer. Returns `None` if it raised an exception.
    ///
    /// # Safety
    ///
    /// With these registers, the stub's instruction must access only memory that the caller may write to.
    pub unsafe fn run(
        &self,
        stub: Stub,
        registers: &mut Registers,
        vectors: &mut VectorRegisters,
    ) -> Option<()> {
        let has_sve = vectors.sve_size.is_some();
        if stub.is_sve && !has_sve {
            return None;
        }
        let code = self.code[stub.offset..].as_ptr();
        let instruction = code.wrapping_add(size_of_val(&BEFORE));
        // SAFETY: both functions preserve what the calling convention asks for, and the caller vouches for the stub.
        faults::catching(instruction, instruction.wrapping_add(INSTRUCTION_SIZE), || unsafe {
            match stub.uses_vectors {
                false => call_with_registers(registers, code),
                true => call_with_vectors(registers, code, vectors, has_sve.into()),
            }
        })
    }
}

/// Loads the flags and all general registers but the stack pointer, calls `code`, and stores them again.
#[unsafe(naked)]
unsafe extern "C" fn call_with_registers(registers: &mut Registers, code: *const u8) {
    naked_asm!(
        "sub sp, sp, #128",
        "stp x19, x20, [sp, #32]; stp x21, x22, [sp, #48]; stp x23, x24, [sp, #64]",
        "stp x25, x26, [sp, #80]; stp x27, x28, [sp, #96]; stp x29, x30, [sp, #112]",
        "str x0, [sp, #16]; mov x30, x1",
        "ldr x1, [x0, #240]; str x1, [sp, #8]",
        "ldr x1, [x0, #256]; msr nzcv, x1",
        r".irp n, 29,28,27,26,25,24,23,22,21,20,19,18,17,16,15,14,13,12,11,10,9,8,7,6,5,4,3,2,1,0",
        r"ldr x\n, [x0, #8 * \n]",
        ".endr",
        "blr x30",
        "ldr x30, [sp, #16]",
        r".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29",
        r"str x\n, [x30, #8 * \n]",
        ".endr",
        "ldr x1, [sp, #8]; str x1, [x30, #240]",
        "mrs x1, nzcv; str x1, [x30, #256]",
        "ldp x19, x20, [sp, #32]; ldp x21, x22, [sp, #48]; ldp x23, x24, [sp, #64]",
        "ldp x25, x26, [sp, #80]; ldp x27, x28, [sp, #96]; ldp x29, x30, [sp, #112]",
        "add sp, sp, #128",
        "ret",
    )
}

/// Assembly that applies `$operation`, which is `ldr` or `str`, to all vector registers. `x2` points at their data, and `x3`
/// says whether they are those of SVE.
macro_rules! transfer_vectors {
    ($operation:literal) => {
        concat!(
            "cbnz x3, 2f\n",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n",
            $operation,
            " q\\n, [x2, #16 * \\n]\n",
            ".endr\n",
            "b 3f\n",
            "2:\n",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n",
            $operation,
            " z\\n, [x2, #\\n, mul vl]\n",
            ".endr\n",
            "addvl x2, x2, #16; addvl x2, x2, #16\n",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n",
            $operation,
            " p\\n, [x2, #\\n, mul vl]\n",
            ".endr\n",
            "3:",
        )
    };
}

/// Does the same with `vectors` loaded too. Afterwards the floating-point unit is as callsite needs it.
#[unsafe(naked)]
unsafe extern "C" fn call_with_vectors(
    registers: &mut Registers,
    code: *const u8,
    vectors: &mut VectorRegisters,
    has_sve: u64,
) {
    naked_asm!(
        ".arch_extension sve",
        "stp x29, x30, [sp, #-112]!",
        "stp d8, d9, [sp, #16]; stp d10, d11, [sp, #32]; stp d12, d13, [sp, #48]; stp d14, d15, [sp, #64]",
        "mrs x4, fpcr; str x4, [sp, #96]; stp x2, x3, [sp, #80]",
        "ldp x4, x5, [x2], #16; msr fpsr, x4; msr fpcr, x5",
        transfer_vectors!("ldr"),
        "bl {call_with_registers}",
        "ldp x2, x3, [sp, #80]",
        "mrs x4, fpsr; mrs x5, fpcr; stp x4, x5, [x2], #16",
        transfer_vectors!("str"),
        "ldr x4, [sp, #96]; msr fpcr, x4",
        "ldp d8, d9, [sp, #16]; ldp d10, d11, [sp, #32]; ldp d12, d13, [sp, #48]; ldp d14, d15, [sp, #64]",
        "ldp x29, x30, [sp], #112",
        "ret",
        call_with_registers = sym call_with_registers,
    )
}
