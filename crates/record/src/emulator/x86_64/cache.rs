//! The instructions that have been decoded.
//!
//! All processes share them, and a program can rewrite its code, so each is compared with the memory again in every
//! generation. They are kept in the order in which they first ran, which makes it likely that the next is in the CPU's cache.

use super::native::Stubs;
use super::operation::Operation;
use crate::emulator::memory::MemoryCopy;
use iced_x86::{Decoder, DecoderOptions, Instruction};
use rustc_hash::FxHashMap;

const MAX_INSTRUCTION_SIZE: usize = 15;
/// All instructions are forgotten once there are this many.
const MAX_INSTRUCTIONS: usize = 200_000;

#[derive(Default)]
pub struct InstructionCache {
    entries: Vec<Decoded>,
    /// The position in `entries` of the instruction at each address.
    positions: FxHashMap<u64, usize>,
    /// The position of the latest instruction.
    latest: usize,
    generation: u64,
}

pub struct Decoded {
    pub instruction: Instruction,
    pub operation: Operation,
    bytes: [u8; MAX_INSTRUCTION_SIZE],
    /// The generation in which `bytes` were last found in memory.
    generation: u64,
    /// The position of the instruction that followed this one the last time. Trying it first saves most lookups.
    successor: usize,
}

impl InstructionCache {
    /// Call this whenever the memory may have changed.
    pub fn begin_generation(&mut self, stubs: &mut Stubs) {
        if self.entries.len() >= MAX_INSTRUCTIONS || stubs.is_nearly_full() {
            *self = Self::default();
            stubs.clear();
        }
        self.generation += 1;
    }

    /// The instruction at `address`, or `None` if it cannot be read or emulated.
    #[inline]
    pub fn fetch(&mut self, address: u64, memory: &mut MemoryCopy, stubs: &mut Stubs) -> Option<&Decoded> {
        let guess = self.entries.get(self.latest).map(|latest| latest.successor);
        let position = match guess.filter(|guess| self.entries[*guess].instruction.ip() == address) {
            Some(position) => position,
            None => self.look_up(address, memory, stubs)?,
        };
        let entry = &mut self.entries[position];
        if entry.generation != self.generation {
            let (mut bytes, length) = ([0; MAX_INSTRUCTION_SIZE], entry.instruction.len());
            memory.read(address, &mut bytes[..length])?;
            if bytes[..length] != entry.bytes[..length] {
                *entry = decode(address, memory, stubs)?;
            }
            entry.generation = self.generation;
        }
        self.latest = position;
        Some(entry)
    }

    fn look_up(&mut self, address: u64, memory: &mut MemoryCopy, stubs: &mut Stubs) -> Option<usize> {
        let position = self.positions.get(&address).copied().unwrap_or(self.entries.len());
        if position == self.entries.len() {
            self.entries.push(decode(address, memory, stubs)?);
            self.positions.insert(address, position);
        }
        self.entries[self.latest].successor = position;
        Some(position)
    }
}

fn decode(address: u64, memory: &mut MemoryCopy, stubs: &mut Stubs) -> Option<Decoded> {
    let mut bytes = [0; MAX_INSTRUCTION_SIZE];
    let length = memory.read_available(address, &mut bytes);
    let instruction = Decoder::with_ip(64, &bytes[..length], address, DecoderOptions::NONE).decode();
    let operation = Operation::of(&instruction, stubs)?;
    Some(Decoded { instruction, operation, bytes, generation: 0, successor: 0 })
}
