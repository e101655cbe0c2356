//! Choosing the unwind rule for an address of a binary, and recognising the frames that start a thread.

use super::Binary;
use crate::arch::FunctionBytes;
use crate::derived_rules::{derive_rule, rule_at_end_of_epilogue};
use crate::elf::plt;
use crate::unwind_tables::rule::{RegisterRule, Rule, Step};
use callsite_profile::address::ElfAddress;
use callsite_profile::{StackEnd, UnwindError};

/// Functions that are the outermost frame of a thread, and have no unwind rule that says so.
const THREAD_STARTS: [&str; 6] =
    ["_start", "_dl_start_user", "runtime.goexit", "runtime.mstart", "runtime.rt0_go", "runtime.clone"];
/// A chain of frame pointers ends at these functions, because the C library's start-up code keeps no frame pointer.
const NEAR_THREAD_STARTS: [&str; 4] = ["main", "start_thread", "__libc_start_main", "__libc_start_call_main"];
/// The code at an entry point that has no unwind table and no symbol is taken to have at most this many bytes.
const MAX_ENTRY_STUB_SIZE: u64 = 64;
/// A C library's `clone` makes its system call within this many bytes of loading its number.
const MAX_CLONE_SIZE: u64 = 64;
/// The longest signal trampoline has this many bytes.
const MAX_TRAMPOLINE_SIZE: u64 = 9;

impl Binary {
    /// The rule for unwinding a frame that is about to execute the instruction at `address`.
    pub fn rule_at(&self, ElfAddress(address): ElfAddress) -> Rule {
        let arch = self.elf.arch();
        let rule = self
            .go_function(address)
            .and_then(|function| function.rule_at(address))
            .or_else(|| self.unwind_tables().find_map(|table| table.rule_at(address)))
            .or_else(|| plt::rule_at(&self.elf, address));
        match rule {
            Some(_) if self.elf.is_go() && self.is_thread_start(address) => Rule::End(StackEnd::Complete),
            // Old kernels give arm64's trampoline a rule that restores only two registers.
            _ if arch.is_signal_trampoline(self.elf.bytes_from(address)) => arch.signal_return_rule(),
            Some(rule) => rule,
            None if self.is_entry_stub(address) || self.is_thread_start(address) => {
                Rule::End(StackEnd::Complete)
            }
            None => arch
                .veneer_rule(self.elf.bytes_from(address))
                .unwrap_or(Rule::End(StackEnd::Broken(UnwindError::NoUnwindTable))),
        }
    }

    /// For a thread that is about to execute the instruction at `address`, gives the address that stands for the frame and
    /// the rule for unwinding it. During `rt_sigreturn`, a thread's address lies just beyond the signal trampoline.
    pub fn frame_at(&self, address: ElfAddress) -> (ElfAddress, Rule) {
        let (arch, rule) = (self.elf.arch(), self.rule_at(address));
        let is_trampoline = |start: &u64| arch.is_signal_trampoline(self.elf.bytes_from(*start));
        let is_beyond_tables = rule == Rule::End(StackEnd::Broken(UnwindError::NoUnwindTable));
        let mut starts = address.0.saturating_sub(MAX_TRAMPOLINE_SIZE)..address.0;
        match is_beyond_tables.then(|| starts.rfind(is_trampoline)).flatten() {
            Some(start) => (ElfAddress(start), arch.signal_return_rule()),
            None => (address, self.corrected_in_epilogue(address.0, rule)),
        }
    }

    /// Replaces a rule that looks for the return address on the stack, if the epilogue has already loaded it from there.
    fn corrected_in_epilogue(&self, address: u64, rule: Rule) -> Rule {
        let arch = self.elf.arch();
        let is_on_stack = |step: &Step| {
            !step.signal
                && matches!(step.rule_for(arch.roles().instruction_pointer), Some(RegisterRule::Offset(_)))
        };
        let may_be_stale = matches!(&rule, Rule::Step(step) if is_on_stack(step));
        may_be_stale.then(|| rule_at_end_of_epilogue(arch, self, address)).flatten().unwrap_or(rule)
    }

