//! The control-flow graph of a symbol: its basic blocks and the edges between them.

use super::Code;
use crate::arch::Flow;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Blocks are identified by their index in the vectors.
pub struct ControlFlowGraph {
    /// The indexes of each block's instructions. A jump table is a block without instructions, so that its edges are
    /// stored once however many jumps share it.
    pub instructions: Vec<Range<usize>>,
    pub successors: Vec<Vec<usize>>,
    /// Whether each block can be reached from the entry block.
    pub is_reachable: Vec<bool>,
    pub entry: usize,
    /// False if reachable bytes do not decode, or if an indirect jump has unknown targets and some code is unreachable.
    pub is_complete: bool,
}

impl ControlFlowGraph {
    pub fn of(code: &Code) -> Self {
        let tables = &code.symbol.references.jump_tables;
        let table_by_jump: FxHashMap<u64, usize> = tables
            .iter()
            .enumerate()
            .flat_map(|(number, table)| table.jumps.iter().map(move |jump| (*jump, number)))
            .collect();
        let instruction = |index: usize| &code.instructions[index].instruction;
        let starting_at =
            |address| code.index_of(address).filter(|index| instruction(*index).address == address);
        let fall_through_of = |index: usize| {
            let continues = match instruction(index).flow() {
                Flow::Call => code.target_of(instruction(index)).is_none_or(|target| target.returns),
                flow => matches!(flow, Flow::Next | Flow::Branch(_)),
            };
            let is_same_piece = code.instructions.get(index + 1)?.piece == code.instructions[index].piece;
            (continues && is_same_piece).then_some(index + 1)
        };
        let jump_target_of = |index: usize| match instruction(index).flow() {
            Flow::Jump(address) | Flow::Branch(address) => code.index_of(address),
            _ => None,
        };
        let cases_of =
            |table: usize| tables[table].destinations.iter().filter_map(|address| starting_at(*address));

        // A leader is the first instruction of a block. The last element marks the end of the code.
        let count = code.instructions.len();
        let entry = code.symbol.pieces.first().and_then(|piece| starting_at(piece.address)).unwrap_or(0);
        let mut leaders = vec![0, entry, count];
        for index in 0..count {
            if fall_through_of(index).is_none() || matches!(instruction(index).flow(), Flow::Branch(_)) {
                leaders.push(index + 1);
            }
            leaders.extend(jump_target_of(index));
        }
        leaders.extend((0..tables.len()).flat_map(cases_of));
        leaders.sort_unstable();
        leaders.dedup();
        let block_of = |index: usize| leaders.partition_point(|leader| *leader <= index) - 1;

        let mut instructions: Vec<Range<usize>> = leaders.windows(2).map(|pair| pair[0]..pair[1]).collect();
        let first_table_block = instructions.len();
        let successors_of = |block: &Range<usize>| {
            let last = block.end - 1;
            let table = table_by_jump.get(&instruction(last).address).map(|table| first_table_block + table);
            fall_through_of(last).into_iter().chain(jump_target_of(last)).map(block_of).chain(table).collect()
        };
        let mut successors: Vec<Vec<usize>> = instructions.iter().map(successors_of).collect();
        successors.extend((0..tables.len()).map(|table| cases_of(table).map(block_of).collect()));
        instructions.resize(successors.len(), 0..0);

        let entry = block_of(entry);
        let is_reachable = reachable_from(entry, &successors);
        let (mut has_invalid_bytes, mut has_unknown_jump, mut has_unreachable_code) = (false, false, false);
        for (block, is_reachable) in instructions.iter().zip(&is_reachable) {
            for each in block.clone().map(instruction) {
                if *is_reachable {
                    has_invalid_bytes |= each.flow() == Flow::Unknown;
                    has_unknown_jump |=
                        each.flow() == Flow::IndirectJump && !table_by_jump.contains_key(&each.address);
                } else {
                    has_unreachable_code |= !each.is_padding();
                }
            }
        }
        let misses_edges = has_invalid_bytes || has_unknown_jump && has_unreachable_code;
        let is_complete = code.no_decoder.is_none() && !misses_edges;
        Self { instructions, successors, is_reachable, entry, is_complete }
    }
}

fn reachable_from(entry: usize, successors: &[Vec<usize>]) -> Vec<bool> {
    let mut is_reachable = vec![false; successors.len()];
    let mut pending = if successors.is_empty() { Vec::new() } else { vec![entry] };
    while let Some(block) = pending.pop() {
        if is_reachable.get(block) == Some(&false) {
            is_reachable[block] = true;
            pending.extend(&successors[block]);
        }
    }
    is_reachable
}
