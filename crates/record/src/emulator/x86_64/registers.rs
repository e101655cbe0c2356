//! The copy of a thread's general registers and flags.

use iced_x86::{ConditionCode, Instruction, Register};

// The numbers of the general registers in the encoding of an instruction.
pub const RAX: usize = 0;
pub const RCX: usize = 1;
pub const RSP: usize = 4;
pub const RBP: usize = 5;
pub const RSI: usize = 6;
pub const RDI: usize = 7;

// The bits of RFLAGS.
const CARRY: u64 = 1;
const PARITY: u64 = 1 << 2;
const AUXILIARY_CARRY: u64 = 1 << 4;
const ZERO: u64 = 1 << 6;
const SIGN: u64 = 1 << 7;
const DIRECTION: u64 = 1 << 10;
const OVERFLOW: u64 = 1 << 11;
const STATUS_FLAGS: u64 = CARRY | PARITY | AUXILIARY_CARRY | ZERO | SIGN | OVERFLOW;

/// The assembly in `native` relies on the order of the first two fields.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Registers {
    pub general: [u64; 16],
    /// The status flags of RFLAGS. The others must not be loaded into callsite's own thread.
    pub status_flags: u64,
    pub instruction_pointer: u64,
    /// The direction flag, which makes string instructions count downwards.
    pub is_backwards: bool,
    fs_base: u64,
    gs_base: u64,
}

impl Registers {
    pub fn of(regs: &libc::user_regs_struct) -> Self {
        Self {
            general: [
                regs.rax, regs.rcx, regs.rdx, regs.rbx, regs.rsp, regs.rbp, regs.rsi, regs.rdi, regs.r8,
                regs.r9, regs.r10, regs.r11, regs.r12, regs.r13, regs.r14, regs.r15,
            ],
            status_flags: regs.eflags & STATUS_FLAGS,
            instruction_pointer: regs.rip,
            is_backwards: regs.eflags & DIRECTION != 0,
            fs_base: regs.fs_base,
            gs_base: regs.gs_base,
        }
    }

    /// The value of a general register of any size but the high bytes, or the base address of a segment.
    #[inline]
    pub fn get(&self, register: Register) -> Option<u64> {
        match register {
            Register::FS => Some(self.fs_base),
            Register::GS => Some(self.gs_base),
            _ if register.is_segment_register() => Some(0),
            _ if register.is_gpr() => Some(self.general[register.number() % 16] & mask(register.size())),
            _ => None,
        }
    }

    /// Sets a general register of 16 bits or more. As in the CPU, writing 32 bits clears the upper half.
    pub fn set(&mut self, register: Register, value: u64) {
        let (whole, written) = (&mut self.general[register.number() % 16], mask(register.size()));
        let kept = if register.is_gpr16() { *whole & !written } else { 0 };
        *whole = kept | value & written;
    }

    /// The address that a memory operand of the instruction refers to.
    #[inline]
    pub fn address_of(&self, instruction: &Instruction, operand: u32) -> Option<u64> {
        instruction.virtual_address(operand, 0, |register, _, _| self.get(register))
    }

    pub fn satisfies(&self, condition: ConditionCode) -> bool {
        let has = |flag| self.status_flags & flag != 0;
        let is_less = has(SIGN) != has(OVERFLOW);
        match condition {
            ConditionCode::None => true,
            ConditionCode::o => has(OVERFLOW),
            ConditionCode::no => !has(OVERFLOW),
            ConditionCode::b => has(CARRY),
            ConditionCode::ae => !has(CARRY),
            ConditionCode::e => has(ZERO),
            ConditionCode::ne => !has(ZERO),
            ConditionCode::be => has(CARRY | ZERO),
            ConditionCode::a => !has(CARRY | ZERO),
            ConditionCode::s => has(SIGN),
            ConditionCode::ns => !has(SIGN),
            ConditionCode::p => has(PARITY),
            ConditionCode::np => !has(PARITY),
            ConditionCode::l => is_less,
            ConditionCode::ge => !is_less,
            ConditionCode::le => is_less || has(ZERO),
            ConditionCode::g => !is_less && !has(ZERO),
        }
    }

    /// Sets the flags as `cmp` does for two integers of `size` bytes.
    pub fn compare(&mut self, left: u64, right: u64, size: usize) {
        let at_top = |value: u64| value << (64 - 8 * size);
        let (_, is_below) = at_top(left).overflowing_sub(at_top(right));
        let (difference, has_overflowed) = (at_top(left) as i64).overflowing_sub(at_top(right) as i64);
        let flags = [
            (CARRY, is_below),
            (PARITY, (left.wrapping_sub(right) as u8).count_ones().is_multiple_of(2)),
            (ZERO, difference == 0),
            (SIGN, difference < 0),
            (OVERFLOW, has_overflowed),
        ];
        self.status_flags = flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).sum();
    }

    /// Drops whatever else `pushfq` has saved with the status flags.
    pub fn keep_only_status_flags(&mut self) {
        self.status_flags &= STATUS_FLAGS;
    }
}

/// The bits of an integer of `size` bytes.
fn mask(size: usize) -> u64 {
    u64::MAX >> (64 - 8 * size)
}
