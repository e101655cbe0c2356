//! The registers of a stopped x86-64 thread.

use super::{PAGE_SIZE, SYSCALL_LENGTH};
use crate::events::Task;
use crate::sources::ptrace::address_space::AddressSpace;
use crate::sources::ptrace::requests::Tracee;
use callsite_binary::arch::x86_64::registers::RESUME_FLAG;
use callsite_binary::arch::x86_64::starts_with_string_instruction;
use callsite_binary::arch::{HOST, Registers};
use nix::errno::Errno;
use std::mem::MaybeUninit;
use syscalls::Sysno;

/// The code segment selector of 64-bit programs, which the kernel calls `__USER_CS`.
const USER_CS: u64 = 0x33;
pub const SYSCALL_INSTRUCTION: [u8; 2] = [0x0f, 0x05];
/// This value of `orig_rax` tells the kernel that the thread is not in a system call, so there is none to restart.
const NO_SYSCALL: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub struct UserRegs(pub libc::user_regs_struct);

impl UserRegs {
    /// Whether a result that asks for a restart takes effect only after the stop. The kernel then still makes the call fail
    /// with `EINTR` if a signal handler runs first.
    pub const KERNEL_RESTARTS_AFTER_STOP: bool = true;

    pub fn read(Tracee(tid): Tracee) -> nix::Result<Self> {
        let mut regs = MaybeUninit::uninit();
        // SAFETY: the kernel writes one whole `user_regs_struct` if the request succeeds.
        unsafe {
            Errno::result(libc::ptrace(libc::PTRACE_GETREGS, tid, 0_usize, regs.as_mut_ptr()))?;
            Ok(Self(regs.assume_init()))
        }
    }

    pub fn write(self, Tracee(tid): Tracee) -> nix::Result<()> {
        // SAFETY: the kernel only reads the structure.
        Errno::result(unsafe { libc::ptrace(libc::PTRACE_SETREGS, tid, 0_usize, &raw const self.0) })
            .map(drop)
    }

    pub fn instruction_pointer(&self) -> u64 {
        self.0.rip
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    /// The registers by their DWARF numbers, for unwinding. Returns `None` for a 32-bit program.
    pub fn dwarf_registers(&self) -> Option<Registers> {
        let regs = &self.0;
        if regs.cs != USER_CS {
            return None;
        }
        let values = [
            regs.rax, regs.rdx, regs.rcx, regs.rbx, regs.rsi, regs.rdi, regs.rbp, regs.rsp, regs.r8, regs.r9,
            regs.r10, regs.r11, regs.r12, regs.r13, regs.r14, regs.r15, regs.rip,
        ];
        let mut registers = Registers::unknown(HOST);
        for (number, value) in (0..).zip(values) {
            registers.set(number, Some(value));
        }
        registers.has_resume_flag = self.has_resume_flag();
        Some(registers)
    }

    /// The system call that the thread is entering or leaving.
    ///
    /// To restart a call, the kernel moves the thread back to the `syscall` instruction, and puts the call's number
    /// where the result would be. Such a thread is not in the call. Only `rcx`, which still holds the address after
    /// the instruction, shows the difference.
    pub fn syscall(&self) -> Option<Sysno> {
        let is_about_to_restart = self.0.rcx == self.0.rip.wrapping_add(SYSCALL_LENGTH);
        if self.0.cs != USER_CS || is_about_to_restart {
            return None;
        }
        Sysno::new(self.0.orig_rax as usize)
    }

    pub fn arguments(&self) -> [u64; 6] {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9]
    }

    /// The result of the system call that the thread is leaving. An error is a negative `errno`.
    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    /// The same registers with all the arguments of the call that the thread is leaving. The call has changed none.
    pub fn with_recovered_arguments(self, _: Task, _was_seen_blocked: bool) -> Option<Self> {
        Some(self)
    }

    /// The same registers with the arguments that `earlier` has for the same call.
    pub fn with_arguments_of(self, _earlier: &Self) -> Self {
        self
    }

    pub fn is_64_bit(&self) -> bool {
        self.0.cs == USER_CS
    }

    /// The CPU sets the resume flag when it leaves an instruction unfinished, as it does for a page fault.
    pub fn has_resume_flag(&self) -> bool {
        self.0.eflags & RESUME_FLAG != 0
    }

    /// Whether the registers alone allow that the thread has just had a page fault.
    pub fn may_follow_fault(&self) -> bool {
        self.has_resume_flag()
    }

    /// Whether it has, given that `may_follow_fault` holds and that the thread has had faults lately.
    ///
    /// An interrupt in the middle of a `rep movs` or `rep stos` sets the resume flag too. If such an instruction has
    /// faulted instead, one of its operands is at the start of a page.
    pub fn follows_fault(&self, task: Task, memory: &mut AddressSpace) -> bool {
        let code = memory.read_words(task, self.0.rip);
        !code.is_some_and(|[word]| starts_with_string_instruction(&word.to_le_bytes()))
            || self.0.rdi.is_multiple_of(PAGE_SIZE)
            || self.0.rsi.is_multiple_of(PAGE_SIZE)
    }

    pub fn with_result(mut self, result: i64) -> Self {
        self.0.rax = result as u64;
        self
    }

    /// Moves a thread to the `syscall` instruction at this address, to make this call next.
    pub fn with_syscall_at(mut self, address: u64, syscall: Sysno, arguments: [u64; 6]) -> Self {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9] = arguments;
        self.0.rax = syscall.id() as u64;
        self.0.orig_rax = NO_SYSCALL;
        self.0.rip = address;
        self
    }
}

#[test]
fn a_write_that_is_about_to_restart_has_not_written_one_byte() {
    // SAFETY: the structure holds only numbers.
    let zeroed: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    let syscall_at = |rip| {
        UserRegs(libc::user_regs_struct { cs: USER_CS, orig_rax: 1, rax: 1, rcx: 0x1002, rip, ..zeroed })
            .syscall()
    };
    assert_eq!([syscall_at(0x1002), syscall_at(0x1000)], [Some(Sysno::write), None]);
}
