//! Basic blocks, and the ways that control goes between them.

use super::Code;
use crate::arch::Flow;
use rustc_hash::FxHashMap;
use std::ops::Range;

pub struct Blocks {
    /// The instructions of each. A jump table is a block without any, so that its edges stand once
    /// however many jumps share it.
    pub instructions: Vec<Range<usize>>,
    pub successors: Vec<Vec<usize>>,
    /// Whether the entry point leads to each.
    pub reached: Vec<bool>,
    pub entry: usize,
    /// False if bytes do not decode, or a jump's targets are unknown and some code was not reached.
    pub is_whole: bool,
}

impl Blocks {
    pub fn of(code: &Code) -> Self {
        let tables = &code.symbol.references.jump_tables;
        let table_of: FxHashMap<u64, usize> = tables
            .iter()
            .enumerate()
            .flat_map(|(number, table)| table.jumps.iter().map(move |jump| (*jump, number)))
            .collect();
        let starting_at = |address| {
            code.index_of(address).filter(|index| code.instructions[*index].instruction.address == address)
        };
        let next_of = |index: usize| {
            let placed = &code.instructions[index];
            let goes_on = match placed.instruction.flow() {
                Flow::Call => code.target_of(&placed.instruction).is_none_or(|target| target.returns),
                flow => matches!(flow, Flow::Next | Flow::Branch(_)),
            };
            let next = code.instructions.get(index + 1).filter(|next| goes_on && next.piece == placed.piece);
            next.map(|_| index + 1)
        };
        let jump_of = |index: usize| match code.instructions[index].instruction.flow() {
            Flow::Jump(address) | Flow::Branch(address) => code.index_of(address),
            _ => None,
        };

        let count = code.instructions.len();
        let entry = code.symbol.pieces.first().and_then(|piece| starting_at(piece.address)).unwrap_or(0);
        let cases =
            |number: usize| tables[number].destinations.iter().filter_map(|address| starting_at(*address));
        let ends = (0..count).filter(|index| {
            next_of(*index).is_none()
                || matches!(code.instructions[*index].instruction.flow(), Flow::Branch(_))
        });
        let mut starts: Vec<usize> = ends
            .map(|index| index + 1)
            .chain((0..count).filter_map(jump_of))
            .chain((0..tables.len()).flat_map(cases))
            .chain([0, entry, count])
            .collect();
        starts.sort_unstable();
        starts.dedup();
        let block_of = |index: usize| starts.partition_point(|start| *start <= index) - 1;

        let mut instructions: Vec<Range<usize>> = starts.windows(2).map(|pair| pair[0]..pair[1]).collect();
        let first_table = instructions.len();
        let leaving = |block: &Range<usize>| {
            let last = block.end - 1;
            let table =
                table_of.get(&code.instructions[last].instruction.address).map(|number| first_table + number);
            next_of(last).into_iter().chain(jump_of(last)).map(block_of).chain(table).collect()
        };
        let mut successors: Vec<Vec<usize>> = instructions.iter().map(leaving).collect();
        successors.extend((0..tables.len()).map(|number| cases(number).map(block_of).collect()));
        instructions.resize(successors.len(), 0..0);

        let mut blocks = Self {
            reached: vec![false; successors.len()],
            entry: block_of(entry),
            instructions,
            successors,
            is_whole: true,
        };
        blocks.mark_reached();
        let in_blocks = |reached: bool| {
            let chosen = blocks
                .instructions
                .iter()
                .zip(&blocks.reached)
                .filter(move |(_, is_reached)| **is_reached == reached);
            chosen.flat_map(|(range, _)| &code.instructions[range.clone()]).map(|placed| &placed.instruction)
        };
        let is_lost = in_blocks(true)
            .any(|each| each.flow() == Flow::ComputedJump && !table_of.contains_key(&each.address));
        let is_whole = in_blocks(true).all(|each| each.flow() != Flow::Unknown)
            && !(is_lost && in_blocks(false).any(|each| !each.is_padding()));
        Self { is_whole, ..blocks }
    }

    fn mark_reached(&mut self) {
        let mut waiting = Vec::from_iter((self.entry < self.reached.len()).then_some(self.entry));
        while let Some(block) = waiting.pop() {
            if !std::mem::replace(&mut self.reached[block], true) {
                waiting.extend(&self.successors[block]);
            }
        }
    }
}
