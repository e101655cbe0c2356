//! Computing the fingerprint of arm64 code, which leaves out everything that a linker may change.
//!
//! A linker may turn `adrp` with a load from the GOT into `adrp` with `add`, and that into `nop` with `adr`. So `adrp` is
//! left out like padding, and the second instruction of each pair counts as the same operation.

use super::addresses::{Contents, State, follow};
use super::instruction::instructions;
use super::operands::Operands;
use super::registers::{FRAME_POINTER, STACK_POINTER};
use crate::arch::{Fingerprint, Flow, Instruction};
use exarmo_aarch64::{Mnemonic, Offset};
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};

/// The bits of a load, a store or an `add` that hold its unsigned offset.
const OFFSET_BITS: u32 = 0xfff << 10;
/// The bits of a conditional branch, or of a load from a label, that hold the distance.
const DISTANCE_BITS: u32 = 0x7ffff << 5;
/// The same for `tbz` and `tbnz`.
const SHORT_DISTANCE_BITS: u32 = 0x3fff << 5;
/// The bits of `movk` that hold its constant.
const CONSTANT_BITS: u32 = 0xffff << 5;
/// The bits that say which 16 bits of the register a `movk` replaces.
const POSITION_BITS: u32 = 0b11 << 21;

/// What a linker has written into an instruction, apart from the target of a branch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Linked {
    Nothing,
    /// It puts an address in a register, in one of the forms that a linker can choose between.
    Address,
    /// Its constant is a part of an address, or of the offset of a thread-local variable.
    Constant,
}

/// A function's instructions without padding and `adrp`, each with what a linker has written into it.
pub(super) fn significant(code: &[u8], address: u64) -> Vec<(Instruction, Linked)> {
    let all = Vec::from_iter(instructions(code, address));
    let has = |wanted| all.iter().filter_map(Instruction::as_aarch64).any(|each| each.mnemonic() == wanted);
    let may_have_thread_locals = has(Mnemonic::Mrs);
    let mut linked = vec![Linked::Nothing; all.len()];
    follow(&all, address, |index, operands, state| {
        let word = all[index].as_aarch64().map_or(0, |decoded| decoded.word);
        // A compiler starts a constant with its lowest bits. A linker ends the offset of a thread-local variable with them.
        let ends_offset =
            may_have_thread_locals && operands.mnemonic == Mnemonic::Movk && word & POSITION_BITS == 0;
        linked[index] = if ends_offset { Linked::Constant } else { classify(operands, state) };
        Vec::new()
    });
    let is_left_out = |instruction: &Instruction| {
        instruction
            .as_aarch64()
            .is_some_and(|each| matches!(each.mnemonic(), Mnemonic::Nop | Mnemonic::Adrp | Mnemonic::Udf))
    };
    all.into_iter().zip(linked).filter(|(instruction, _)| !is_left_out(instruction)).collect()
}

fn classify(operands: &Operands, state: &State) -> Linked {
    let base = match operands.access() {
        Some(access) if matches!(access.operand.offset, Offset::Imm { .. }) => Some(access.base),
        _ => operands
            .pointer(1)
            .filter(|_| operands.mnemonic == Mnemonic::Add && operands.immediate(2).is_some()),
    };
    let sets_pointer =
        matches!(operands.mnemonic, Mnemonic::Add | Mnemonic::Ldr) && operands.pointer(0).is_some();
    match base.and_then(|base| state.get(base)) {
        _ if operands.mnemonic == Mnemonic::Adr => Linked::Address,
        Some(Contents::Page(_)) if sets_pointer => Linked::Address,
        Some(Contents::Page(_) | Contents::ThreadLocal) => Linked::Constant,
        _ => Linked::Nothing,
    }
}

/// Whether register allocation or the layout of the blocks can add, remove or replace such an instruction.
fn is_incidental(instruction: &Instruction, operands: &Operands) -> bool {
    use Mnemonic::*;
    let is_frame = |position| {
        operands.pointer(position).is_some_and(|each| [STACK_POINTER, FRAME_POINTER].contains(&each))
    };
    matches!(operands.mnemonic, Mov | Fmov | Ldr | Ldur | Ldp | Str | Stur | Stp)
        || matches!(instruction.flow(), Flow::Jump(_) | Flow::Branch(_))
        || is_frame(0)
        || is_frame(1)
}

pub fn of(code: &[u8], address: u64) -> Fingerprint {
    let instructions = significant(code, address);
    let function = address..address.saturating_add(code.len() as u64);
    let (mut fingerprint, mut digest) = (Fingerprint::default(), FxHasher::default());
    for (instruction, linked) in &instructions {
        // Invalid words are data, which may be an address.
        let Some(decoded) = instruction.as_aarch64() else { continue };
        let operands = decoded.operands();
        let mnemonic = if *linked == Linked::Address { Mnemonic::Adr } else { operands.mnemonic };
        let kept_bits = match (linked, mnemonic, instruction.flow()) {
            (Linked::Address, ..) => 0x1f,
            (Linked::Constant, Mnemonic::Movk, _) => !CONSTANT_BITS,
            (Linked::Constant, ..) => !OFFSET_BITS,
            (_, Mnemonic::Tbz | Mnemonic::Tbnz, _) => !SHORT_DISTANCE_BITS,
            (_, Mnemonic::B | Mnemonic::Bl, Flow::Jump(_) | Flow::Call) => 0,
            _ if operands.label(0).is_some() => !DISTANCE_BITS,
            _ => u32::MAX,
        };
        let local_target = instruction.destination().filter(|to| function.contains(to));
        let target_index =
            local_target.map(|to| instructions.partition_point(|(other, _)| other.address < to));
        (mnemonic, decoded.word & kept_bits, target_index).hash(&mut digest);

        let mut operation = FxHasher::default();
        mnemonic.hash(&mut operation);
        if *linked != Linked::Address {
            operands.list.iter().for_each(|operand| std::mem::discriminant(operand).hash(&mut operation));
        }
        fingerprint.operations.push(operation.finish() as u32);
        if *linked != Linked::Address && !is_incidental(instruction, &operands) {
            fingerprint.mnemonics = fingerprint.mnemonics.wrapping_add((mnemonic as u64 + 1).pow(4));
        }
    }
    Fingerprint { digest: digest.finish(), ..fingerprint }
}
