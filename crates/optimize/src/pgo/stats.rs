//! `pgo stats`: what a compiler will make of a profile.

use super::go::{Calls, Edge};
use super::llvm::{Counts, CutOff};
use callsite_profile::text::units::{count, percent};
use serde::Serialize;

/// This many blocks are a few loops, and this percentage of the counts is nearly all.
const FEW_BLOCKS: usize = 10;
const NEARLY_ALL: u128 = 95;
/// With fewer samples, one alone is over a tenth of the 1% that the compiler leaves cold.
const FEW_SAMPLES: u64 = 1_000;

#[derive(Debug, Serialize)]
pub struct Stats {
    pub functions: usize,
    pub functions_run: usize,
    /// Of all counters, or of all samples.
    pub total: u64,
    pub hottest: Vec<Hot>,
    #[serde(flatten)]
    pub detail: Detail,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Hot {
    pub name: String,
    /// The largest of its counters, or the samples in which it is innermost.
    pub count: u64,
    /// For a static function.
    pub file: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Detail {
    Llvm { cutoffs: Vec<CutOff> },
    Go { nanoseconds: u64, edges: HotEdges },
}

#[derive(Debug, Serialize)]
pub struct HotEdges {
    pub count: usize,
    pub hot_count: usize,
    /// The weight of all edges.
    pub total: u64,
    pub hot: Vec<Edge>,
}

fn hottest(functions: impl Iterator<Item = Hot>, limit: Option<usize>) -> Vec<Hot> {
    let mut functions = Vec::from_iter(functions.filter(|function| function.count > 0));
    functions.sort_by_key(|function| std::cmp::Reverse(function.count));
    functions.truncate(limit.unwrap_or(usize::MAX));
    functions
}

pub(super) fn of_llvm(counts: &Counts, limit: Option<usize>) -> Stats {
    let functions = counts.largest_by_function().into_iter();
    let functions = hottest(functions.map(|(name, file, count)| Hot { name, count, file }), None);
    let (blocks, total, threshold) = (counts.blocks(), counts.total(), counts.hot_threshold());
    let few = blocks.iter().take(FEW_BLOCKS).copied().fold(0, u64::saturating_add);
    let demoted = functions.iter().filter(|function| function.count < threshold).count();
    let mut warnings = Vec::new();
    if total == 0 {
        warnings.push("No function ran, so the compiler will take all code to be cold.".to_owned());
    } else if u128::from(few) * 100 >= u128::from(total) * NEARLY_ALL && demoted > 0 {
        let hot = Vec::from_iter(functions.iter().take_while(|function| function.count >= threshold).take(3));
        warnings.push(format!(
            "A few loops hold nearly all the counts: {} are in {}, led by {}. Only a block that ran {} is hot, which leaves out {} that ran. If those do the real work, shorten these loops in the training.",
            percent(few, total),
            count(blocks.len().min(FEW_BLOCKS) as u64, "block"),
            Vec::from_iter(hot.iter().map(|function| function.name.as_str())).join(", "),
            count(threshold, "time"),
            count(demoted as u64, "function"),
        ));
    }
    Stats {
        functions: counts.records.len(),
        functions_run: counts.records.iter().filter(|record| record.largest() > 0).count(),
        total,
        hottest: hottest(functions.into_iter(), limit),
        detail: Detail::Llvm { cutoffs: counts.cut_offs() },
        warnings,
    }
}

pub(super) fn of_go(calls: &Calls, limit: Option<usize>) -> Stats {
    let (functions, total, edges) = (calls.own_samples(), calls.total(), calls.edges());
    let few = format!(
        "With only {}, chance decides which of the lighter edges are hot. Profile for longer, or merge more profiles.",
        count(total.samples, "sample")
    );
    let edges = HotEdges {
        count: edges.all.len(),
        hot_count: edges.hot().len(),
        total: edges.total,
        hot: edges.hot().iter().take(limit.unwrap_or(usize::MAX)).cloned().collect(),
    };
    Stats {
        functions: functions.len(),
        functions_run: functions.len(),
        total: total.samples,
        hottest: hottest(functions.into_iter().map(|(name, count)| Hot { name, count, file: None }), limit),
        detail: Detail::Go { nanoseconds: total.nanoseconds, edges },
        warnings: Vec::from_iter((total.samples < FEW_SAMPLES).then_some(few)),
    }
}
