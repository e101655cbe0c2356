//! Finding out which branches a stopped thread is about to take, by running its next instructions on a copy of its
//! registers and memory.
//!
//! Single-stepping the thread would tell the same, at about 20 µs for each instruction, and a tracer that died in the
//! middle would leave the thread stepping. On arm64, it would also never get past an exclusive load and store. Emulation is
//! hundreds of times as fast, and changes nothing in the thread.
//!
//! Each architecture has a folder with its `Emulator`. That carries out the instructions which change the flow of control,
//! and has the CPU compute all the others, so that no arithmetic has to be imitated. `memory` holds the copy of the
//! process's memory, `executable` the instructions that the CPU runs, and `faults` catches their exceptions.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod executable;
mod faults;
mod memory;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::Emulator;
use syscalls::Sysno;
#[cfg(target_arch = "x86_64")]
pub use x86_64::Emulator;

/// What one instruction did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// It went on to the next instruction.
    Next,
    /// It is a branch, a call or a return at the address `from`, and went to `to`.
    Taken { from: u64, to: u64 },
    /// It is a system call, which only the thread itself can make. The call returns to `next`.
    SystemCall { call: Option<Sysno>, next: u64 },
}
