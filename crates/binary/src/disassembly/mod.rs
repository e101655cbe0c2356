//! The machine code of a saved symbol, as instructions, basic blocks and loops.

mod blocks;
mod loops;
mod matcher;

pub use loops::{Loop, Loops};
pub use matcher::CodeMatcher;

use crate::arch;
use crate::arch::{Flow, Instruction};
use callsite_profile::names::Name;
use callsite_profile::{InstanceId, SourceLine, Symbol, Target};

pub struct Code<'p> {
    pub symbol: &'p Symbol,
    /// In order of address.
    pub instructions: Vec<Placed<'p>>,
}

pub struct Placed<'p> {
    pub instruction: Instruction,
    pub bytes: &'p [u8],
    /// Which piece of the symbol it is in. 0 has the entry point.
    pub piece: usize,
    pub instance: InstanceId,
    pub at: SourceLine,
    pub discriminator: u32,
}

/// A jump forward into the middle of an instruction shows that it jumps over data, so decoding starts
/// anew at its target.
fn disassemble_around_data(mut code: &[u8], mut address: u64) -> Vec<Instruction> {
    const MAX_ISLANDS: usize = 64;
    let mut all = Vec::new();
    for _ in 0..MAX_ISLANDS {
        let decoded = arch::disassemble(code, address);
        let cut = decoded.iter().find_map(|each| {
            let Flow::Jump(to) = each.flow() else { return None };
            let is_inside = to > each.end() && to.wrapping_sub(address) < code.len() as u64;
            (is_inside && decoded.binary_search_by_key(&to, |each| each.address).is_err()).then_some(to)
        });
        let Some(cut) = cut else { return [all, decoded].concat() };
        let (before, after) = code.split_at(cut.wrapping_sub(address) as usize);
        all.extend(arch::disassemble(before, address));
        (code, address) = (after, cut);
    }
    [all, arch::disassemble(code, address)].concat()
}

impl<'p> Code<'p> {
    pub fn of(symbol: &'p Symbol) -> Self {
        let mut instructions = Vec::new();
        for (number, piece) in symbol.pieces.iter().enumerate() {
            // A new line starts an instruction, which brings the decoder back after data in the code.
            for (range, span) in piece.ranges() {
                let offset = |address: u64| ((address - piece.address) as usize).min(piece.code.len());
                let mut bytes = &piece.code[offset(range.start)..offset(range.end)];
                instructions.extend(disassemble_around_data(bytes, range.start).into_iter().map(
                    |instruction| Placed {
                        instruction,
                        bytes: bytes.split_off(..instruction.length.into()).unwrap_or_default(),
                        piece: number,
                        instance: span.instance,
                        at: span.at,
                        discriminator: span.discriminator,
                    },
                ));
            }
        }
        instructions.sort_by_key(|placed| placed.instruction.address);
        Self { symbol, instructions }
    }

    /// The instruction at the address of a location in this symbol.
    pub fn index_at(&self, address: callsite_profile::Address) -> Option<usize> {
        self.index_of(address.elf()?.0)
    }

    /// The instruction that holds this byte.
    pub fn index_of(&self, address: u64) -> Option<usize> {
        let index = self
            .instructions
            .partition_point(|placed| placed.instruction.address <= address)
            .checked_sub(1)?;
        (address < self.instructions[index].instruction.end()).then_some(index)
    }

    /// The function that an instruction calls, leaves for or loads the address of.
    pub fn target_of(&self, instruction: &Instruction) -> Option<&'p Target> {
        let targets = &self.symbol.references.targets;
        let address = instruction.destination().or(instruction.slot())?;
        targets.binary_search_by_key(&address, |target| target.address).ok().map(|index| &targets[index])
    }

    /// The short name of that function.
    pub fn target_name(&self, instruction: &Instruction) -> Option<String> {
        self.target_of(instruction).map(|target| Name::of_symbol(&target.name).short)
    }
}
