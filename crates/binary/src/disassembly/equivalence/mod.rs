//! Deciding whether two pieces of code differ only in their registers, their stack slots and their order.
//!
//! This is translation validation, as it is used to check register allocators. `graph` walks through both pieces in
//! step, and finds the same operations and branches on every path. `values` then checks that those operations get the
//! same values, however copies have moved them about. `uses` finds the copies that matter in themselves.

mod graph;
#[cfg(test)]
mod tests;
mod uses;
mod values;

use super::listing::Listing;
use crate::arch::{Operation, OperationKind};
use std::ops::Range;
use uses::Uses;

/// The comparison gives up after this many steps, which bounds its time and its memory.
const MAX_STEPS: usize = 1 << 28;

/// The number of steps that a comparison may still take.
struct Budget(usize);

impl Budget {
    fn spend(&mut self, steps: usize) -> Option<()> {
        self.0 = self.0.checked_sub(steps)?;
        Some(())
    }
}

/// Returns `None` unless the two pieces compute the same. Otherwise, returns the addresses of the first piece's
/// instructions whose block has the same instructions in the second, with no copy or jump more or less, and no
/// branch negated.
///
/// `agree` says whether two operations with one opcode have the same wide constants and the same callee.
pub fn equivalent_code(
    listings: [&Listing; 2],
    agree: impl Fn([&Operation; 2]) -> bool,
) -> Option<Vec<Range<u64>>> {
    let budget = &mut Budget(MAX_STEPS);
    let uses = [Uses::of(listings[0], budget)?, Uses::of(listings[1], budget)?];
    let nodes = graph::build(listings, &uses, agree, budget)?;
    values::check(listings, &uses, &nodes, budget)?;

    // A block can end several segments, and the shortest of them has the least other code.
    let mut verdicts = vec![None::<(usize, bool)>; listings[0].operations.len()];
    for node in &nodes {
        let [first, second] = [0, 1].map(|side| {
            let operations = node.segments[side].iter().map(|step| &listings[side].operations[step.index]);
            let mut opcodes = Vec::from_iter(
                operations.map(|each| (each.opcode, each.kind == OperationKind::NegatedBranch)),
            );
            opcodes.sort_unstable();
            opcodes
        });
        let verdict = (first.len(), first == second);
        for step in &node.segments[0] {
            verdicts[step.index] = Some(verdicts[step.index].map_or(verdict, |known| known.min(verdict)));
        }
    }
    // Padding counts with the instruction that runs into it.
    let operations = &listings[0].operations;
    let addresses = |index: usize| {
        let instruction = operations[index].instruction;
        let next = operations.get(index + 1).map_or(0, |next| next.instruction.address);
        instruction.address..instruction.end().max(next)
    };
    Some(
        (0..operations.len())
            .filter(|index| matches!(verdicts[*index], Some((_, true))))
            .map(addresses)
            .collect(),
    )
}
