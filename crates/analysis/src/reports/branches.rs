//! What the branch records say about one instruction, and whether a profile has enough of them.

use crate::queries::branches::{self, CodeCounts, MIN_OBSERVATIONS};
use crate::queries::symbols;
use callsite_binary::arch::Flow;
use callsite_binary::disassembly::Code;
use callsite_profile::{BranchSampling, Executions, LocationId, Profile, Recording};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// LLVM treats code as hot up to this share of all executions.
const HOT_SHARE: f64 = 0.99;
/// PGO needs all hot code to have been observed this many times.
const MIN_HOT_OBSERVATIONS: u64 = 10;
/// It also needs this many bursts, because the observations of one burst are much alike.
const MIN_BURSTS: u64 = 500;
/// A branch stack is far shorter than a burst, so this many of them count as one.
const BRANCH_STACKS_PER_BURST: u64 = 10;

/// Which way a conditional or an indirect branch went.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Outcomes {
    /// How many times the branch was seen to run.
    pub observed: u64,
    /// Whether that is too seldom for the shares to be precise.
    pub is_rough: bool,
    /// For a conditional branch, the share of those times in which it was taken, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "testing", ts(optional))]
    pub taken: Option<f64>,
    /// For an indirect call or jump, where it went, the most frequent target first.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "testing", ts(optional))]
    pub targets: Option<Vec<BranchTarget>>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct BranchTarget {
    /// A function, or an address if the target is not the start of a known one.
    pub name: String,
    /// From 0 to 1.
    pub share: f64,
}

impl Outcomes {
    /// Returns `None` unless the instruction is a conditional or an indirect branch that was seen to run.
    pub(crate) fn of(profile: &Profile, code: &Code, counts: &CodeCounts, index: usize) -> Option<Self> {
        let (instruction, all) = (&code.instructions[index].instruction, counts.executed[index]);
        // A call through the GOT is written as an indirect one, but always has the same target.
        let is_indirect = || instruction.destination().is_none() && code.target_of(instruction).is_none();
        let (taken, targets) = match instruction.flow() {
            _ if all.observed == 0 => return None,
            Flow::Branch(_) => (Some(branches::share(counts.taken(index), all)), None),
            Flow::Call | Flow::IndirectJump | Flow::Exit if !instruction.is_return() && is_indirect() => {
                (None, Some(targets(profile, counts.targets.get(&index)?, all)))
            }
            _ => return None,
        };
        Some(Self { observed: all.observed, is_rough: all.observed < MIN_OBSERVATIONS, taken, targets })
    }
}

fn targets(
    profile: &Profile,
    counts: &BTreeMap<LocationId, Executions>,
    all: Executions,
) -> Vec<BranchTarget> {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(target, count)| {
        (Reverse(count.weight), profile.recording.locations[**target].address.number())
    });
    let target = |(&location, &count)| BranchTarget {
        name: target_name(profile, location),
        share: branches::share(count, all),
    };
    counts.into_iter().map(target).collect()
}

fn target_name(profile: &Profile, location: LocationId) -> String {
    let symbol = &profile.tables.symbols[profile.tables.resolved[location].symbol];
    // Code from a perf map has a name but no known entry.
    if branches::is_entry(profile, location) || symbol.pieces.is_empty() && symbol.linkage_name.is_some() {
        symbols::name(&profile.tables, symbol)
    } else {
        format!("{:#x}", profile.recording.locations[location].address.number())
    }
}

/// How many branch records a profile has.
#[derive(Debug, Serialize)]
pub struct BranchSummary {
    #[serde(flatten)]
    pub sampling: BranchSampling,
    /// The number of taken branches that were recorded.
    pub taken_branches: u64,
    pub enough_for_pgo: bool,
    /// If they are not enough, about how many times as many PGO needs.
    pub needed_factor: Option<u64>,
}

impl BranchSummary {
    /// Returns `None` if branch records were neither asked for nor imported.
    pub fn of(recording: &Recording) -> Option<Self> {
        let (sampling, total) = (recording.metadata.branches?, recording.branches.total());
        let mut ranges = Vec::from_iter(recording.branches.iter().map(|(_, executions)| executions));
        ranges.sort_by_key(|executions| Reverse((executions.weight, executions.observed)));
        let mut sum = Executions::default();
        let coldest_hot = ranges.into_iter().find(|executions| {
            sum += *executions;
            branches::share(sum, total) >= HOT_SHARE
        });
        let bursts = sampling.bursts.saturating_add(sampling.branch_stacks / BRANCH_STACKS_PER_BURST);
        let factor = coldest_hot.map(|executions| {
            MIN_HOT_OBSERVATIONS.div_ceil(executions.observed.max(1)).max(MIN_BURSTS.div_ceil(bursts.max(1)))
        });
        Some(Self {
            sampling,
            taken_branches: total.observed,
            enough_for_pgo: factor == Some(1),
            needed_factor: factor.filter(|factor| *factor > 1),
        })
    }

    /// Says what to do if the records are not enough for PGO.
    pub fn advice(&self) -> Option<String> {
        match self.needed_factor {
            _ if self.enough_for_pgo => None,
            Some(factor) => Some(format!(
                "The branch records are too few for PGO. Record about {factor} times as much work, for example with \
                 --repeat {factor}."
            )),
            None => Some(
                "No branch was recorded. A process has to run in user space for about 20 ms before it gets its first burst."
                    .to_owned(),
            ),
        }
    }
}
