//! The registers of a stopped thread, and the system call that it is in.

use callsite_binary::arch::Registers;
use syscalls::Sysno;

/// The code segment of 64-bit programs.
const LONG_MODE: u64 = 0x33;
const SYSCALL_LENGTH: u64 = 2;
const NO_CALL: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub struct Context(pub libc::user_regs_struct);

impl Context {
    pub fn address(&self) -> u64 {
        self.0.rip
    }

    /// None of a 32-bit program.
    pub fn registers(&self) -> Option<Registers> {
        let libc::user_regs_struct {
            rax,
            rdx,
            rcx,
            rbx,
            rsi,
            rdi,
            rbp,
            rsp,
            r8,
            r9,
            r10,
            r11,
            r12,
            r13,
            r14,
            r15,
            rip,
            cs,
            ..
        } = self.0;
        let mut registers = Registers::default();
        let values = [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip];
        (0..).zip(values).for_each(|(register, value)| registers.set(register, Some(value)));
        (cs == LONG_MODE).then_some(registers)
    }

    /// The one that it is entering or leaving. Once the kernel has put it back before a call that is to start again,
    /// it has the call's number where a result would be, and only `rcx` still has the address after the call.
    pub fn call(&self) -> Option<Sysno> {
        let is_put_back = self.0.rcx == self.0.rip.wrapping_add(SYSCALL_LENGTH);
        Sysno::new(self.0.orig_rax as usize).filter(|_| self.0.cs == LONG_MODE && !is_put_back)
    }

    pub fn arguments(&self) -> [u64; 6] {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9]
    }

    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    /// Whether it has just been made, and stands on a stack with no frame.
    pub fn is_new_thread(&self) -> bool {
        self.call().is_some_and(is_clone) && self.result() == 0
    }

    pub fn is_same_call(&self, other: &Self) -> bool {
        (self.0.rip, self.0.rsp) == (other.0.rip, other.0.rsp)
    }

    pub fn with_result(mut self, result: i64) -> Self {
        self.0.rax = result as u64;
        self
    }

    /// From the end of one call back to its instruction, to make another.
    pub fn calling(mut self, call: Sysno, arguments: [u64; 6]) -> Self {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9] = arguments;
        (self.0.rax, self.0.orig_rax, self.0.rip) = (call.id() as u64, NO_CALL, self.0.rip - SYSCALL_LENGTH);
        self
    }
}

fn is_clone(call: Sysno) -> bool {
    matches!(call, Sysno::clone | Sysno::clone3)
}

/// Where the frame of a system call stands: as with any call, at the last byte of the instruction. glibc's
/// unwind table for `clone` ends before that instruction.
pub fn address_of_call(call: Sysno, next: u64) -> u64 {
    next.wrapping_sub(1 + if is_clone(call) { SYSCALL_LENGTH } else { 0 })
}

#[test]
fn a_write_that_is_about_to_start_again_has_not_written_one_byte() {
    // SAFETY: the structure holds only numbers.
    let blank: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    let call = |rip| {
        Context(libc::user_regs_struct { cs: LONG_MODE, orig_rax: 1, rax: 1, rcx: 0x1002, rip, ..blank })
            .call()
    };
    assert_eq!([call(0x1002), call(0x1000)], [Some(Sysno::write), None]);
}
