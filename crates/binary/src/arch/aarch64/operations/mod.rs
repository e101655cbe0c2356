//! Describing arm64 instructions as operations on registers and stack slots.

mod data_flow;
mod frame;

use super::fingerprint::{Linked, significant};
use super::operands::{NamedRegister, Operands, RegisterFile};
use super::registers::{FRAME_POINTER, STACK_POINTER};
use crate::arch::operation::describe_with_frames;
use crate::arch::{Flow, Operation, OperationKind};
use exarmo_aarch64::{Mnemonic, Offset, Operand, Reg};
use frame::Frame;
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};

pub fn of(code: &[u8], address: u64) -> Vec<Operation> {
    let (instructions, linked): (Vec<_>, Vec<_>) = significant(code, address).into_iter().unzip();
    describe_with_frames(instructions, |index, operation, frame: Frame| {
        let instruction = operation.instruction;
        let Some(decoded) = instruction.as_aarch64() else { return frame };
        let operands = decoded.operands();
        add_opcode(operation, &operands, linked[index], frame);
        data_flow::add(operation, decoded, &operands, linked[index], frame);
        frame.after(&operands)
    })
}

fn add_opcode(operation: &mut Operation, operands: &Operands, linked: Linked, frame: Frame) {
    let mut opcode = FxHasher::default();
    // The offsets of the function's own slots are left out, and those of the arguments in its caller's frame are not.
    let slot = |offset: i64| offset.max(-1);
    let (mnemonic, mut is_negated) = match operands.mnemonic {
        Mnemonic::Cbnz => (Mnemonic::Cbz, true),
        Mnemonic::Tbnz => (Mnemonic::Tbz, true),
        // These differ from the usual forms only in the offsets that they can encode.
        Mnemonic::Ldur => (Mnemonic::Ldr, false),
        Mnemonic::Stur => (Mnemonic::Str, false),
        mnemonic => (mnemonic, false),
    };
    if linked == Linked::Address {
        Mnemonic::Adr.hash(&mut opcode);
    } else if let Some(offset) = frame.address_taken(operands) {
        // The size of the frame follows from its slots.
        let sets_frame = operands.pointer(0).is_some_and(|to| [STACK_POINTER, FRAME_POINTER].contains(&to));
        (STACK_POINTER, (!sets_frame).then(|| slot(offset))).hash(&mut opcode);
    } else {
        mnemonic.hash(&mut opcode);
        let is_branch = matches!(operation.instruction.flow(), Flow::Branch(_));
        let accessed_slot = operands.access().and_then(|access| frame.slot(&access)).map(slot);
        for operand in &operands.list {
            match operand {
                // The lowest bit of a condition negates it.
                Operand::Cond(condition) if is_branch => {
                    (*condition as u8 >> 1).hash(&mut opcode);
                    is_negated = *condition as u8 & 1 == 1;
                }
                Operand::Mem(_) if accessed_slot.is_some() => {
                    (STACK_POINTER, accessed_slot).hash(&mut opcode)
                }
                operand => add_operand(operand, linked, &mut opcode),
            }
        }
    }
    operation.opcode = opcode.finish();
    if is_negated {
        operation.kind = OperationKind::NegatedBranch;
    }
}

/// Hashes an operand without the numbers of its registers, and without what a linker has written.
fn add_operand(operand: &Operand, linked: Linked, opcode: &mut FxHasher) {
    let kind_of = |register: Reg| {
        let NamedRegister { file, size, .. } = NamedRegister::of(register);
        (if file == RegisterFile::Zero { RegisterFile::General } else { file }, size)
    };
    let constant = |value: i64| (linked == Linked::Nothing).then_some(value);
    std::mem::discriminant(operand).hash(opcode);
    match *operand {
        Operand::Reg(each) => {
            (kind_of(each.reg), each.arrangement, each.index, each.predication, each.modifier).hash(opcode)
        }
        Operand::List(list) => (list.len, list.arrangement, list.index).hash(opcode),
        Operand::Imm { value, modifier } => (constant(value), modifier).hash(opcode),
        Operand::FpImm { value, .. } => value.to_bits().hash(opcode),
        Operand::Mem(memory) => {
            memory.writeback.hash(opcode);
            match memory.offset {
                Offset::None => {}
                Offset::Imm { value, mul_vl } => (constant(value), mul_vl).hash(opcode),
                Offset::Reg { reg, modifier } | Offset::Vector { reg, modifier, .. } => {
                    (kind_of(reg), modifier).hash(opcode)
                }
            }
        }
        Operand::Label { .. } => {}
        other => format!("{other:?}").hash(opcode),
    }
}
