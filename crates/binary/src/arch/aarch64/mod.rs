//! arm64, which ELF and DWARF call AArch64, with the AAPCS64 calling convention. The instructions are decoded by `exarmo`.

mod addresses;
mod execute;
mod fingerprint;
pub(super) mod instruction;
mod jump_tables;
pub mod operands;
mod operations;
mod plt;
pub(super) mod pointers;
pub mod registers;
#[cfg(test)]
mod tests;
pub mod unwind;
pub mod words;

use super::{
    Arch, Fingerprint, FunctionBytes, Instruction, Operation, PltSection, ReadOnlyData, Registers, Roles,
};
use crate::derived_rules::machine::{Machine, Value};
use crate::unwind_tables::rule::{Cfa, Rule, Step};
use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

pub struct Aarch64;

impl Arch for Aarch64 {
    fn page_sizes(&self) -> &'static [u64] {
        &[4 << 10, 16 << 10, 64 << 10]
    }

    fn min_instruction_size(&self) -> u8 {
        words::INSTRUCTION_SIZE as u8
    }

    fn max_call_size(&self) -> usize {
        words::INSTRUCTION_SIZE
    }

    fn instructions<'a>(&self, code: &'a [u8], address: u64) -> Box<dyn Iterator<Item = Instruction> + 'a> {
        Box::new(instruction::instructions(code, address))
    }

    fn jump_tables(
        &self,
        code: &[Instruction],
        entry: u64,
        data: &dyn ReadOnlyData,
    ) -> BTreeMap<u64, Vec<u64>> {
        jump_tables::find(code, entry, data)
    }

    fn fingerprint(&self, code: &[u8], address: u64) -> Fingerprint {
        fingerprint::of(code, address)
    }

    fn operations(&self, code: &[u8], address: u64) -> Vec<Operation> {
        operations::of(code, address)
    }

    fn ends_in_call(&self, code: &[u8]) -> bool {
        unwind::call_at_end(code, 0).is_some()
    }

    fn direct_call_destination(&self, code: &[u8], end: u64) -> Option<u64> {
        unwind::call_at_end(code, end)?.destination()
    }

    fn is_signal_trampoline(&self, code: &[u8]) -> bool {
        unwind::is_signal_trampoline(code)
    }

    fn is_coroutine_start(&self, code: &[u8]) -> bool {
        unwind::is_coroutine_start(code)
    }

    fn sets_frame_pointer(&self, code: &[u8]) -> bool {
        unwind::sets_frame_pointer(code)
    }

    fn ends_after_clone(&self, code: &[u8]) -> bool {
        unwind::ends_after_clone(code)
    }

    fn makes_system_call(&self, code: &[u8], number: u32) -> bool {
        unwind::makes_system_call(code, number)
    }

    fn is_at_system_call(&self, _: &Registers, code_before: &[u8]) -> bool {
        words::last_word(code_before) == Some(words::SYSTEM_CALL)
    }

    fn system_call_name(&self, number: u32) -> Option<&'static str> {
        syscalls::aarch64::Sysno::new(number as usize).map(|call| call.name())
    }

    fn execute(&self, instruction: &Instruction, machine: &mut Machine) -> ControlFlow<()> {
        instruction.as_aarch64().map_or(ControlFlow::Break(()), |decoded| execute::execute(decoded, machine))
    }

    fn return_address(&self, machine: &Machine) -> Value {
        machine.get(registers::LINK_REGISTER)
    }

    fn roles(&self) -> &'static Roles {
        &registers::ROLES
    }

    fn perf_register_mask(&self) -> u64 {
        registers::PERF_REGISTER_MASK
    }

    fn dwarf_vendor(&self) -> gimli::Vendor {
        gimli::Vendor::AArch64
    }

    fn cfa_at_entry(&self) -> Cfa {
        Cfa::Offset(registers::STACK_POINTER, 0)
    }

    fn signal_return_rule(&self) -> Rule {
        unwind::signal_return_rule()
    }

    fn go_rule(&self, frame_size: i64, is_injected: bool) -> Rule {
        unwind::go_rule(frame_size, is_injected)
    }

    fn go_rule_above_c(&self, code: &[u8], frame_size: i64) -> Option<Rule> {
        unwind::go_rule_above_c(code, frame_size)
    }

    fn is_frameless(&self, step: &Step, function: FunctionBytes, _: bool) -> bool {
        unwind::is_frameless(step, function)
    }

    fn plt_stub_at(&self, plt: &PltSection, address: u64) -> Range<u64> {
        plt::stub_at(plt, address)
    }

    fn plt_rule(&self, plt: &PltSection, address: u64) -> Rule {
        plt::rule_at(plt, address)
    }

    fn plt_got_slot(&self, code: &[u8], address: u64) -> Option<u64> {
        plt::got_slot(code, address)
    }

    fn veneer_rule(&self, code: &[u8]) -> Option<Rule> {
        plt::is_in_veneer(code).then(|| unwind::rule_after_pushing(0))
    }
}
