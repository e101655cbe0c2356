//! Computing the fingerprint of x86-64 code, which leaves out everything that a linker may change.

use super::instruction::{Decoded, instructions};
use super::operations::{MOVES, SCALAR_MOVES, XORS};
use crate::arch::{Fingerprint, Instruction};
use iced_x86::{Code, Mnemonic, OpKind, Register};
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};

/// Linux maps nothing below this address by default (`vm.mmap_min_addr`).
pub(super) const MIN_ADDRESS: i32 = 0x10000;
/// A displacement of fewer bytes than this has no room for a relocation.
const RELOCATION_SIZE: u32 = 4;

/// GNU ld relaxes a load from the GOT to this long form of `mov`, which a compiler uses only for negative numbers.
fn is_relaxed_got_load(decoded: &Decoded) -> bool {
    matches!(decoded.code(), Code::Mov_rm64_imm32 | Code::Mov_rm32_imm32)
        && decoded.op0_kind() == OpKind::Register
        && decoded.immediate(1) as i32 >= MIN_ADDRESS
}

/// Such padding depends on the function's alignment, and a linker leaves some where it shortens a jump.
fn is_alignment_padding(instruction: &Instruction) -> bool {
    instruction
        .as_x86_64()
        .is_some_and(|decoded| matches!(decoded.mnemonic(), Mnemonic::Nop | Mnemonic::Int3))
}

/// Whether register allocation or the layout of the blocks can add, remove or replace such an instruction.
fn is_incidental(decoded: &Decoded) -> bool {
    let mnemonic = decoded.mnemonic();
    [&MOVES[..], &SCALAR_MOVES, &XORS, &[Mnemonic::Lea, Mnemonic::Jmp]]
        .iter()
        .any(|list| list.contains(&mnemonic))
        || decoded.is_jcc_short_or_near()
        || decoded.op0_register() == Register::RSP
}

pub(super) fn without_padding(code: &[u8], address: u64) -> Vec<Instruction> {
    instructions(code, address).filter(|each| !is_alignment_padding(each)).collect()
}

/// Whether it puts an address in a register, in one of the forms that a linker can choose between.
pub(super) fn loads_address(instruction: &Instruction) -> bool {
    instruction.as_x86_64().is_some_and(|decoded| {
        instruction.slot().is_some()
            || decoded.mnemonic() == Mnemonic::Lea && decoded.is_ip_rel_memory_operand()
            || is_relaxed_got_load(decoded)
    })
}

/// Whether a linker may have written this operand. A factor is never an address.
pub(super) fn is_wide_immediate(decoded: &Decoded, operand: u32) -> bool {
    matches!(decoded.op_kind(operand), OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64)
        && decoded.mnemonic() != Mnemonic::Imul
}

pub(super) fn is_wide_displacement(decoded: &Decoded) -> bool {
    decoded.memory_displ_size() >= RELOCATION_SIZE && decoded.memory_base() != Register::RSP
}

/// Hashes the prefixes, and the bits of AVX-512 that change what an instruction does.
pub(super) fn add_modifiers(decoded: &Decoded, digest: &mut FxHasher) {
    (decoded.zeroing_masking(), decoded.is_broadcast(), decoded.rounding_control()).hash(digest);
    (decoded.has_lock_prefix(), decoded.has_rep_prefix(), decoded.has_repne_prefix()).hash(digest);
}

