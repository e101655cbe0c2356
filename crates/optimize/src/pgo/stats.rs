//! The report of `pgo stats`, which shows what a compiler will conclude from a profile. Its field names are the JSON's.

use super::counts::{Counts, Cutoff, Instrumentation};
use super::go::{Calls, Edge};
use callsite_profile::text::units::{count, percent};
use serde::Serialize;

/// A few loops dominate a training if this many blocks hold `DOMINANT_PERCENT` of all counts.
const DOMINANT_BLOCKS: usize = 10;
const DOMINANT_PERCENT: u128 = 95;
/// The warning about such loops names at most this many functions.
const MAX_NAMED_FUNCTIONS: usize = 3;
/// Go's compiler leaves 1% of the weight cold. With fewer samples than this, one sample is over a tenth of that.
const MIN_SAMPLES: u64 = 1_000;

#[derive(Debug, Serialize)]
pub struct Stats {
    /// The number of functions in the profile.
    pub functions: usize,
    /// The number of those functions that ran.
    pub functions_run: usize,
    /// The sum of all counters of a training, or the number of samples for Go.
    pub total: u64,
    pub hottest: Vec<HotFunction>,
    #[serde(flatten)]
    pub detail: Detail,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct HotFunction {
    pub name: String,
    /// The function's largest counter in a training, or the number of samples in which it is innermost for Go.
    pub count: u64,
    /// The source file, which is given only for a static function.
    pub file: Option<String>,
}

/// The part of the report that depends on the compiler.
#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Detail {
    Llvm { cutoffs: Vec<Cutoff> },
    Gcc { hot_threshold: u64 },
    Go { nanoseconds: u64, edges: HotEdges },
}

/// The call edges that Go's compiler will try to inline.
#[derive(Debug, Serialize)]
pub struct HotEdges {
    /// The number of all edges.
    pub count: usize,
    /// The number of hot edges, of which `hot` may list only the first.
    pub hot_count: usize,
    /// The weight of all edges.
    pub total: u64,
    pub hot: Vec<Edge>,
}

/// Returns the functions that ran, the hottest first.
fn rank(functions: impl Iterator<Item = HotFunction>) -> Vec<HotFunction> {
    let mut functions: Vec<_> = functions.filter(|function| function.count > 0).collect();
    functions.sort_by_key(|function| std::cmp::Reverse(function.count));
    functions
}

pub(super) fn of_counts(counts: &Counts, limit: Option<usize>) -> Stats {
    let functions = counts.max_count_by_function().into_iter();
    let mut hottest = rank(functions.map(|(name, file, count)| HotFunction { name, count, file }));
    let warnings = Vec::from_iter(counts_warning(counts, &hottest));
    hottest.truncate(limit.unwrap_or(usize::MAX));
    Stats {
        functions: counts.records.len(),
        functions_run: counts.records.iter().filter(|record| record.max_count() > 0).count(),
        total: counts.total(),
        hottest,
        detail: match counts.instrumentation {
            Instrumentation::Gcc => Detail::Gcc { hot_threshold: counts.hot_threshold() },
            _ => Detail::Llvm { cutoffs: counts.cutoffs() },
        },
        warnings,
    }
}

/// Warns if nothing ran, or if a few loops raise the hot threshold above other functions that ran.
fn counts_warning(counts: &Counts, ranked: &[HotFunction]) -> Option<String> {
    let (total, threshold) = (counts.total(), counts.hot_threshold());
    if total == 0 {
        return Some(
            "No function ran, so the compiler will treat all code as cold. Run `callsite pgo train` with commands that do real work."
                .to_owned(),
        );
    }
    let mut top_blocks = counts.block_counts();
    top_blocks.truncate(DOMINANT_BLOCKS);
    let top_sum = top_blocks.iter().copied().fold(0, u64::saturating_add);
    let (hot, not_hot) = ranked.split_at(ranked.partition_point(|function| function.count >= threshold));
    if u128::from(top_sum) * 100 < u128::from(total) * DOMINANT_PERCENT || not_hot.is_empty() {
        return None;
    }
    let names: Vec<&str> =
        hot.iter().take(MAX_NAMED_FUNCTIONS).map(|function| function.name.as_str()).collect();
    Some(format!(
        "A few loops hold nearly all the counts: {} are in {}, mainly in {}. A block is hot only if it ran {}, which leaves out {} that ran. If those do the real work, shorten these loops in the training.",
        percent(top_sum, total),
        count(top_blocks.len() as u64, "block"),
        names.join(", "),
        count(threshold, "time"),
        count(not_hot.len() as u64, "function"),
    ))
}

pub(super) fn of_go(calls: &Calls, limit: Option<usize>) -> Stats {
    let limit = limit.unwrap_or(usize::MAX);
    let (self_samples, total, edges) = (calls.self_samples(), calls.total(), calls.edges());
    let functions = self_samples.len();
    let mut hottest =
        rank(self_samples.into_iter().map(|(name, count)| HotFunction { name, count, file: None }));
    hottest.truncate(limit);
    let edges = HotEdges {
        count: edges.all.len(),
        hot_count: edges.hot().len(),
        total: edges.total,
        hot: edges.hot().iter().take(limit).cloned().collect(),
    };
    let mut warnings = Vec::new();
    if total.samples < MIN_SAMPLES {
        warnings.push(format!(
            "With only {}, chance decides which of the lighter edges are hot. Profile for longer, or merge more profiles.",
            count(total.samples, "sample")
        ));
    }
    Stats {
        functions,
        functions_run: functions,
        total: total.samples,
        hottest,
        detail: Detail::Go { nanoseconds: total.nanoseconds, edges },
        warnings,
    }
}
