//! The registers of a stopped x86-64 thread, and what they say about the system call that it is in.

use callsite_binary::arch::Registers;
use callsite_binary::arch::x86_64::registers::RESUME_FLAG;
use syscalls::Sysno;

/// The code segment selector of 64-bit programs, which the kernel calls `__USER_CS`.
const USER_CS: u64 = 0x33;
/// The length of the `syscall` instruction, in bytes.
const SYSCALL_LENGTH: u64 = 2;
/// This value of `orig_rax` tells the kernel that the thread is not in a system call, so there is none to restart.
const NO_SYSCALL: u64 = u64::MAX;
const PAGE_SIZE: u64 = 4096;

#[derive(Clone, Copy)]
pub struct UserRegs(pub libc::user_regs_struct);

impl UserRegs {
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
        let mut registers = Registers::default();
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

    /// Whether the thread is leaving a system call that the kernel is going to restart.
    pub fn is_restarting(&self) -> bool {
        self.syscall().is_some() && super::restart::RESTART_RESULTS.contains(&self.result())
    }

    pub fn is_64_bit(&self) -> bool {
        self.0.cs == USER_CS
    }

    /// Whether the thread has just been created by `clone`, so that its stack has no frame yet.
    pub fn is_new_thread(&self) -> bool {
        self.syscall().is_some_and(is_clone) && self.result() == 0
    }

    /// The CPU sets the resume flag when it leaves an instruction unfinished, as it does for a page fault.
    pub fn has_resume_flag(&self) -> bool {
        self.0.eflags & RESUME_FLAG != 0
    }

    /// Whether the source or the destination of a string instruction is the first byte of a page.
    pub fn has_string_operand_at_page_start(&self) -> bool {
        self.0.rdi.is_multiple_of(PAGE_SIZE) || self.0.rsi.is_multiple_of(PAGE_SIZE)
    }

    /// Whether both are at the same instruction in the same frame.
    pub fn is_same_call(&self, other: &Self) -> bool {
        (self.0.rip, self.0.rsp) == (other.0.rip, other.0.rsp)
    }

    pub fn with_result(mut self, result: i64) -> Self {
        self.0.rax = result as u64;
        self
    }

    /// Moves a thread that is leaving a system call back to the `syscall` instruction, to make this call next.
    pub fn with_syscall(self, syscall: Sysno, arguments: [u64; 6]) -> Self {
        self.with_syscall_at(self.0.rip - SYSCALL_LENGTH, syscall, arguments)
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

fn is_clone(syscall: Sysno) -> bool {
    matches!(syscall, Sysno::clone | Sysno::clone3)
}

/// The address at which to look up the frame that made a system call. As for any call, that is the last byte of the
/// instruction. For `clone` it is the byte before the instruction, because glibc's unwind table ends there.
pub fn syscall_lookup_address(syscall: Sysno, return_address: u64) -> u64 {
    return_address.wrapping_sub(if is_clone(syscall) { SYSCALL_LENGTH + 1 } else { 1 })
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
