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

use super::{Arch, Fingerprint, Instruction, Operation, PltSection, ReadOnlyData, Register};
use crate::derived_rules::machine::{Machine, Value};
use crate::unwind_tables::rule::{Cfa, Rule, Step};
use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

pub struct X86_64;

/// Whether the code starts with `movs`, `stos` or another of the instructions that a `rep` prefix can repeat.
pub fn starts_with_string_instruction(code: &[u8]) -> bool {
    iced_x86::Decoder::new(64, code, iced_x86::DecoderOptions::NONE).decode().is_string_instruction()
}

/// Whether the code seems to load this number into `eax`, and to reach a `syscall` instruction soon after.
pub fn makes_system_call(code: &[u8], number: i32) -> bool {
    const MOV_EAX: u8 = 0xb8;
    const MAX_INSTRUCTIONS: usize = 12;
    let load = [&[MOV_EAX][..], &number.to_le_bytes()].concat();
    memchr::memmem::find_iter(code, &load).any(|start| {
        let decoder = iced_x86::Decoder::new(64, &code[start..], iced_x86::DecoderOptions::NONE);
        decoder.into_iter().take(MAX_INSTRUCTIONS).any(|next| next.code() == iced_x86::Code::Syscall)
    })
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

    fn execute(&self, instruction: &Instruction, machine: &mut Machine) -> ControlFlow<()> {
        instruction.as_x86_64().map_or(ControlFlow::Break(()), |decoded| execute::execute(decoded, machine))
    }

    fn return_address(&self, machine: &Machine) -> Value {
        machine.load(machine.get(registers::STACK_POINTER))
    }

    fn callee_saved(&self) -> &'static [Register] {
        &registers::CALLEE_SAVED
    }

    fn stack_pointer(&self) -> Register {
        registers::STACK_POINTER
    }

    fn frame_pointer(&self) -> Register {
        registers::FRAME_POINTER
    }

    fn instruction_pointer(&self) -> Register {
        registers::INSTRUCTION_POINTER
    }

    fn cfa_at_entry(&self) -> Cfa {
        unwind::cfa_after_pushing(0)
    }

    fn signal_return_rule(&self) -> Rule {
        unwind::signal_return_rule()
    }

    fn frame_pointer_step(&self) -> Step {
        unwind::frame_pointer_step()
    }

    fn go_rule(&self, frame_size: i64) -> Rule {
        unwind::go_rule(frame_size)
    }

    fn is_frameless(&self, step: &Step, is_go: bool) -> bool {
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
}
