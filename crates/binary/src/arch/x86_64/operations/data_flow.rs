//! The bytes of registers and of the stack that an x86-64 instruction reads and writes.

use super::frame::Frame;
use crate::arch::x86_64::fingerprint::MIN_ADDRESS;
use crate::arch::x86_64::instruction::Decoded;
use crate::arch::{Location, MemoryAccess, Operation, OperationKind, VectorUse};
use iced_x86::{FlowControl, InstructionInfo, Mnemonic, OpAccess, OpKind, Register};

#[rustfmt::skip]
const ARGUMENTS: [Register; 14] = [
    Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9, Register::XMM0,
    Register::XMM1, Register::XMM2, Register::XMM3, Register::XMM4, Register::XMM5, Register::XMM6, Register::XMM7,
];
const RESULTS: [Register; 4] = [Register::RAX, Register::RDX, Register::XMM0, Register::XMM1];
const CALLEE_SAVED: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];
/// The flags from `OF` to `DF` are the lowest bits of `iced_x86::RflagsBits`.
const FLAGS: u8 = 7;
const SYSTEM_CALL_ARGUMENTS: [Register; 7] =
    [Register::RAX, Register::RDI, Register::RSI, Register::RDX, Register::R10, Register::R8, Register::R9];
/// The moves that copy a whole operand, and set the rest of a destination register to zero or leave it alone.
#[rustfmt::skip]
pub const MOVES: [Mnemonic; 14] = [
    Mnemonic::Mov, Mnemonic::Movzx, Mnemonic::Movaps, Mnemonic::Movapd, Mnemonic::Movups, Mnemonic::Movupd,
    Mnemonic::Movdqa, Mnemonic::Movdqu, Mnemonic::Vmovaps, Mnemonic::Vmovapd, Mnemonic::Vmovups, Mnemonic::Vmovupd,
    Mnemonic::Vmovdqa, Mnemonic::Vmovdqu,
];
pub const SCALAR_MOVES: [Mnemonic; 4] =
    [Mnemonic::Movss, Mnemonic::Movsd, Mnemonic::Vmovss, Mnemonic::Vmovsd];
/// The instructions that clear a register if it is both of their operands.
pub const XORS: [Mnemonic; 4] = [Mnemonic::Xor, Mnemonic::Xorps, Mnemonic::Xorpd, Mnemonic::Pxor];

pub fn add(operation: &mut Operation, decoded: &Decoded, info: &InstructionInfo, frame: Frame) {
    add_accesses(operation, decoded, info, frame);
    let destination = decoded.op0_register();
    if let Some((sources, destinations)) = copy(decoded, frame) {
        // Whatever else it writes becomes zero. For the flags of `xor` any constant would do.
        operation.clears = std::mem::replace(&mut operation.writes, destinations);
        operation.clears.retain(|location| !operation.writes.contains(location));
        (operation.kind, operation.reads) = (OperationKind::Copy, sources);
    } else if destination.is_gpr32() && matches!(info.op0_access(), OpAccess::Write | OpAccess::ReadWrite) {
        operation.clears = bytes_of(destination.full_register()).skip(destination.size()).collect();
    }
    let is_system_call = decoded.mnemonic() == Mnemonic::Syscall;
    if decoded.mnemonic() == Mnemonic::Call || is_system_call {
        operation.writes.extend(RESULTS.into_iter().flat_map(bytes_of));
    }
    let passed: &[Register] = match decoded.flow_control() {
        FlowControl::Return => &RESULTS,
        _ if is_system_call => &SYSTEM_CALL_ARGUMENTS,
        FlowControl::Next | FlowControl::Exception => &[],
        _ => &ARGUMENTS,
    };
    operation.passes = passed.iter().filter_map(|register| bytes_of(*register).next()).collect();
    let is_barrier = is_system_call
        || decoded.has_lock_prefix()
        || decoded.is_string_instruction()
        || decoded.mnemonic() == Mnemonic::Xchg && operation.memory.is_some()
        || matches!(decoded.mnemonic(), Mnemonic::Mfence | Mnemonic::Lfence | Mnemonic::Sfence | Mnemonic::Cpuid)
        // The x87 registers are a stack, so their names depend on the order of the instructions.
        || decoded.fpu_stack_increment_info().writes_top();
    if is_barrier {
        operation.kind = OperationKind::Barrier;
    }
}