    /// Whether the frame at `address`, whose rule is `step`, has not set up the frame pointer.
    pub fn is_frameless(&self, address: ElfAddress, step: &Step) -> bool {
        let arch = self.elf.arch();
        // Only an architecture with a link register looks at the code, and finding the function takes time.
        let function = arch.roles().link_register.and_then(|_| self.estimated_function(address));
        let bytes = function.map(|function| FunctionBytes {
            code: self.elf.bytes_in(&function),
            position: address.0.saturating_sub(function.start) as usize,
        });
        arch.is_frameless(step, bytes.unwrap_or_default(), self.elf.is_go())
    }

    /// The rule that the instructions give for a frame at `address`, which is the last byte of a call if `is_in_call`.
    pub fn derived_rule_at(&self, ElfAddress(address): ElfAddress, is_in_call: bool) -> Option<Rule> {
        derive_rule(self.elf.arch(), self, address, is_in_call)
    }

    /// Whether `address` is just after the `clone` system call. A thread that has no caller there has only just started.
    pub fn is_after_clone(&self, ElfAddress(address): ElfAddress) -> bool {
        self.elf
            .arch()
            .ends_after_clone(self.elf.bytes_in(&(address.saturating_sub(MAX_CLONE_SIZE)..address)))
    }

    /// Whether `address` is a call that the C library's start-up code could make to `main` or to a thread's function.
    pub fn could_start_thread(&self, ElfAddress(address): ElfAddress) -> bool {
        let end = address.saturating_add(1);
        self.elf.arch().direct_call_destination(self.elf.call_bytes_before(end), end).is_none()
            && self.elf.exports("__libc_start_main")
    }

    /// For the return address `address`, gives the address that stands for the frame and the rule for unwinding it.
    /// An address that nothing could return to ends the stack, because continuing would invent a caller.
    pub fn frame_returning_to(
        &self,
        ElfAddress(address): ElfAddress,
    ) -> Result<(ElfAddress, Rule), StackEnd> {
        // The call may be the last instruction of its line, its inlined instance or its function, so its last byte
        // is looked up and not the return address.
        let call = address.saturating_sub(1);
        let (arch, code) = (self.elf.arch(), self.elf.bytes_from(address));
        if arch.is_signal_trampoline(code) {
            Ok((ElfAddress(address), arch.signal_return_rule()))
        } else if arch.is_coroutine_start(code) && !self.elf.follows_call(ElfAddress(address)) {
            Ok((ElfAddress(address), Rule::End(StackEnd::Complete)))
        } else if self.elf.is_go() && self.is_thread_start(call) {
            Ok((ElfAddress(call), Rule::End(StackEnd::Complete)))
        } else {
            match self.rule_at(ElfAddress(call)) {
                rule if self.elf.follows_call(ElfAddress(address)) || rule.is_signal_frame() => {
                    Ok((ElfAddress(call), rule))
                }
                _ => Err(StackEnd::Broken(UnwindError::FalseReturnAddress)),
            }
        }
    }

    /// Whether a chain of frame pointers that has reached `address` is as complete as such a chain can be.
    pub fn is_near_thread_start(&self, ElfAddress(address): ElfAddress) -> bool {
        self.symbol_around(address).is_some_and(|(symbol, _)| NEAR_THREAD_STARTS.contains(&symbol.name()))
    }

    /// The dynamic linker's entry point has no unwind rule, and in a stripped file it has no name either.
    fn is_entry_stub(&self, address: u64) -> bool {
        let entry = self.elf.entry();
        let next_function = self.unwind_tables().filter_map(|table| table.next_start(entry)).min();
        let end = next_function.filter(|next| next - entry <= MAX_ENTRY_STUB_SIZE);
        self.elf.can_be_started() && end.is_some_and(|end| (entry..end).contains(&address))
    }

    pub(super) fn is_thread_start(&self, address: u64) -> bool {
        self.symbol_around(address)
            .is_some_and(|(symbol, _)| THREAD_STARTS.contains(&symbol.name().trim_end_matches(".abi0")))
    }
}
