//! Telling whether a thread was in the kernel when it was interrupted. It stops only on its way back to the program, and
//! its registers then show how it had entered the kernel.

use super::Thread;
use crate::sources::ptrace::address_space::AddressSpace;
use crate::sources::ptrace::user_regs::UserRegs;
use callsite_binary::arch::x86_64::starts_with_string_instruction;

impl Thread {
    /// Whether the thread has stopped at the end of a system call or a page fault.
    pub(super) fn was_in_kernel(&mut self, regs: &UserRegs, memory: &mut AddressSpace) -> bool {
        if regs.syscall().is_some() {
            return true;
        }
        if !regs.has_resume_flag() {
            return false;
        }
        // A page fault sets the resume flag. So does an EPT violation in a virtual machine, but the guest's kernel does not
        // count that as a fault.
        if self.files.stat().is_none_or(|stat| stat.faults == self.faults_at_previous_tick) {
            return false;
        }
        // An interrupt in the middle of a `rep movs` or `rep stos` sets the flag too. If such an instruction has faulted
        // instead, one of its operands is at the start of a page.
        let code = memory.read_words(self.task, regs.instruction_pointer());
        !code.is_some_and(|[word]| starts_with_string_instruction(&word.to_le_bytes()))
            || regs.has_string_operand_at_page_start()
    }
}
