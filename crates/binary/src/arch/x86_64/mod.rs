//! x86-64 with the System V ABI. The instructions are decoded by `iced-x86`.

mod execute;
mod fingerprint;
pub(super) mod instruction;
mod jump_tables;
mod operations;
mod plt;
pub(super) mod pointers;
pub mod registers;
pub mod unwind;

use super::{
    Arch, Fingerprint, FunctionBytes, Instruction, Operation, PltSection, ReadOnlyData, Registers, Roles,
};
use crate::derived_rules::machine::{Machine, Value};
use crate::unwind_tables::rule::{Cfa, Rule, Step};
use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

pub struct X86_64;

/// Whether the code starts with `movs`, `stos` or another of the instructions that a `rep` prefix can repeat.
pub fn starts_with_string_instruction(code: &[u8]) -> bool {
    iced_x86::Decoder::new(64, code, iced_x86::DecoderOptions::NONE).decode().is_string_instruction()
}

impl Arch for X86_64 {
    fn page_sizes(&self) -> &'static [u64] {
        &[4096]
    }

    fn min_instruction_size(&self) -> u8 {
        1
    }

    /// Prefixes are not counted, because a call is still a call without them.
    fn max_call_size(&self) -> usize {
        7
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
        unwind::ends_in_call(code)
    }

    fn direct_call_destination(&self, code: &[u8], end: u64) -> Option<u64> {
        unwind::direct_call_destination(code, end)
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

    fn is_at_system_call(&self, now: &Registers, _: &[u8]) -> bool {
        now.get(registers::SYSCALL_RETURN_ADDRESS)
            .is_some_and(|address| Some(address) == now.instruction_pointer())
    }

    fn system_call_name(&self, number: u32) -> Option<&'static str> {
        syscalls::x86_64::Sysno::new(number as usize).map(|call| call.name())
    }

    fn execute(&self, instruction: &Instruction, machine: &mut Machine) -> ControlFlow<()> {
        instruction.as_x86_64().map_or(ControlFlow::Break(()), |decoded| execute::execute(decoded, machine))
    }

    fn return_address(&self, machine: &Machine) -> Value {
        machine.load(machine.get(registers::STACK_POINTER))
    }

    fn roles(&self) -> &'static Roles {
        &registers::ROLES
    }

    fn perf_register_mask(&self) -> u64 {
        registers::PERF_REGISTER_MASK
    }

    fn dwarf_vendor(&self) -> gimli::Vendor {
        gimli::Vendor::Default
    }

    fn cfa_at_entry(&self) -> Cfa {
        unwind::cfa_after_pushing(0)
    }

    fn signal_return_rule(&self) -> Rule {
        unwind::signal_return_rule()
    }

    fn go_rule(&self, frame_size: i64, is_injected: bool) -> Rule {
        unwind::go_rule(frame_size, is_injected)
    }

    fn go_rule_above_c(&self, _: &[u8], _: i64) -> Option<Rule> {
        None
    }

    fn is_frameless(&self, step: &Step, _: FunctionBytes, is_go: bool) -> bool {
        unwind::is_frameless(step, is_go)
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

    /// A call reaches 2 GB, so linkers make no veneers.
    fn veneer_rule(&self, _: &[u8]) -> Option<Rule> {
        None
    }
}
