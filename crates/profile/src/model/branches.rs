//! Branch records, which say how often code ran and where its branches went. Timer samples say only how long it took.

use super::LocationId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Instructions that ran one after the other, from the target of one taken branch up to the next taken branch. Calls and
/// returns count as taken branches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BranchRange<At = LocationId> {
    pub start: At,
    /// The last instruction of the range, which is the branch that was taken.
    pub branch: At,
    /// Where that branch went.
    pub target: At,
}

impl<At> BranchRange<At> {
    pub fn map<To>(self, mut convert: impl FnMut(At) -> To) -> BranchRange<To> {
        BranchRange { start: convert(self.start), branch: convert(self.branch), target: convert(self.target) }
    }

    pub fn ends(self) -> [At; 3] {
        [self.start, self.branch, self.target]
    }
}

/// How often something ran, according to the branch records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Executions {
    /// The number of times that it was recorded, which tells how precise `weight` is.
    pub observed: u64,
    /// The same times, each weighted by how much of the run its sample stands for. Only ratios of weights have a meaning.
    pub weight: u64,
}

impl std::ops::AddAssign for Executions {
    fn add_assign(&mut self, more: Self) {
        self.observed = self.observed.saturating_add(more.observed);
        self.weight = self.weight.saturating_add(more.weight);
    }
}

impl std::iter::Sum for Executions {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

/// The branch records of all threads and runs, added up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Branches(FxHashMap<BranchRange, Executions>);

impl Branches {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The ranges, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (BranchRange, Executions)> {
        self.0.iter().map(|(range, executions)| (*range, *executions))
    }

    pub fn total(&self) -> Executions {
        self.0.values().copied().sum()
    }
}

impl Extend<(BranchRange, Executions)> for Branches {
    fn extend<I: IntoIterator<Item = (BranchRange, Executions)>>(&mut self, rows: I) {
        for (range, executions) in rows {
            *self.0.entry(range).or_default() += executions;
        }
    }
}

/// How a profile's branch records were taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BranchSampling {
    /// The number of branch stacks that the CPU recorded.
    pub branch_stacks: u64,
    /// The number of bursts of instructions that callsite emulated.
    pub bursts: u64,
    /// How many of those bursts ended early, at an instruction or an address that could not be emulated.
    pub cut_bursts: u64,
    /// How long the bursts kept the program's threads stopped.
    pub paused_nanoseconds: u64,
}

impl BranchSampling {
    pub fn and(self, more: Self) -> Self {
        Self {
            branch_stacks: self.branch_stacks.saturating_add(more.branch_stacks),
            bursts: self.bursts.saturating_add(more.bursts),
            cut_bursts: self.cut_bursts.saturating_add(more.cut_bursts),
            paused_nanoseconds: self.paused_nanoseconds.saturating_add(more.paused_nanoseconds),
        }
    }
}