fn add_accesses(operation: &mut Operation, decoded: &Decoded, info: &InstructionInfo, frame: Frame) {
    // The stack pointer and the frame pointer hold no values. They only say where the slots are.
    let bytes = |register: Register| bytes_of(register).filter(move |_| frame.offset_of(register).is_none());
    let is_scalar =
        operation.instruction.vector_use() == VectorUse::Scalar || SCALAR_MOVES.contains(&decoded.mnemonic());
    for used in info.used_registers() {
        let is_one_number = is_scalar && used.register().is_vector_register();
        let size = if is_one_number { decoded.memory_size().size() } else { usize::MAX };
        operation.reads.extend(bytes(used.register()).take(size).filter(|_| is_read(used.access())));
        operation.writes.extend(bytes(used.register()).filter(|_| is_write(used.access())));
    }
    for used in info.used_memory() {
        let (size, offset) = (used.memory_size().size(), used.displacement() as i64);
        let is_return_address = decoded.mnemonic() == Mnemonic::Ret
            || decoded.mnemonic() == Mnemonic::Call && is_write(used.access());
        match frame.offset_of(used.base()).filter(|_| used.index() == Register::None) {
            _ if is_return_address => {}
            Some(base) => {
                let slot = || stack_bytes(base.wrapping_add(offset), size);
                operation.reads.extend(slot().filter(|_| is_read(used.access())));
                operation.writes.extend(slot().filter(|_| is_write(used.access())));
            }
            None => {
                let registers = bytes(used.base()).chain(bytes(used.index())).collect();
                operation.memory =
                    Some(MemoryAccess { registers, offset, size, is_store: is_write(used.access()) });
            }
        }
    }
    let flags = |bits: u32| (0..FLAGS).filter(move |flag| bits >> flag & 1 == 1).map(Location::Flag);
    operation.reads.extend(flags(decoded.rflags_read()));
    operation.writes.extend(flags(decoded.rflags_modified()));
}

/// If the instruction only copies a register, a stack slot or a constant, returns the bytes that it copies from and to.
fn copy(decoded: &Decoded, frame: Frame) -> Option<(Vec<Location>, Vec<Location>)> {
    let (mnemonic, register) = (decoded.mnemonic(), decoded.op0_register());
    let operand = |number: u32| match decoded.op_kind(number) {
        OpKind::Register => {
            let register = decoded.op_register(number);
            let holds_value = frame.offset_of(register).is_none() && !register.is_segment_register();
            holds_value.then(|| Vec::from_iter(bytes_of(register)))
        }
        OpKind::Memory
            if decoded.memory_index() == Register::None && decoded.segment_prefix() == Register::None =>
        {
            Some(stack_bytes(frame.offset_of_operand(decoded)?, decoded.memory_size().size()).collect())
        }
        _ => {
            // A larger constant may be an address, and so differ between two links.
            let constant =
                decoded.try_immediate(number).ok().filter(|value| (*value as i64) < MIN_ADDRESS.into())?;
            Some(constant.to_le_bytes().map(Location::Constant).into())
        }
    };
    if decoded.op_count() != 2 || decoded.has_op_mask() {
        return None;
    }
    let mut destinations = operand(0)?;
    let accesses_memory = decoded.op_kinds().any(|kind| kind == OpKind::Memory);
    let mut sources = match frame.address_taken(decoded) {
        Some(offset) => (offset < 0).then(|| vec![Location::SlotAddress; destinations.len()])?,
        None if XORS.contains(&mnemonic) && !accesses_memory && register == decoded.op1_register() => {
            vec![Location::Constant(0); destinations.len()]
        }
        None if MOVES.contains(&mnemonic) || SCALAR_MOVES.contains(&mnemonic) && accesses_memory => {
            operand(1)?
        }
        None => return None,
    };
    sources.truncate(destinations.len());
    destinations.truncate(sources.len());
    Some((sources, destinations))
}

/// What an instruction may leave as it is counts as an input too.
fn is_read(access: OpAccess) -> bool {
    !matches!(access, OpAccess::Write | OpAccess::None | OpAccess::NoMemAccess)
}

fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn stack_bytes(offset: i64, size: usize) -> impl Iterator<Item = Location> {
    (0..size as i64).map(move |byte| Location::Stack(offset.wrapping_add(byte)))
}

fn bytes_of(register: Register) -> impl Iterator<Item = Location> {
    let full = register.full_register();
    let is_callee_saved = CALLEE_SAVED.contains(&full);
    let first = u8::from(matches!(register, Register::AH | Register::BH | Register::CH | Register::DH));
    (first..=u8::MAX).take(register.size()).map(move |byte| Location::Register {
        number: full as u8,
        byte,
        is_callee_saved,
    })
}
