//! How often each instruction of a symbol ran, in a unit that is the same for the whole profile.

use crate::queries::branches::{self, BranchIndex};
use crate::queries::select::Selection;
use callsite_binary::arch::Flow;
use callsite_binary::disassembly::{Code, ControlFlowGraph, Loops};
use callsite_profile::{FrameKind, LocationId, Profile, SymbolId};
use std::collections::BTreeMap;
use std::ops::Range;

/// A block of one instruction with one timer sample gets this count, which leaves room for the smaller ones of longer blocks.
const COUNT_PER_SAMPLE: f64 = 100.0;
/// A block without samples that must have run counts as this part of a sample.
const SAMPLES_OF_UNSAMPLED_BLOCK: f64 = 0.5;
/// A block without samples counts as cold only if the other blocks of its loop have this many. Otherwise nothing is known
/// about it. The blocks outside all loops count as one more loop here.
const MIN_SAMPLES_FOR_ZEROS: f64 = 50.0;

#[derive(Default)]
pub struct InstructionCounts {
    /// The count of each instruction, or `None` if it is unknown.
    pub executed: Vec<Option<u64>>,
    /// The symbols that an instruction called, each with a count, by the index of the instruction.
    pub calls: BTreeMap<usize, Vec<(SymbolId, u64)>>,
    /// How often the symbol was called.
    pub entries: u64,
}

impl InstructionCounts {
    pub fn sum(&self) -> u64 {
        self.executed.iter().flatten().sum()
    }
}

pub enum Source<'s, 'p> {
    Branches(&'p Profile, &'s BranchIndex),
    /// The number of timer samples at each location. It is 0 for a call that is only on the stacks of others.
    Timer(&'p Profile, BTreeMap<SymbolId, BTreeMap<LocationId, f64>>),
}

impl<'s, 'p> Source<'s, 'p> {
    pub fn of(selection: &'s Selection<'p>) -> Self {
        let profile @ Profile { recording, tables } = selection.profile;
        if let Some(branches) = selection.branches() {
            return Self::Branches(profile, branches);
        }
        let mut samples = BTreeMap::<_, BTreeMap<_, f64>>::new();
        for weighted in &selection.stacks {
            let mut count = weighted.amount.total as f64 / selection.mean_weight() as f64;
            for location in recording.locations_of(weighted.stack) {
                let symbol = tables.resolved[location].symbol;
                if tables.symbols[symbol].kind == FrameKind::Native {
                    *samples.entry(symbol).or_default().entry(location).or_default() += count;
                }
                count = 0.0;
            }
        }
        Self::Timer(profile, samples)
    }

    pub fn symbols(&self) -> Vec<SymbolId> {
        match self {
            Self::Branches(_, branches) => branches.symbols().collect(),
            Self::Timer(_, samples) => samples.keys().copied().collect(),
        }
    }

