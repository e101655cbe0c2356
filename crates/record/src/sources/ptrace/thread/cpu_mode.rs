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
        // A hypervisor's own page faults set the flag too, but the kernel does not count those.
        if self.files.stat().is_none_or(|stat| stat.faults == self.faults[0]) {
            return false;
        }
        // So does any interrupt of a repeated string instruction, as in `memcpy`. One that faults is at a new page.
        let code = memory.read_words(self.task, regs.instruction_pointer());
        !code.is_some_and(|[word]| starts_with_string_instruction(&word.to_le_bytes()))
            || regs.has_string_operand_at_page_start()
    }
}
