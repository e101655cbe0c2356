//! The bytes of registers and of the stack that an arm64 instruction reads and writes.

use super::frame::Frame;
use crate::arch::aarch64::fingerprint::Linked;
use crate::arch::aarch64::instruction::Decoded;
use crate::arch::aarch64::operands::{NamedRegister, Operands, RegisterFile, VECTOR_SIZE};
use crate::arch::aarch64::registers::{CALLEE_SAVED, FRAME_POINTER, LINK_REGISTER, STACK_POINTER};
use crate::arch::{Flow, Location, MemoryAccess, Operation, OperationKind, Register, WORD};
use exarmo_aarch64::{Flags, Mnemonic, Offset};
use std::ops::Range;

/// The general and the vector registers that can hold an argument. `x8` is the address of a large result, or the number of
/// a system call.
const ARGUMENTS: [Range<Register>; 2] = [0..9, 0..8];
const RESULTS: [Range<Register>; 2] = [0..2, 0..4];
/// A function must preserve the lower halves of these vector registers.
const CALLEE_SAVED_VECTORS: Range<Register> = 8..16;

pub fn add(operation: &mut Operation, decoded: &Decoded, operands: &Operands, linked: Linked, frame: Frame) {
    add_accesses(operation, decoded, operands, linked, frame);
    if let Some(sources) = copied(operation, operands, frame).filter(|_| linked == Linked::Nothing) {
        let zeros = std::iter::repeat(Location::Constant(0));
        operation.reads = sources.into_iter().chain(zeros).take(operation.writes.len()).collect();
        operation.kind = OperationKind::Copy;
    }
    let is_system_call = operands.mnemonic == Mnemonic::Svc;
    if decoded.flow() == Flow::Call || is_system_call {
        operation.writes.extend(registers_in(RESULTS).chain([general(LINK_REGISTER)]).flat_map(bytes_of));
    }
    let passed = match decoded.flow() {
        _ if decoded.is_return() => RESULTS,
        Flow::Next if !is_system_call => Default::default(),
        _ => ARGUMENTS,
    };
    operation.passes = registers_in(passed).filter_map(|register| bytes_of(register).next()).collect();
    let name = operands.mnemonic.name();
    let orders_memory = ["lda", "ldx", "stl", "stx"].iter().any(|prefix| name.starts_with(prefix));
    let has_unknown_access = operands.memory().is_some() && operands.access().is_none();
    if is_system_call
        || orders_memory
        || has_unknown_access
        || operands.is_atomic()
        || matches!(
            operands.mnemonic,
            Mnemonic::Dmb | Mnemonic::Dsb | Mnemonic::Isb | Mnemonic::Msr | Mnemonic::Dc
        )
    {
        operation.kind = OperationKind::Barrier;
    }
}

fn add_accesses(
    operation: &mut Operation,
    decoded: &Decoded,
    operands: &Operands,
    linked: Linked,
    frame: Frame,
) {
    let access = operands.access();
    // The register that holds a page is written by `adrp`, which is left out.
    let page = match (linked, access) {
        (Linked::Nothing, _) => None,
        (_, Some(access)) => Some(access.base),
        (_, None) => operands.pointer(1),
    };
    // The stack pointer and the frame pointer hold no values. They only say where the slots are.
    let holds_value = |register: &NamedRegister| {
        register.general().is_none_or(|number| frame.offset_of(number).is_none() && Some(number) != page)
    };
    operation.reads.extend(operands.read().filter(holds_value).flat_map(bytes_of));
    for register in operands.written() {
        let is_frame = register.general() == Some(STACK_POINTER)
            || register.general() == Some(FRAME_POINTER) && frame.address_taken(operands).is_some();
        if !is_frame && register.file != RegisterFile::Zero {
            operation.writes.extend(bytes_of(register));
            operation.clears.extend(bytes_of(whole(register)).skip(register.size));
        }
    }
    if let Some(access) = access.filter(|_| linked != Linked::Address) {
        if let Some(offset) = frame.slot(&access) {
            let slot = || (0..access.size as i64).map(move |byte| Location::Stack(offset.wrapping_add(byte)));
            operation.reads.extend(slot().filter(|_| access.is_load));
            operation.writes.extend(slot().filter(|_| access.is_store));
        } else {
            let index = if let Offset::Reg { reg, .. } = access.operand.offset {
                Some(NamedRegister::of(reg))
            } else {
                None
            };
            let registers =
                [general(access.base)].into_iter().chain(index).filter(holds_value).flat_map(bytes_of);
            let offset = access.displacement().filter(|_| linked == Linked::Nothing).unwrap_or(0);
            operation.memory = Some(MemoryAccess {
                registers: registers.collect(),
                offset,
                size: access.size,
                is_store: access.is_store,
            });
        }
    }
    let flags = |Flags(bits): Flags| (0..4).filter(move |flag| bits >> flag & 1 == 1).map(Location::Flag);
    operation.reads.extend(flags(decoded.flags().reads));
    operation.writes.extend(flags(decoded.flags().writes));
}

/// If the instruction only copies registers, a stack slot or a constant, returns the bytes that it copies from. A load of
/// a pair does not count, because only the first register that a copy writes is followed to its uses.
fn copied(operation: &Operation, operands: &Operands, frame: Frame) -> Option<Vec<Location>> {
    use Mnemonic::*;
    let is_slot = operands.access().is_some_and(|access| frame.slot(&access).is_some());
    let is_register = operands.register(0).is_some() && !operands.uses_scalable_vectors();
    let sources = match (operands.mnemonic, operands.immediate(1)) {
        _ if !is_register || operation.writes.is_empty() => return None,
        _ if frame.address_taken(operands).is_some_and(|offset| offset < 0) => {
            vec![Location::SlotAddress; WORD as usize]
        }
        (Mov, Some(constant)) => constant.to_le_bytes().map(Location::Constant).into(),
        (Mov | Fmov, _) if operands.register(1).is_some() && frame.address_taken(operands).is_none() => {
            operation.reads.clone()
        }
        (Ldr | Ldur | Ldrb | Ldrh, _) if is_slot => operation.reads.clone(),
        (Str | Stur | Strb | Strh | Stp, _) if is_slot && operation.reads.len() >= operation.writes.len() => {
            operation.reads.clone()
        }
        _ => return None,
    };
    Some(sources)
}

fn general(number: Register) -> NamedRegister {
    NamedRegister { file: RegisterFile::General, number, size: WORD as usize }
}

fn whole(register: NamedRegister) -> NamedRegister {
    match register.file {
        RegisterFile::General => general(register.number),
        RegisterFile::Vector => NamedRegister { size: VECTOR_SIZE, ..register },
        _ => register,
    }
}

fn registers_in(
    [general_numbers, vector_numbers]: [Range<Register>; 2],
) -> impl Iterator<Item = NamedRegister> {
    let vector = |number| NamedRegister { file: RegisterFile::Vector, number, size: VECTOR_SIZE };
    general_numbers.map(general).chain(vector_numbers.map(vector))
}

fn bytes_of(NamedRegister { file, number, size }: NamedRegister) -> impl Iterator<Item = Location> {
    let is_callee_saved = match file {
        RegisterFile::General => CALLEE_SAVED.contains(&number),
        RegisterFile::Vector => CALLEE_SAVED_VECTORS.contains(&number),
        _ => false,
    };
    (0..size as u8).map(move |byte| match file {
        RegisterFile::Zero => Location::Constant(0),
        _ => Location::Register { number: file as u8 * 32 + number as u8, byte, is_callee_saved },
    })
}
