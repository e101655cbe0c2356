//! Turns a profile's branch records into counts for each instruction.

use callsite_binary::arch::Flow;
use callsite_binary::disassembly::Code;
use callsite_profile::{BranchRange, Executions, LocationId, Profile, SymbolId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A ratio says little if it rests on fewer observations than this.
pub const MIN_OBSERVATIONS: u64 = 30;

/// The branch records, grouped by the symbol that they ran in.
pub struct BranchIndex {
    by_symbol: BTreeMap<SymbolId, Vec<(BranchRange, Executions)>>,
    /// How often each symbol was entered from another.
    entries: FxHashMap<SymbolId, Executions>,
    total: Executions,
}

/// How often the instructions of one symbol ran. Each is identified by its index in `Code::instructions`.
pub struct CodeCounts {
    pub executed: Vec<Executions>,
    /// Where each instruction that branched went, and how often.
    pub targets: BTreeMap<usize, BTreeMap<LocationId, Executions>>,
    /// How often the symbol was called.
    pub entries: Executions,
}

impl BranchIndex {
    pub fn new(profile: &Profile) -> Self {
        let (mut by_symbol, mut entries) =
            (BTreeMap::<_, Vec<_>>::new(), FxHashMap::<_, Executions>::default());
        for (range, executions) in profile.recording.branches.iter() {
            let BranchRange { start, branch, target } = range.map(|end| profile.tables.resolved[end].symbol);
            if start == branch {
                by_symbol.entry(branch).or_default().push((range, executions));
            }
            if target != branch && is_entry(profile, range.target) {
                *entries.entry(target).or_default() += executions;
            }
        }
        Self { by_symbol, entries, total: profile.recording.branches.total() }
    }

    /// The symbols in which anything was recorded.
    pub fn symbols(&self) -> impl Iterator<Item = SymbolId> {
        self.by_symbol.keys().copied()
    }

    /// Scales a weight so that it can stand for a number of executions. Code that was seen at all gets at least 1.
    pub fn count(&self, executions: Executions) -> u64 {
        let scaled = executions.weight as f64 * self.total.observed as f64 / self.total.weight.max(1) as f64;
        (scaled.round() as u64).max(executions.observed.min(1))
    }

    /// `code` must be that of `symbol`.
    pub fn counts(&self, profile: &Profile, symbol: SymbolId, code: &Code) -> CodeCounts {
        let mut counts = CodeCounts {
            executed: vec![Executions::default(); code.instructions.len()],
            targets: BTreeMap::new(),
            entries: self.entries.get(&symbol).copied().unwrap_or_default(),
        };
        let index_of = |location: LocationId| code.index_at(profile.recording.locations[location].address);
        let flow = |index: usize| code.instructions[index].instruction.flow();
        for &(range, executions) in self.by_symbol.get(&symbol).into_iter().flatten() {
            let (Some(start), Some(branch)) = (index_of(range.start), index_of(range.branch)) else {
                continue;
            };
            // An interrupt or a lost record makes a CPU's branch stack skip code. No range can pass a jump or a call.
            let is_straight =
                (start..branch).all(|index| matches!(flow(index), Flow::Next | Flow::Branch(_)));
            if start > branch || !is_straight || flow(branch) == Flow::Next {
                continue;
            }
            counts.executed[start..=branch].iter_mut().for_each(|count| *count += executions);
            *counts.targets.entry(branch).or_default().entry(range.target).or_default() += executions;
            let is_recursion = profile.tables.resolved[range.target].symbol == symbol
                && flow(branch) == Flow::Call
                && is_entry(profile, range.target);
            if is_recursion {
                counts.entries += executions;
            }
        }
        counts
    }
}

impl CodeCounts {
    /// How often the instruction branched, and did not go on to the next one.
    pub fn taken(&self, index: usize) -> Executions {
        self.targets.get(&index).into_iter().flat_map(BTreeMap::values).copied().sum()
    }

    pub fn not_taken(&self, index: usize) -> Executions {
        let (all, taken) = (self.executed[index], self.taken(index));
        Executions { observed: all.observed - taken.observed, weight: all.weight - taken.weight }
    }
}

/// Whether the location is the first instruction of its symbol.
pub fn is_entry(Profile { recording, tables }: &Profile, location: LocationId) -> bool {
    let entry = tables.symbols[tables.resolved[location].symbol].pieces.first();
    entry.zip(recording.locations[location].address.elf()).is_some_and(|(entry, at)| entry.address == at.0)
}

/// The share of `part` in `whole`, from 0 to 1.
pub fn share(part: Executions, whole: Executions) -> f64 {
    part.weight as f64 / whole.weight.max(1) as f64
}
