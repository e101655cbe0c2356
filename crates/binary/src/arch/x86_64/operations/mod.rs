//! Describing x86-64 instructions as operations on registers and stack slots.

mod data_flow;
mod frame;

pub(super) use data_flow::{MOVES, SCALAR_MOVES, XORS};

use super::fingerprint::{
    add_modifiers, is_wide_displacement, is_wide_immediate, loads_address, without_padding,
};
use super::instruction::Decoded;
use crate::arch::operation::describe_with_frames;
use crate::arch::{Operation, OperationKind};
use frame::Frame;
use iced_x86::{InstructionInfoFactory, Mnemonic, OpKind, Register};
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};

pub fn of(code: &[u8], address: u64) -> Vec<Operation> {
    let mut factory = InstructionInfoFactory::new();
    describe_with_frames(without_padding(code, address), |_, operation, frame: Frame| {
        let instruction = operation.instruction;
        let Some(decoded) = instruction.as_x86_64() else { return frame };
        add_opcode(operation, decoded, frame);
        data_flow::add(operation, decoded, factory.info(decoded), frame);
        frame.after(decoded)
    })
}

fn add_opcode(operation: &mut Operation, decoded: &Decoded, frame: Frame) {
    let (instruction, mnemonic) = (operation.instruction, decoded.mnemonic());
    let mut opcode = FxHasher::default();
    // The offsets of the function's own slots are left out, and those of the arguments in its caller's frame are not.
    let slot = |offset: i64| offset.max(-1);
    if decoded.is_jcc_short_or_near() {
        let mut negated = *decoded;
        negated.negate_condition_code();
        mnemonic.min(negated.mnemonic()).hash(&mut opcode);
        if negated.mnemonic() < mnemonic {
            operation.kind = OperationKind::NegatedBranch;
        }
    } else if instruction.destination().is_some() || instruction.slot().is_some() && mnemonic != Mnemonic::Mov
    {
        mnemonic.hash(&mut opcode);
    } else if loads_address(&instruction) {
        Mnemonic::Lea.hash(&mut opcode);
    } else if let Some(offset) = frame.address_taken(decoded) {
        (Mnemonic::Lea, slot(offset)).hash(&mut opcode);
    } else if matches!(mnemonic, Mnemonic::Add | Mnemonic::Sub)
        && decoded.op0_register() == Register::RSP
        && decoded.try_immediate(1).is_ok()
    {
        // The size of the frame follows from its slots.
        Register::RSP.hash(&mut opcode);
    } else {
        // `Code` is not used, because some instructions have a shorter encoding for `rax`.
        (mnemonic, decoded.has_op_mask()).hash(&mut opcode);
        add_modifiers(decoded, &mut opcode);
        for operand in 0..decoded.op_count() {
            match (decoded.op_kind(operand), decoded.try_immediate(operand)) {
                (_, Ok(constant)) if is_wide_immediate(decoded, operand) => {
                    operation.wide_constants.push(constant as i64)
                }
                (_, Ok(constant)) => constant.hash(&mut opcode),
                (OpKind::Register, _) => {
                    let register = decoded.op_register(operand);
                    // Compilers allocate only these kinds of register.
                    let is_allocated = register.is_gpr() || register.is_vector_register() || register.is_k();
                    let name = if is_allocated { register.base() } else { register };
                    (OpKind::Register, name).hash(&mut opcode);
                }
                (OpKind::Memory, _) => {
                    let (base, index) = (decoded.memory_base(), decoded.memory_index());
                    (OpKind::Memory, base.base(), index.base(), decoded.memory_index_scale())
                        .hash(&mut opcode);
                    (decoded.segment_prefix(), decoded.memory_size()).hash(&mut opcode);
                    match frame.offset_of_operand(decoded) {
                        Some(offset) => (Register::RSP, slot(offset)).hash(&mut opcode),
                        None if base == Register::RIP => base.hash(&mut opcode),
                        None if is_wide_displacement(decoded) => {
                            operation.wide_constants.push(decoded.memory_displacement64() as i64)
                        }
                        None => decoded.memory_displacement64().hash(&mut opcode),
                    }
                }
                (kind, _) => kind.hash(&mut opcode),
            }
        }
    }
    operation.opcode = opcode.finish();
}
