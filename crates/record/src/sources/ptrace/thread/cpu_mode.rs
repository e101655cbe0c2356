//! Telling whether a thread was in the kernel when it was interrupted. It stops only on its way back to the program, and
//! its registers then show how it had entered the kernel.

use super::Thread;
use crate::sources::ptrace::address_space::AddressSpace;
use crate::sources::ptrace::user_regs::UserRegs;

impl Thread {
    /// Whether the thread has stopped at the end of a system call or a page fault.
    pub(super) fn was_in_kernel(&mut self, regs: &UserRegs, memory: &mut AddressSpace) -> bool {
        if regs.syscall().is_some() {
            return true;
        }
        // An EPT violation in a virtual machine looks like a page fault, but the guest's kernel does not count it as one.
        regs.may_follow_fault()
            && self.files.stat().is_some_and(|stat| stat.faults != self.faults_at_previous_tick)
            && regs.follows_fault(self.task, memory)
    }
}
