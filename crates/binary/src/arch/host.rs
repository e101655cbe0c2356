//! The registers of the machine that records. Samples come from the running kernel, so these follow the target that
//! callsite was built for.

#[cfg(target_arch = "x86_64")]
use super::x86_64::registers as native;
use super::{Arch, Register};

use native::{
    CALLEE_SAVED, PERF_FLAGS_REGISTER, REGISTER_COUNT, RESUME_FLAG, SYSCALL_RETURN_ADDRESS, perf_register,
};
pub use native::{FRAME_POINTER, INSTRUCTION_POINTER, PERF_REGISTER_MASK, STACK_POINTER};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// The architecture of the code that a recorded process runs.
#[cfg(target_arch = "x86_64")]
pub const HOST: &dyn Arch = &super::x86_64::X86_64;
pub const HOST_ARCHITECTURE: callsite_profile::Architecture = callsite_profile::Architecture::X86_64;

/// The values of one frame's registers, where they are known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Registers {
    values: [u64; REGISTER_COUNT],
    /// Bit N is set if the value of register N is known.
    known: u64,
    /// Whether the resume flag (RF) is set. The CPU sets it when a fault interrupts an instruction that will run again.
    pub has_resume_flag: bool,
}

impl Registers {
    /// The registers of a blocked thread. `/proc/PID/syscall` gives only these two without stopping the thread.
    pub fn of_waiting(stack_pointer: u64, address: u64) -> Self {
        let mut registers = Self::default();
        registers.set(STACK_POINTER, Some(stack_pointer));
        registers.set(INSTRUCTION_POINTER, Some(address));
        registers
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        let value = self.values.get(usize::from(register))?;
        (self.known >> register & 1 == 1).then_some(*value)
    }

    /// Registers that unwinding never needs, such as the vector registers, are ignored.
    pub fn set(&mut self, register: Register, value: Option<u64>) {
        let Some(slot) = self.values.get_mut(usize::from(register)) else { return };
        *slot = value.unwrap_or(0);
        match value {
            Some(_) => self.known |= 1 << register,
            None => self.known &= !(1 << register),
        }
    }

    /// Whether the thread is in a system call, or has not run an instruction since one.
    pub fn is_at_system_call(&self) -> bool {
        self.get(SYSCALL_RETURN_ADDRESS).is_some_and(|address| Some(address) == self.get(INSTRUCTION_POINTER))
    }

    /// Hashes `seed` and the registers that a function must preserve for its caller.
    #[inline]
    pub fn hash_callee_saved(&self, seed: u64) -> u64 {
        FxBuildHasher.hash_one((seed, CALLEE_SAVED.map(|register| self.values[usize::from(register)])))
    }

    /// Sets the register that has this bit in perf's `sample_regs_user`.
    pub fn set_from_perf(&mut self, bit: u32, value: u64) {
        if bit == PERF_FLAGS_REGISTER {
            self.has_resume_flag = value & RESUME_FLAG != 0;
        } else if let Some(register) = perf_register(bit) {
            self.set(register, Some(value));
        }
    }
}
