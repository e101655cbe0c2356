//! The string instructions, such as `rep movsb`. Each counts as one instruction, however often it repeats.

use super::registers::{RAX, RCX, RDI, RSI, Registers};
use crate::emulator::memory::MemoryCopy;
use iced_x86::{ConditionCode, Instruction};

/// An instruction that would copy or fill more bytes than this is not emulated.
const MAX_BLOCK_SIZE: u64 = 4 << 20;
/// The same limit for the repetitions of an instruction that has to be run one element at a time.
const MAX_REPETITIONS: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub enum StringKind {
    Move,
    Store,
    Compare,
    Scan,
}

pub fn run(
    kind: StringKind,
    instruction: &Instruction,
    registers: &mut Registers,
    memory: &mut MemoryCopy,
) -> Option<()> {
    let size = instruction.memory_size().size();
    if !instruction.has_rep_prefix() && !instruction.has_repne_prefix() {
        return run_once(kind, size, registers, memory);
    }
    if run_as_block(kind, size, registers, memory)? {
        return Some(());
    }
    let compares = matches!(kind, StringKind::Compare | StringKind::Scan);
    let ends_if = if instruction.has_repne_prefix() { ConditionCode::e } else { ConditionCode::ne };
    for _ in 0..MAX_REPETITIONS {
        if registers.general[RCX] == 0 {
            return Some(());
        }
        run_once(kind, size, registers, memory)?;
        registers.general[RCX] -= 1;
        if compares && registers.satisfies(ends_if) {
            return Some(());
        }
    }
    None
}

/// Runs all repetitions at once, if they copy or fill a block upwards and do not read what they write. Returns whether
/// they do.
fn run_as_block(
    kind: StringKind,
    size: usize,
    registers: &mut Registers,
    memory: &mut MemoryCopy,
) -> Option<bool> {
    let [count, source, destination, value] = [RCX, RSI, RDI, RAX].map(|number| registers.general[number]);
    let length = count.saturating_mul(size as u64);
    let bytes = match kind {
        _ if registers.is_backwards || length > MAX_BLOCK_SIZE => return Some(false),
        StringKind::Store => value.to_le_bytes()[..size].repeat(count as usize),
        StringKind::Move if destination.wrapping_sub(source) >= length => {
            let mut bytes = vec![0; length as usize];
            memory.read(source, &mut bytes)?;
            registers.general[RSI] = source.wrapping_add(length);
            bytes
        }
        _ => return Some(false),
    };
    memory.write(destination, &bytes)?;
    (registers.general[RCX], registers.general[RDI]) = (0, destination.wrapping_add(length));
    Some(true)
}

/// Handles one element of `size` bytes.
fn run_once(kind: StringKind, size: usize, registers: &mut Registers, memory: &mut MemoryCopy) -> Option<()> {
    let step = if registers.is_backwards { -(size as i64) } else { size as i64 };
    let mut advance = |number: usize| {
        let address = registers.general[number];
        registers.general[number] = address.wrapping_add_signed(step);
        address
    };
    let destination = advance(RDI);
    let value = match kind {
        StringKind::Move | StringKind::Compare => memory.read_integer(advance(RSI), size)?,
        StringKind::Store | StringKind::Scan => registers.general[RAX],
    };
    match kind {
        StringKind::Move | StringKind::Store => memory.write(destination, &value.to_le_bytes()[..size])?,
        StringKind::Compare | StringKind::Scan => {
            registers.compare(value, memory.read_integer(destination, size)?, size);
        }
    }
    Some(())
}
