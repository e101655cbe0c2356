//! Works out from the branch records how many iterations a machine loop makes each time that it runs.

use super::decoded::SymbolLoops;
use crate::queries::branches::{CodeCounts, MIN_OBSERVATIONS};
use callsite_binary::arch::Flow;
use callsite_profile::{Executions, Profile};

/// The average number of times that the loop's header runs before the loop is left. It is `None` if the loop was too
/// seldom seen to end, and for a loop that can be entered in several places, which has no one header to count.
pub fn trip_count(
    profile: &Profile,
    decoded: &SymbolLoops,
    counts: &CodeCounts,
    number: usize,
) -> Option<f64> {
    let SymbolLoops { code, loops, .. } = decoded;
    let is_inside = |index: usize| {
        decoded.outwards(loops.innermost.get(index).copied().flatten()).any(|outer| outer == number)
    };
    let mut exits = Executions::default();
    for index in
        (0..code.instructions.len()).filter(|index| counts.executed[*index].observed > 0 && is_inside(*index))
    {
        let flow = code.instructions[index].instruction.flow();
        if matches!(flow, Flow::Branch(_)) && !is_inside(index + 1) {
            exits += counts.not_taken(index);
        }
        for (&target, &count) in
            counts.targets.get(&index).filter(|_| flow != Flow::Call).into_iter().flatten()
        {
            if !code.index_at(profile.recording.locations[target].address).is_some_and(is_inside) {
                exits += count;
            }
        }
    }
    let iterations = counts.executed[loops.loops[number].header];
    (loops.loops[number].has_one_header && exits.observed >= MIN_OBSERVATIONS)
        .then(|| (iterations.weight as f64 / exits.weight.max(1) as f64).max(1.0))
}
