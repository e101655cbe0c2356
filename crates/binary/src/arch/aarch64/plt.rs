//! The layout of PLT stubs and linker veneers, and their unwind rules.
//!
//! The size of a stub depends on the linker, and on whether it has BTI or pointer authentication. Every kind ends in one
//! jump, which only padding may follow.

use super::instruction::instructions;
use super::registers::{INTRA_PROCEDURE_CALL, STACK_POINTER};
use super::unwind::rule_after_pushing;
use super::words::INSTRUCTION_SIZE;
use crate::arch::{Flow, Instruction, PltSection};
use crate::unwind_tables::rule::Rule;
use std::ops::Range;

const STEP: u64 = INSTRUCTION_SIZE as u64;
/// No stub is larger than the header of a PLT, which has this many bytes.
const MAX_STUB_SIZE: u64 = 32;
/// No veneer has more instructions than this.
const MAX_VENEER_LENGTH: usize = 5;

pub fn stub_at(plt: &PltSection, address: u64) -> Range<u64> {
    let Range { start, end } = plt.addresses;
    let aligned = address - (address - start) % STEP;
    let near =
        aligned.saturating_sub(MAX_STUB_SIZE).max(start)..aligned.saturating_add(MAX_STUB_SIZE).min(end);
    let (mut stub, mut has_jumped) = (near.clone(), false);
    for instruction in instructions(plt.code_in(near.clone()), near.start) {
        if instruction.is_padding() || instruction.flow() != Flow::Next {
            has_jumped = true;
        } else if std::mem::take(&mut has_jumped) {
            if instruction.address > address {
                return stub.start..instruction.address;
            }
            stub.start = instruction.address;
        }
    }
    stub
}

/// The header pushes two registers for the dynamic linker. The return address stays in the link register throughout.
pub fn rule_at(plt: &PltSection, address: u64) -> Rule {
    let executed = instructions(plt.code_in(stub_at(plt, address).start..address), 0);
    let accesses = executed.filter_map(|instruction| instruction.as_aarch64()?.operands().access());
    let moves =
        accesses.filter(|access| access.base == STACK_POINTER).filter_map(|access| access.base_increment());
    rule_after_pushing(-moves.sum::<i64>())
}

pub fn got_slot(code: &[u8], address: u64) -> Option<u64> {
    instructions(code, address).find(|instruction| instruction.flow() != Flow::Next)?.slot()
}

/// Whether `code` is the rest of a veneer, which a linker puts between a call and a function that is out of its reach. It
/// computes the function's address in IP0 and IP1, and jumps there.
pub fn is_in_veneer(code: &[u8]) -> bool {
    let uses_only_scratch = |instruction: &Instruction| {
        instruction.as_aarch64().is_some_and(|decoded| {
            let operands = decoded.operands();
            let mut named = operands.named().map(|register| register.general()).peekable();
            named.peek().is_some()
                && named.all(|each| each.is_some_and(|each| INTRA_PROCEDURE_CALL.contains(&each)))
        })
    };
    let mut code = instructions(code, 0).take(MAX_VENEER_LENGTH).take_while(uses_only_scratch);
    code.find(|instruction| instruction.flow() != Flow::Next)
        .is_some_and(|last| matches!(last.flow(), Flow::IndirectJump | Flow::Jump(_)))
}
