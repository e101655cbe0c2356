//! The registers of a stopped thread, and what they say about the system call that it is in. Each architecture has a file
//! with its own `UserRegs`, and all of them have the same methods.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod host;
#[cfg(target_arch = "aarch64")]
mod lost_argument;

pub use host::{SYSCALL_INSTRUCTION, UserRegs};
use syscalls::Sysno;

const SYSCALL_LENGTH: u64 = SYSCALL_INSTRUCTION.len() as u64;
/// Every page size is a multiple of this one.
const PAGE_SIZE: u64 = 4096;

impl UserRegs {
    /// Whether the thread is leaving a system call that the kernel is going to restart.
    pub fn is_restarting(&self) -> bool {
        self.syscall().is_some() && super::restart::RESTART_RESULTS.contains(&self.result())
    }

    /// Whether the thread has just been created by `clone`, so that its stack has no frame yet.
    pub fn is_new_thread(&self) -> bool {
        self.syscall().is_some_and(is_clone) && self.result() == 0
    }

    /// Whether both are at the same instruction in the same frame.
    pub fn is_same_call(&self, other: &Self) -> bool {
        (self.instruction_pointer(), self.stack_pointer())
            == (other.instruction_pointer(), other.stack_pointer())
    }

    /// Moves a thread that is leaving a system call back to the instruction that made it, to make this call next.
    pub fn with_syscall(self, syscall: Sysno, arguments: [u64; 6]) -> Self {
        self.with_syscall_at(self.instruction_pointer() - SYSCALL_LENGTH, syscall, arguments)
    }
}

fn is_clone(syscall: Sysno) -> bool {
    matches!(syscall, Sysno::clone | Sysno::clone3)
}

/// The address at which to look up the frame that made a system call. As for any call, that is the last byte of the
/// instruction. For `clone` it is the byte before the instruction, because glibc's unwind table ends there.
pub fn syscall_lookup_address(syscall: Sysno, return_address: u64) -> u64 {
    return_address.wrapping_sub(if is_clone(syscall) { SYSCALL_LENGTH + 1 } else { 1 })
}