    /// `symbol` is one of `symbols`, and `code` is its code.
    pub fn counts(&self, symbol: SymbolId, code: &Code) -> InstructionCounts {
        match self {
            Self::Branches(profile, branches) => from_branches(profile, branches, symbol, code),
            Self::Timer(profile, samples) => from_timer(profile, &samples[&symbol], code),
        }
    }
}

fn from_branches(
    profile: &Profile,
    branches: &BranchIndex,
    symbol: SymbolId,
    code: &Code,
) -> InstructionCounts {
    let counts = branches.counts(profile, symbol, code);
    let calls = counts.targets.iter().map(|(&index, targets)| {
        let is_call = code.instructions[index].instruction.flow() == Flow::Call;
        let callees = targets.iter().filter_map(|(&target, &count)| {
            let callee = profile.tables.resolved[target].symbol;
            // A jump to the start of another symbol is a tail call.
            ((is_call || callee != symbol) && branches::is_entry(profile, target))
                .then(|| (callee, branches.count(count)))
        });
        (index, callees.collect())
    });
    InstructionCounts {
        executed: counts.executed.iter().map(|count| Some(branches.count(*count))).collect(),
        calls: calls.collect(),
        entries: branches.count(counts.entries),
    }
}

/// All instructions of a basic block run equally often, and the samples fall on the slow ones. A block's count is therefore
/// its samples divided by its length.
fn from_timer(profile: &Profile, samples: &BTreeMap<LocationId, f64>, code: &Code) -> InstructionCounts {
    let graph = ControlFlowGraph::of(code);
    let mut by_instruction = vec![None; code.instructions.len()];
    for (&location, count) in samples {
        if let Some(index) = code.index_at(profile.recording.locations[location].address) {
            *by_instruction[index].get_or_insert(0.0) += count;
        }
    }
    let (innermost, mut by_loop) = (Loops::of(code).innermost, BTreeMap::<Option<usize>, f64>::new());
    for (number, samples) in innermost.iter().zip(&by_instruction) {
        *by_loop.entry(*number).or_default() += samples.unwrap_or(0.0);
    }
    let estimate = |(number, block): (usize, &Range<usize>)| {
        let sampled = by_instruction[block.clone()].iter().flatten().copied().reduce(|sum, more| sum + more);
        match sampled.or((number == graph.entry).then_some(0.0)) {
            Some(samples) => {
                Some(samples.max(SAMPLES_OF_UNSAMPLED_BLOCK) * COUNT_PER_SAMPLE / block.len().max(1) as f64)
            }
            None => innermost
                .get(block.start)
                .filter(|number| by_loop[number] >= MIN_SAMPLES_FOR_ZEROS)
                .map(|_| 0.0),
        }
    };
    let mut by_block = Vec::from_iter(graph.instructions.iter().enumerate().map(estimate));
    raise_arms(&graph.successors, &mut by_block);
    let rounded = |number: usize| by_block[number].map(|count| count.ceil() as u64);
    let mut executed = vec![None; code.instructions.len()];
    for (number, block) in graph.instructions.iter().enumerate() {
        executed[block.clone()].fill(rounded(number));
    }
    let entries = (graph.entry < by_block.len()).then(|| rounded(graph.entry)).flatten().unwrap_or(0);
    InstructionCounts { executed, entries, ..Default::default() }
}

/// Raises the counts of the arms of a branch in proportion, until they add up to that of the block before them and to that of
/// the block after them. LLVM would otherwise balance the counts itself, and may give the whole difference to a rare arm.
fn raise_arms(successors: &[Vec<usize>], counts: &mut [Option<f64>]) {
    let mut predecessors = vec![Vec::new(); successors.len()];
    for (block, next) in successors.iter().enumerate() {
        next.iter().for_each(|next| predecessors[*next].push(block));
    }
    for (outwards, back) in [(successors, &predecessors[..]), (&predecessors[..], successors)] {
        for (block, arms) in outwards.iter().enumerate() {
            let are_arms = arms.len() > 1 && arms.iter().all(|arm| back[*arm] == [block] && *arm != block);
            let sum: Option<f64> = arms.iter().map(|arm| counts[*arm]).sum();
            if let Some((whole, sum)) =
                counts[block].zip(sum).filter(|(whole, sum)| are_arms && *sum > 0.0 && sum < whole)
            {
                arms.iter().for_each(|arm| counts[*arm] = counts[*arm].map(|count| count * whole / sum));
            }
        }
    }
}

#[test]
fn the_arms_of_a_branch_share_the_count_of_the_block_that_joins_them() {
    let mut counts = [200.0, 1.0, 49.0, 500.0].map(Some);
    raise_arms(&[vec![1, 2], vec![3], vec![3], vec![]], &mut counts);
    assert_eq!(counts, [200.0, 10.0, 490.0, 500.0].map(Some));
    // Without an `else`, the join is no arm.
    let mut counts = [200.0, 1.0, 50.0].map(Some);
    raise_arms(&[vec![1, 2], vec![2], vec![]], &mut counts);
    assert_eq!(counts, [200.0, 1.0, 50.0].map(Some));
}