pub fn of(code: &[u8], address: u64) -> Fingerprint {
    let instructions = without_padding(code, address);
    let function = address..address.saturating_add(code.len() as u64);
    let (mut fingerprint, mut digest) = (Fingerprint::default(), FxHasher::default());
    for instruction in &instructions {
        let Some(decoded) = instruction.as_x86_64() else {
            code[instruction.address.wrapping_sub(address) as usize].hash(&mut digest);
            continue;
        };
        let mnemonic = decoded.mnemonic();
        let mut operation = FxHasher::default();
        // A linker may turn an access through the GOT into a direct one, so both forms must hash alike.
        let uses_got = instruction.slot().is_some();
        let is_call_or_jump = instruction.destination().is_some() || uses_got && mnemonic != Mnemonic::Mov;
        if is_call_or_jump {
            let local_target = instruction.destination().filter(|to| function.contains(to));
            let target_index =
                local_target.map(|to| instructions.partition_point(|other| other.address < to));
            (mnemonic, target_index).hash(&mut digest);
            mnemonic.hash(&mut operation);
        } else if loads_address(instruction) {
            (Mnemonic::Lea, decoded.op0_register().full_register()).hash(&mut digest);
            Mnemonic::Lea.hash(&mut operation);
        } else {
            add_operands(&mut fingerprint, decoded, &mut digest);
            (mnemonic, decoded.op0_kind(), decoded.op1_kind()).hash(&mut operation);
        }
        fingerprint.operations.push(operation.finish() as u32);
        if !is_incidental(decoded) {
            fingerprint.mnemonics = fingerprint.mnemonics.wrapping_add((mnemonic as u64 + 1).pow(4));
        }
    }
    Fingerprint { digest: digest.finish(), ..fingerprint }
}

/// Hashes an instruction with its operands, apart from those that belong in `wide_constants`.
fn add_operands(fingerprint: &mut Fingerprint, decoded: &Decoded, digest: &mut FxHasher) {
    (decoded.code(), decoded.op_mask()).hash(digest);
    add_modifiers(decoded, digest);
    for operand in 0..decoded.op_count() {
        decoded.op_kind(operand).hash(digest);
        match decoded.op_kind(operand) {
            OpKind::Register => decoded.op_register(operand).hash(digest),
            OpKind::Memory => {
                let is_thread_local = decoded.segment_prefix() == Register::FS;
                fingerprint.uses_thread_pointer |= is_thread_local;
                (
                    decoded.memory_base(),
                    decoded.memory_index(),
                    decoded.memory_index_scale(),
                    is_thread_local,
                )
                    .hash(digest);
                match decoded.memory_base() {
                    Register::RIP => {}
                    _ if !is_wide_displacement(decoded) => decoded.memory_displacement64().hash(digest),
                    _ => fingerprint.wide_constants.push(decoded.memory_displacement64() as i64),
                }
            }
            _ if is_wide_immediate(decoded, operand) => {
                fingerprint.wide_constants.push(decoded.immediate(operand) as i64);
            }
            _ => decoded.try_immediate(operand).ok().hash(digest),
        }
    }
}

#[test]
fn only_addresses_and_padding_are_left_out() {
    let fingerprint = |code: &[u8], address| {
        let fingerprint = of(code, address);
        (fingerprint.digest, fingerprint.wide_constants)
    };
    // lea rax, [rip+1]; call +0x100; dec edi; jne to the call; ret
    let plain = fingerprint(b"\x48\x8d\x05\x01\0\0\0\xe8\0\x01\0\0\xff\xcf\x75\xf7\xc3", 0x1000);
    // The address and the call go through the GOT, and the loop is aligned.
    assert_eq!(
        fingerprint(b"\x48\x8b\x05\x09\0\0\0\x90\xff\x15\0\x02\0\0\xff\xcf\x75\xf6\xc3\xcc", 0x5000),
        plain
    );
    // Another register, and a jump to another instruction.
    assert_ne!(fingerprint(b"\x48\x8d\x05\x01\0\0\0\xe8\0\x01\0\0\xff\xce\x75\xf7\xc3", 0x1000), plain);
    assert_ne!(fingerprint(b"\x48\x8d\x05\x01\0\0\0\xe8\0\x01\0\0\xff\xcf\x75\xfc\xc3", 0x1000), plain);
    // A load from the GOT, as bfd and as lld relax it.
    assert_eq!(fingerprint(b"\x48\xc7\xc2\x29\x31\x40\0", 0), fingerprint(b"\x48\x8d\x15\x01\0\0\0", 0));
    // A factor is never an address.
    assert_ne!(fingerprint(b"\x69\xc0\x01\0\x40\0", 0).0, fingerprint(b"\x69\xc0\x02\0\x40\0", 0).0);
    // Constants of one byte and of four.
    assert_ne!(fingerprint(b"\x83\xc0\x01", 0), fingerprint(b"\x83\xc0\x02", 0));
    assert_ne!(fingerprint(b"\xb8\x01\0\0\0", 0), fingerprint(b"\xb8\x02\0\0\0", 0));
}
