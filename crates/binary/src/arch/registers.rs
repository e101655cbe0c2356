//! The registers of one frame, on any architecture.

use super::aarch64::registers as aarch64;
use super::x86_64::registers as x86_64;
use super::{Arch, Register};
use callsite_profile::Architecture;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// No architecture has more registers that unwinding tracks.
const MAX_REGISTERS: usize = aarch64::REGISTER_COUNT;

/// The values of one frame's registers, where they are known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Registers {
    architecture: Architecture,
    values: [u64; MAX_REGISTERS],
    /// Bit N is set if the value of register N is known.
    known: u64,
    /// Whether x86's resume flag (RF) is set. The CPU sets it when a fault interrupts an instruction that will run again.
    pub has_resume_flag: bool,
}

/// The numbers of the registers that have a role in unwinding.
#[derive(Clone, Copy)]
pub struct Roles {
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    /// The register under which an unwind rule gives the caller's instruction pointer.
    pub instruction_pointer: Register,
    /// The register in which a call leaves its return address, unless it pushes that on the stack.
    pub link_register: Option<Register>,
    /// The registers that a function must preserve for its caller.
    pub callee_saved: &'static [Register],
}

impl Registers {
    /// A set in which no register is known.
    pub fn unknown(architecture: Architecture) -> Self {
        Self { architecture, values: [0; MAX_REGISTERS], known: 0, has_resume_flag: false }
    }

    /// A set in which only the stack pointer and the instruction pointer are known.
    pub fn at(architecture: Architecture, stack_pointer: u64, address: u64) -> Self {
        let mut registers = Self::unknown(architecture);
        registers.set(registers.roles().stack_pointer, Some(stack_pointer));
        registers.set(registers.roles().instruction_pointer, Some(address));
        registers
    }

    pub fn arch(&self) -> &'static dyn Arch {
        super::of(self.architecture)
    }

    /// This gives the same as `Arch::roles`, without a call through a pointer for every frame.
    #[inline]
    pub fn roles(&self) -> &'static Roles {
        match self.architecture {
            Architecture::X86_64 => &x86_64::ROLES,
            Architecture::Aarch64 => &aarch64::ROLES,
        }
    }

    #[inline]
    pub fn get(&self, register: Register) -> Option<u64> {
        let value = self.values.get(usize::from(register))?;
        (self.known >> register & 1 == 1).then_some(*value)
    }

    /// Registers that unwinding never needs, such as the vector registers, are ignored.
    #[inline]
    pub fn set(&mut self, register: Register, value: Option<u64>) {
        let Some(slot) = self.values.get_mut(usize::from(register)) else { return };
        *slot = value.unwrap_or(0);
        match value {
            Some(_) => self.known |= 1 << register,
            None => self.known &= !(1 << register),
        }
    }

    #[inline]
    pub fn stack_pointer(&self) -> Option<u64> {
        self.get(self.roles().stack_pointer)
    }

    pub fn frame_pointer(&self) -> Option<u64> {
        self.get(self.roles().frame_pointer)
    }

    pub fn instruction_pointer(&self) -> Option<u64> {
        self.get(self.roles().instruction_pointer)
    }

    pub fn link_register(&self) -> Option<u64> {
        self.get(self.roles().link_register?)
    }

    /// Hashes `seed` and the registers that a function must preserve for its caller.
    #[inline]
    pub fn hash_callee_saved(&self, seed: u64) -> u64 {
        let value = |register: Register| self.values[usize::from(register)];
        match self.architecture {
            Architecture::X86_64 => FxBuildHasher.hash_one((seed, x86_64::CALLEE_SAVED.map(value))),
            Architecture::Aarch64 => FxBuildHasher.hash_one((seed, aarch64::CALLEE_SAVED.map(value))),
        }
    }

    /// Sets the register that has this bit in perf's `sample_regs_user`.
    pub fn set_from_perf(&mut self, bit: u32, value: u64) {
        match (self.architecture, x86_64::perf_register(bit)) {
            (Architecture::Aarch64, _) => self.set(bit as Register, Some(value)),
            (Architecture::X86_64, Some(register)) => self.set(register, Some(value)),
            (Architecture::X86_64, None) if bit == x86_64::PERF_FLAGS_REGISTER => {
                self.has_resume_flag = value & x86_64::RESUME_FLAG != 0;
            }
            (Architecture::X86_64, None) => {}
        }
    }
}
