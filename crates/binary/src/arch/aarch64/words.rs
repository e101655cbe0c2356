//! The encodings of the few instructions that are recognised without the decoder. Each instruction is one 32-bit word.

use super::registers::SYSCALL_NUMBER;

pub const INSTRUCTION_SIZE: usize = 4;
/// `svc #0`, which makes a system call.
pub const SYSTEM_CALL: u32 = 0xd400_0001;
pub(super) const NOP: u32 = 0xd503_201f;
/// `bti c`, with which a function starts if it may be called through a pointer.
pub(super) const BTI_C: u32 = 0xd503_245f;

/// The instructions of `code`, without any bytes that are left over.
pub(super) fn words(code: &[u8]) -> impl DoubleEndedIterator<Item = u32> + Clone {
    code.as_chunks::<INSTRUCTION_SIZE>().0.iter().map(|bytes| u32::from_le_bytes(*bytes))
}

/// The last instruction of `code`.
pub(super) fn last_word(code: &[u8]) -> Option<u32> {
    code.last_chunk().map(|bytes| u32::from_le_bytes(*bytes))
}

/// Whether it is `mov x8, #number` or `mov w8, #number`.
pub(super) fn loads_system_call_number(word: u32, number: u32) -> bool {
    const MOVZ_32: u32 = 0x5280_0000;
    const IS_64_BIT: u32 = 1 << 31;
    word & !IS_64_BIT == MOVZ_32 | number << 5 | u32::from(SYSCALL_NUMBER)
}

/// Whether it is `add x29, sp, #offset` or `sub x29, sp, #offset`. The first of them includes `mov x29, sp`.
pub(super) fn sets_frame_pointer(word: u32) -> bool {
    const OFFSET_AND_SIGN: u32 = 0xfff << 10 | 1 << 30;
    word & !OFFSET_AND_SIGN == 0x9100_03fd
}
