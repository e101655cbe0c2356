//! The copy of a thread's registers.

use crate::events::Task;
use crate::sources::ptrace::requests::Tracee;
use crate::sources::ptrace::user_regs::UserRegs;
use callsite_binary::arch::Register;
use callsite_binary::arch::aarch64::operands::VECTOR_SIZE;
use callsite_profile::logging::LogError;
use exarmo_aarch64::Cond;
use std::arch::asm;

const NT_ARM_TLS: i32 = 0x401;
const NT_ARM_SVE: i32 = 0x405;

// The condition flags in PSTATE.
const NEGATIVE: u64 = 1 << 31;
const ZERO: u64 = 1 << 30;
const CARRY: u64 = 1 << 29;
const OVERFLOW: u64 = 1 << 28;

const VECTORS: usize = 32;
const PREDICATES: usize = 16;
const MAX_VECTOR_SIZE: usize = 256;
/// The size of the largest vectors and predicates together.
const MAX_DATA_SIZE: usize = VECTORS * MAX_VECTOR_SIZE + PREDICATES * MAX_VECTOR_SIZE / 8;

/// The assembly in `stubs` relies on the order of the first two fields.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Registers {
    /// `x0` to `x30`, and the stack pointer.
    pub general: [u64; 32],
    flags: u64,
    pub instruction_pointer: u64,
    pub thread_pointer: u64,
}

/// What decides whether a branch is taken.
#[derive(Clone, Copy)]
pub enum Condition {
    Always,
    Flags(Cond),
    /// Whether the bits of a register that `mask` selects are all zero, or else whether they are not.
    Bits {
        register: Register,
        mask: u64,
        is_zero: bool,
    },
}

impl Registers {
    pub fn read(task: Task, regs: &UserRegs) -> Option<Self> {
        let mut thread_pointer = [0; size_of::<u64>()];
        Tracee(task.tid)
            .read_register_set(NT_ARM_TLS, &mut thread_pointer)
            .ok_or_log("read the thread pointer")?;
        Some(Self {
            general: std::array::from_fn(|register| regs.general(register as Register)),
            flags: regs.pstate() & (NEGATIVE | ZERO | CARRY | OVERFLOW),
            instruction_pointer: regs.instruction_pointer(),
            thread_pointer: u64::from_ne_bytes(thread_pointer),
        })
    }

    #[inline]
    pub fn get(&self, register: Register) -> u64 {
        self.general[usize::from(register)]
    }

    #[inline]
    pub fn set(&mut self, register: Register, value: u64) {
        self.general[usize::from(register)] = value;
    }

    pub fn satisfies(&self, condition: Condition) -> bool {
        let has = |flag| self.flags & flag != 0;
        let (is_less, is_higher) = (has(NEGATIVE) != has(OVERFLOW), has(CARRY) && !has(ZERO));
        match condition {
            Condition::Always | Condition::Flags(Cond::Al | Cond::Nv) => true,
            Condition::Bits { register, mask, is_zero } => (self.get(register) & mask == 0) == is_zero,
            Condition::Flags(Cond::Eq) => has(ZERO),
            Condition::Flags(Cond::Ne) => !has(ZERO),
            Condition::Flags(Cond::Cs) => has(CARRY),
            Condition::Flags(Cond::Cc) => !has(CARRY),
            Condition::Flags(Cond::Mi) => has(NEGATIVE),
            Condition::Flags(Cond::Pl) => !has(NEGATIVE),
            Condition::Flags(Cond::Vs) => has(OVERFLOW),
            Condition::Flags(Cond::Vc) => !has(OVERFLOW),
            Condition::Flags(Cond::Hi) => is_higher,
            Condition::Flags(Cond::Ls) => !is_higher,
            Condition::Flags(Cond::Ge) => !is_less,
            Condition::Flags(Cond::Lt) => is_less,
            Condition::Flags(Cond::Gt) => !is_less && !has(ZERO),
            Condition::Flags(Cond::Le) => is_less || has(ZERO),
        }
    }
}

