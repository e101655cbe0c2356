//! A function's code with its addresses set aside, so that two links of it are equal.

use super::disassemble;
use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};

#[derive(Debug, Default)]
pub struct Shape {
    /// Of all but `wide`.
    pub digest: u64,
    /// The constants that have room for what a linker fills in.
    pub wide: Vec<i64>,
    pub uses_thread_pointer: bool,
    /// Each instruction without its registers and constants.
    pub outline: Vec<u32>,
}

/// bfd turns a load from the GOT into this long form of `mov`, which a compiler uses only for negative numbers.
fn is_relaxed_load(it: &Instruction) -> bool {
    matches!(it.code(), Code::Mov_rm64_imm32 | Code::Mov_rm32_imm32)
        && it.op0_kind() == OpKind::Register
        && it.immediate(1) as i32 >= 0x10000
}

impl Shape {
    pub fn of(code: &[u8], address: u64) -> Self {
        // Padding follows the function's alignment, and a linker leaves some where it shortens a jump.
        let mut instructions = disassemble(code, address);
        instructions.retain(|each| {
            !each.decoded.is_some_and(|it| matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3))
        });
        let inside = address..address.saturating_add(code.len() as u64);
        let (mut shape, mut digest) = (Self::default(), FxHasher::default());
        for each in &instructions {
            let Some(decoded) = &each.decoded else {
                code[each.address.wrapping_sub(address) as usize].hash(&mut digest);
                continue;
            };
            let mnemonic = decoded.mnemonic();
            let mut outline = FxHasher::default();
            // A linker may turn a use of the GOT into a direct one.
            if each.destination().is_some() || each.slot().is_some() && mnemonic != Mnemonic::Mov {
                let target = each.destination().filter(|to| inside.contains(to));
                (mnemonic, target.map(|to| instructions.partition_point(|other| other.address < to)))
                    .hash(&mut digest);
                mnemonic.hash(&mut outline);
            } else if each.slot().is_some()
                || mnemonic == Mnemonic::Lea && decoded.is_ip_rel_memory_operand()
                || is_relaxed_load(decoded)
            {
                (Mnemonic::Lea, decoded.op0_register().full_register()).hash(&mut digest);
                Mnemonic::Lea.hash(&mut outline);
            } else {
                shape.add_operands(decoded, &mut digest);
                (mnemonic, decoded.op0_kind(), decoded.op1_kind()).hash(&mut outline);
            }
            shape.outline.push(outline.finish() as u32);
        }
        Self { digest: digest.finish(), ..shape }
    }

    fn add_operands(&mut self, it: &Instruction, digest: &mut FxHasher) {
        (it.code(), it.op_mask(), it.zeroing_masking(), it.is_broadcast(), it.rounding_control())
            .hash(digest);
        (it.has_lock_prefix(), it.has_rep_prefix(), it.has_repne_prefix()).hash(digest);
        for operand in 0..it.op_count() {
            it.op_kind(operand).hash(digest);
            match it.op_kind(operand) {
                OpKind::Register => it.op_register(operand).hash(digest),
                OpKind::Memory => {
                    let is_of_thread = it.segment_prefix() == Register::FS;
                    self.uses_thread_pointer |= is_of_thread;
                    (it.memory_base(), it.memory_index(), it.memory_index_scale(), is_of_thread).hash(digest);
                    match it.memory_base() {
                        Register::RIP => {}
                        base if it.memory_displ_size() < 4 || base == Register::RSP => {
                            it.memory_displacement64().hash(digest)
                        }
                        _ => self.wide.push(it.memory_displacement64() as i64),
                    }
                }
                OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64
                    if it.mnemonic() != Mnemonic::Imul =>
                {
                    self.wide.push(it.immediate(operand) as i64);
                }
                _ => it.try_immediate(operand).ok().hash(digest),
            }
        }
    }
}

#[test]
fn only_addresses_and_padding_are_set_aside() {
    let shape = |code: &[u8], address| {
        let shape = Shape::of(code, address);
        (shape.digest, shape.wide)
    };
    // lea rax, [rip+1]; call +0x100; dec edi; jne to the call; ret
    let plain = shape(b"\x48\x8d\x05\x01\0\0\0\xe8\0\x01\0\0\xff\xcf\x75\xf7\xc3", 0x1000);
    // The address and the call go through the GOT, and the loop is aligned.
    assert_eq!(shape(b"\x48\x8b\x05\x09\0\0\0\x90\xff\x15\0\x02\0\0\xff\xcf\x75\xf6\xc3\xcc", 0x5000), plain);
    // Another register, and a jump to another instruction.
    assert_ne!(shape(b"\x48\x8d\x05\x01\0\0\0\xe8\0\x01\0\0\xff\xce\x75\xf7\xc3", 0x1000), plain);
    assert_ne!(shape(b"\x48\x8d\x05\x01\0\0\0\xe8\0\x01\0\0\xff\xcf\x75\xfc\xc3", 0x1000), plain);
    // A load from the GOT, as bfd and as lld relax it.
    assert_eq!(shape(b"\x48\xc7\xc2\x29\x31\x40\0", 0), shape(b"\x48\x8d\x15\x01\0\0\0", 0));
    // A factor is never an address.
    assert_ne!(shape(b"\x69\xc0\x01\0\x40\0", 0).0, shape(b"\x69\xc0\x02\0\x40\0", 0).0);
    // Constants of one byte and of four.
    assert_ne!(shape(b"\x83\xc0\x01", 0), shape(b"\x83\xc0\x02", 0));
    assert_ne!(shape(b"\xb8\x01\0\0\0", 0), shape(b"\xb8\x02\0\0\0", 0));
}
