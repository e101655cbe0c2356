//! The machine code of a symbol in a profile, as instructions, basic blocks and loops.

mod blocks;
mod callees;
mod equivalence;
mod listing;
mod loops;
mod matcher;

pub use blocks::ControlFlowGraph;
pub use loops::{Loop, Loops};
pub use matcher::{CodeMatcher, Match};

use crate::arch::{self, Arch, Flow, Instruction, NoDecoder};
use callsite_profile::names::Name;
use callsite_profile::{Address, Architecture, InstanceId, Recording, SourceLine, Symbol, Target};

/// The decoded instructions of one symbol.
pub struct Code<'p> {
    pub symbol: &'p Symbol,
    /// The instructions, sorted by address.
    pub instructions: Vec<LocatedInstruction<'p>>,
    /// The reason why there are no instructions, if the symbol has code that callsite cannot decode.
    pub no_decoder: Option<NoDecoder>,
}

/// An instruction with its place in its symbol and in the source.
pub struct LocatedInstruction<'p> {
    pub instruction: Instruction,
    pub bytes: &'p [u8],
    /// The index of the symbol's piece that contains it. Piece 0 has the entry point.
    pub piece: usize,
    /// The innermost instance that it belongs to.
    pub instance: InstanceId,
    pub at: SourceLine,
    pub discriminator: u32,
}

/// Decodes code that may have data inside it. A forward jump into the middle of an instruction shows that the jump
/// skips over data, so decoding starts again at its target.
fn disassemble_around_data(arch: &dyn Arch, mut code: &[u8], mut address: u64) -> Vec<Instruction> {
    const MAX_RESTARTS: usize = 64;
    let mut instructions = Vec::new();
    for _ in 0..MAX_RESTARTS {
        let decoded = Vec::from_iter(arch.instructions(code, address));
        let restart = decoded.iter().find_map(|jump| {
            let Flow::Jump(to) = jump.flow() else { return None };
            let is_ahead = to > jump.end() && to.wrapping_sub(address) < code.len() as u64;
            (is_ahead && decoded.binary_search_by_key(&to, |each| each.address).is_err()).then_some(to)
        });
        let Some(restart) = restart else { return [instructions, decoded].concat() };
        let (before, after) = code.split_at(restart.wrapping_sub(address) as usize);
        instructions.extend(arch.instructions(before, address));
        (code, address) = (after, restart);
    }
    instructions.extend(arch.instructions(code, address));
    instructions
}

impl<'p> Code<'p> {
    /// Decodes a symbol's code by the architecture of its module in `recording`.
    pub fn of(recording: &Recording, symbol: &'p Symbol) -> Self {
        Self::decode(recording.modules[symbol.module].architecture, symbol)
    }

    fn decode(architecture: Option<Architecture>, symbol: &'p Symbol) -> Self {
        let mut instructions = Vec::new();
        let Some(arch) = architecture.map(arch::of) else {
            let has_code = symbol.pieces.iter().any(|piece| !piece.code.is_empty());
            return Self { symbol, instructions, no_decoder: has_code.then_some(NoDecoder) };
        };
        for (piece_index, piece) in symbol.pieces.iter().enumerate() {
            // Each span starts with an instruction. Decoding them separately resynchronises after data in the code.
            for (range, span) in piece.ranges() {
                let offset = |address: u64| ((address - piece.address) as usize).min(piece.code.len());
                let mut bytes = &piece.code[offset(range.start)..offset(range.end)];
                for instruction in disassemble_around_data(arch, bytes, range.start) {
                    instructions.push(LocatedInstruction {
                        instruction,
                        bytes: bytes.split_off(..instruction.length.into()).unwrap_or_default(),
                        piece: piece_index,
                        instance: span.instance,
                        at: span.at,
                        discriminator: span.discriminator,
                    });
                }
            }
        }
        instructions.sort_by_key(|located| located.instruction.address);
        Self { symbol, instructions, no_decoder: None }
    }

    /// The index of the instruction at the address of a location in this symbol.
    pub fn index_at(&self, address: Address) -> Option<usize> {
        self.index_of(address.in_pieces()?)
    }

    /// The index of the instruction that contains the byte at `address`.
    pub fn index_of(&self, address: u64) -> Option<usize> {
        let index = self
            .instructions
            .partition_point(|located| located.instruction.address <= address)
            .checked_sub(1)?;
        (address < self.instructions[index].instruction.end()).then_some(index)
    }

    /// The function that an instruction calls, jumps to or loads the address of.
    pub fn target_of(&self, instruction: &Instruction) -> Option<&'p Target> {
        let targets = &self.symbol.references.targets;
        let address = instruction.destination().or(instruction.slot())?;
        targets.binary_search_by_key(&address, |target| target.address).ok().map(|index| &targets[index])
    }

    /// The short name of the function that [`Self::target_of`] returns.
    pub fn target_name(&self, instruction: &Instruction) -> Option<String> {
        self.target_of(instruction).map(|target| Name::of_symbol(&target.name).short)
    }
}