/// The floating-point and vector registers. The assembly in `stubs` relies on the order of the first three fields.
#[repr(C, align(16))]
pub struct VectorRegisters {
    fpsr: u64,
    fpcr: u64,
    /// The vectors, and after them the predicates.
    data: [u8; MAX_DATA_SIZE],
    /// The size of the thread's SVE vectors. It is `None` if the CPU has none, or if callsite's own have another size.
    pub sve_size: Option<usize>,
}

impl Default for VectorRegisters {
    fn default() -> Self {
        Self { fpsr: 0, fpcr: 0, data: [0; _], sve_size: None }
    }
}

impl VectorRegisters {
    /// The size of a vector in `data`.
    pub fn size(&self) -> usize {
        self.sve_size.unwrap_or(VECTOR_SIZE)
    }

    pub fn read(&mut self, task: Task) -> Option<()> {
        /// The size of `struct user_sve_header`, and the offsets of its fields `vl` and `flags`.
        const HEADER_SIZE: usize = 16;
        const VL: usize = 8;
        const FLAGS: usize = 12;
        /// This flag says that whole SVE registers follow the header. Otherwise only their lowest 16 bytes are in use.
        const SVE_PT_REGS_SVE: u8 = 1;

        // This is a `struct user_fpsimd_state`, which has the vectors and then `fpsr` and `fpcr`.
        let (tracee, mut neon) = (Tracee(task.tid), [[0; VECTOR_SIZE]; VECTORS + 1]);
        tracee
            .read_register_set(libc::NT_PRFPREG, neon.as_flattened_mut())
            .ok_or_log("read the vector registers")?;
        let control = u128::from_ne_bytes(neon[VECTORS]);
        (self.fpsr, self.fpcr) = (u64::from(control as u32), u64::from((control >> 32) as u32));

        let mut sve = [0; HEADER_SIZE + MAX_DATA_SIZE];
        self.sve_size = own_sve_size().filter(|size| {
            tracee.read_register_set(NT_ARM_SVE, &mut sve).is_ok()
                && usize::from(u16::from_ne_bytes([sve[VL], sve[VL + 1]])) == *size
        });
        if self.sve_size.is_some() && sve[FLAGS] & SVE_PT_REGS_SVE != 0 {
            self.data.copy_from_slice(&sve[HEADER_SIZE..]);
        } else {
            let size = self.size();
            self.data.fill(0);
            for (vector, lowest) in self.data.chunks_mut(size).zip(&neon[..VECTORS]) {
                vector[..VECTOR_SIZE].copy_from_slice(lowest);
            }
        }
        Some(())
    }
}

/// The size of this thread's SVE vectors in bytes, if the CPU has any.
fn own_sve_size() -> Option<usize> {
    const PR_SVE_GET_VL: i32 = 51;
    const PR_SVE_VL_LEN_MASK: usize = 0xffff;
    // SAFETY: this request takes no arguments.
    let result = usize::try_from(unsafe { libc::prctl(PR_SVE_GET_VL) }).ok()?;
    Some(result & PR_SVE_VL_LEN_MASK).filter(|size| *size <= MAX_VECTOR_SIZE)
}

/// Removes the signature of pointer authentication from an address of code.
pub fn without_signature(mut address: u64) -> u64 {
    // SAFETY: this is `xpaclri`, which changes only the link register. It does nothing on a CPU without signatures.
    unsafe { asm!("hint #7", inout("lr") address, options(nomem, nostack, pure, preserves_flags)) };
    address
}

/// The number of bytes that `dc zva` fills with zeros.
pub fn zeroed_block_size() -> usize {
    let id: u64;
    // SAFETY: any program may read this register.
    unsafe { asm!("mrs {}, dczid_el0", out(reg) id, options(nomem, nostack, pure, preserves_flags)) };
    size_of::<u32>() << (id & 0xf)
}
