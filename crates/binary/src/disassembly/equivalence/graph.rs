//! Walking through two pieces of code in step, which gives the product of their control-flow graphs.
//!
//! The unit is a segment: the operations from one point up to the next branch, call or barrier. It runs through
//! unconditional jumps, so that the layout of the blocks does not matter.

use super::Budget;
use super::uses::Uses;
use crate::arch::{Flow, Operation, OperationKind};
use crate::disassembly::listing::Listing;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

/// A segment of each piece. They have the same operations, apart from copies and jumps.
pub struct Node {
    pub segments: [Vec<Step>; 2],
    pub successors: Vec<usize>,
}

pub struct Step {
    /// The index of the operation in its listing.
    pub index: usize,
    /// A hash of all that it does, which is equal for its counterpart in the other piece. A plain copy and a jump have
    /// no counterpart.
    pub label: Option<u64>,
}

/// Returns `None` if the pieces differ on some path, or if not all their paths are known. The first node is the entry.
pub fn build(
    listings: [&Listing; 2],
    uses: &[Uses; 2],
    agree: impl Fn([&Operation; 2]) -> bool,
    budget: &mut Budget,
) -> Option<Vec<Node>> {
    let mut nodes = Vec::new();
    let mut starts = vec![[0, 0]];
    let mut numbers = FxHashMap::from_iter([([0, 0], 0)]);
    let mut is_covered = listings.map(|listing| vec![false; listing.operations.len()]);
    let mut has_unknown_jump = false;
    loop {
        while let Some(&start) = starts.get(nodes.len()) {
            let indexes = [segment(listings[0], start[0])?, segment(listings[1], start[1])?];
            budget.spend(indexes[0].len().saturating_mul(indexes[1].len()))?;
            for side in [0, 1] {
                indexes[side].iter().for_each(|index| is_covered[side][*index] = true);
            }
            let ends = [*indexes[0].last()?, *indexes[1].last()?];
            has_unknown_jump |= (0..2).any(|side| {
                let last = &listings[side].operations[ends[side]];
                last.instruction.flow() == Flow::IndirectJump && listings[side].cases(last).is_none()
            });
            let number_of = |start: [usize; 2]| {
                *numbers.entry(start).or_insert_with(|| {
                    starts.push(start);
                    starts.len() - 1
                })
            };
            let mut successors =
                Vec::from_iter(common_successors(listings, ends)?.into_iter().map(number_of));
            successors.sort_unstable();
            successors.dedup();
            nodes.push(Node { segments: label(listings, uses, indexes, &agree)?, successors });
        }
        // What is left are landing pads, which pair up in order, or the cases of a jump table that was not found.
        budget.spend(is_covered[0].len())?;
        let uncovered = [0, 1].map(|side| {
            let mut operations = listings[side].operations.iter().zip(&is_covered[side]);
            operations.position(|(each, is_covered)| !is_covered && !each.instruction.is_padding())
        });
        match uncovered {
            [None, None] => return Some(nodes),
            [Some(first), Some(second)] if !has_unknown_jump => {
                numbers.insert([first, second], starts.len());
                starts.push([first, second]);
            }
            _ => return None,
        }
    }
}

/// The indexes of the segment that starts at `start`. It is `None` for an endless loop, and for invalid code.
fn segment(listing: &Listing, start: usize) -> Option<Vec<usize>> {
    let (mut indexes, mut index) = (Vec::new(), start);
    while indexes.len() <= listing.operations.len() {
        let operation = listing.operations.get(index)?;
        indexes.push(index);
        match (operation.instruction.flow(), &listing.successors(index)[..]) {
            (Flow::Unknown, _) => return None,
            (Flow::Next | Flow::Jump(_), [Some(next)]) if operation.kind != OperationKind::Barrier => {
                index = *next
            }
            _ => return Some(indexes),
        }
    }
    None
}

/// The pairs of operations that follow the last operations of two segments.
fn common_successors(listings: [&Listing; 2], ends: [usize; 2]) -> Option<Vec<[usize; 2]>> {
    let lasts = [0, 1].map(|side| &listings[side].operations[ends[side]]);
    let [first, second] = [0, 1].map(|side| {
        let mut successors = listings[side].successors(ends[side]);
        if lasts[side].kind == OperationKind::NegatedBranch {
            successors.reverse();
        }
        successors
    });
    let is_call = lasts[0].instruction.flow() == Flow::Call;
    // A call of the code's own entry is recursion.
    let [callee, other_callee] = [0, 1].map(|side| {
        lasts[side].instruction.destination().filter(|_| is_call).and_then(|to| listings[side].index_of(to))
    });
    if lasts[0].opcode != lasts[1].opcode || callee != other_callee || callee > Some(0) {
        return None;
    }
    // Only one side may know that a callee never returns.
    if is_call && [&first, &second].iter().any(|next| next.iter().all(Option::is_none)) {
        return Some(Vec::new());
    }
    let are_inside = |next: &[Option<usize>]| Vec::from_iter(next.iter().map(Option::is_some));
    let pairs = first.iter().zip(&second).filter_map(|(first, second)| Some([(*first)?, (*second)?]));
    (are_inside(&first) == are_inside(&second)).then(|| pairs.collect())
}

/// Finds the counterpart of each operation of two segments.
fn label(
    listings: [&Listing; 2],
    uses: &[Uses; 2],
    indexes: [Vec<usize>; 2],
    agree: impl Fn([&Operation; 2]) -> bool,
) -> Option<[Vec<Step>; 2]> {
    let needs_counterpart = |side: usize, index: usize| {
        let is_jump = matches!(listings[side].operations[index].instruction.flow(), Flow::Jump(_));
        !uses[side].is_plain_copy[index] && (!is_jump || indexes[side].last() == Some(&index))
    };
    let label_of = |each: &Operation| {
        let callee = listings[0].callee(each).map(|callee| &callee.name);
        FxBuildHasher.hash_one((each.opcode, &each.wide_constants, callee))
    };
    let (mut first, mut unpaired) = (Vec::new(), Vec::new());
    for &index in &indexes[0] {
        let operation = needs_counterpart(0, index).then(|| &listings[0].operations[index]);
        unpaired.extend(operation);
        first.push(Step { index, label: operation.map(label_of) });
    }
    let mut second = Vec::new();
    for &index in &indexes[1] {
        let (wanted, mut label) = (&listings[1].operations[index], None);
        if needs_counterpart(1, index) {
            let agrees = |each: &&Operation| each.opcode == wanted.opcode && agree([each, wanted]);
            let is_exact = |each: &&Operation| each.wide_constants == wanted.wide_constants && agrees(each);
            let position = unpaired.iter().position(is_exact).or_else(|| unpaired.iter().position(agrees))?;
            label = Some(label_of(unpaired.remove(position)));
        }
        second.push(Step { index, label });
    }
    unpaired.is_empty().then_some([first, second])
}
