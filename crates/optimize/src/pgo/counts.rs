//! The counters of a training, and the thresholds that the compiler derives from them.

use callsite_analysis::comparisons::audit;
use callsite_analysis::comparisons::audit::{Heat, Training};
use callsite_profile::names;
use callsite_profile::names::Name;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// LLVM gives a cutoff in millionths of all counts.
const CUTOFF_SCALE: u32 = 1_000_000;
/// LLVM treats the blocks within this cutoff as hot.
const HOT_CUTOFF: u32 = 990_000;
/// LLVM treats the blocks beyond this cutoff as cold.
const COLD_CUTOFF: u32 = 999_999;
const REPORTED_CUTOFFS: [u32; 7] = [500_000, 800_000, 900_000, 950_000, HOT_CUTOFF, 999_000, COLD_CUTOFF];
/// gcc treats a block as hot if its count is above the largest one divided by this, its `hot-bb-count-fraction`.
const GCC_HOT_FRACTION: u64 = 10_000;
/// The early inliner, which runs before the instrumentation, inlines functions of up to about this many counters.
const MAX_PREINLINED_COUNTERS: usize = 4;

/// The contents of an instrumentation profile.
#[derive(Debug)]
pub struct Counts {
    pub records: Vec<Record>,
    pub instrumentation: Instrumentation,
}

/// What added the counters to the program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instrumentation {
    /// rustc's or clang's `-fprofile-generate`.
    LlvmIr,
    /// clang's older `-fprofile-instr-generate`.
    ClangFrontEnd,
    Gcc,
}

/// The counters of one instrumented function.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    /// The hash of the function's control flow graph.
    pub hash: String,
    /// The function's symbol. If the function is local to its compilation unit, the unit's name comes first.
    pub name: String,
    pub counters: Vec<u64>,
}

/// An entry of LLVM's profile summary: the hottest blocks that together hold a given share of all counts.
#[derive(Debug, PartialEq, Serialize)]
pub struct Cutoff {
    pub share: f64,
    /// The number of those blocks.
    pub blocks: usize,
    /// The smallest count among those blocks.
    pub min_count: u64,
    /// Whether this is the cutoff that decides which blocks are hot.
    #[serde(skip)]
    pub is_hot_threshold: bool,
}

/// Splits a record's name into the source file, which only a static C or C++ function has, and the symbol.
///
/// The separator is a semicolon, or a colon before LLVM 18.
pub(crate) fn split_record_name(name: &str) -> (Option<&str>, &str) {
    match name.rsplit_once([';', ':']) {
        Some((unit, symbol)) => (Name::can_be_static(symbol).then_some(unit), symbol),
        None => (None, name),
    }
}

impl Record {
    pub fn max_count(&self) -> u64 {
        self.counters.iter().copied().max().unwrap_or(0)
    }

    pub fn sum(&self) -> u64 {
        self.counters.iter().copied().fold(0, u64::saturating_add)
    }
}

impl Counts {
    /// Returns the count of each block that ran, the largest first.
    pub fn block_counts(&self) -> Vec<u64> {
        let counters = self.records.iter().flat_map(|record| &record.counters);
        let mut counts: Vec<u64> = counters.copied().filter(|count| *count > 0).collect();
        counts.sort_unstable_by_key(|count| std::cmp::Reverse(*count));
        counts
    }

    /// Returns the sum of all counters.
    pub fn total(&self) -> u64 {
        self.records.iter().map(Record::sum).fold(0, u64::saturating_add)
    }

    /// Computes the profile summary as LLVM does. Blocks with equal counts are always on the same side of a cutoff.
    pub fn cutoffs(&self) -> Vec<Cutoff> {
        let (block_counts, total) = (self.block_counts(), u128::from(self.total()));
        let mut equal_groups = block_counts.chunk_by(|a, b| a == b);
        let (mut sum, mut blocks, mut min_count) = (0, 0, 0);
        let mut cutoffs = Vec::new();
        for cutoff in REPORTED_CUTOFFS {
            let needed = total * u128::from(cutoff) / u128::from(CUTOFF_SCALE);
            while sum < needed
                && let Some(group) = equal_groups.next()
            {
                min_count = group[0];
                sum += u128::from(min_count) * group.len() as u128;
                blocks += group.len();
            }
            let share = f64::from(cutoff) / f64::from(CUTOFF_SCALE);
            cutoffs.push(Cutoff { share, blocks, min_count, is_hot_threshold: cutoff == HOT_CUTOFF });
        }
        cutoffs
    }

    /// Returns how often a block must have run for the compiler to treat it as hot.
    pub fn hot_threshold(&self) -> u64 {
        if self.instrumentation == Instrumentation::Gcc {
            return self.records.iter().map(Record::max_count).max().unwrap_or(0) / GCC_HOT_FRACTION + 1;
        }
        self.cutoffs().iter().find(|cutoff| cutoff.is_hot_threshold).map_or(0, |cutoff| cutoff.min_count)
    }

    /// Returns the name, file and largest counter of each function that ran. Its instantiations count as one.
    pub fn max_count_by_function(&self) -> Vec<(String, Option<String>, u64)> {
        let mut functions = BTreeMap::<_, u64>::new();
        for record in self.records.iter().filter(|record| record.max_count() > 0) {
            let (file, symbol) = split_record_name(&record.name);
            let name = Name::of_symbol(symbol);
            let key = (name.short.clone(), name.global_key().to_owned(), file.map(str::to_owned));
            let max_count = functions.entry(key).or_default();
            *max_count = record.max_count().max(*max_count);
        }
        functions.into_iter().map(|((name, _, file), max_count)| (name, file, max_count)).collect()
    }

    /// Returns the records with counts whose function has another symbol or control flow in `later`, the largest first.
    pub fn outdated_by(&self, later: &Self) -> Vec<&Record> {
        let function_of = |record: &Record| {
            let (file, symbol) = split_record_name(&record.name);
            (file.map(str::to_owned), names::stable_name(symbol))
        };
        let later_records: BTreeSet<_> =
            later.records.iter().map(|record| (&record.name, &record.hash)).collect();
        let later_functions: BTreeSet<_> = later.records.iter().map(function_of).collect();
        let is_outdated = |record: &&Record| {
            record.sum() > 0
                && !later_records.contains(&(&record.name, &record.hash))
                && later_functions.contains(&function_of(record))
        };
        let mut outdated: Vec<&Record> = self.records.iter().filter(is_outdated).collect();
        outdated.sort_by_key(|record| std::cmp::Reverse(record.sum()));
        outdated
    }

    /// Returns how hot each function was, for `pgo audit`.
    pub fn training(&self) -> Training {
        let (mut training, threshold) = (Training::default(), self.hot_threshold());
        for record in &self.records {
            let (file, symbol) = split_record_name(&record.name);
            let heat = match record.max_count() {
                0 => Heat::Missed,
                count if count < threshold => Heat::Cold,
                _ => Heat::Hot,
            };
            let is_small = self.instrumentation != Instrumentation::ClangFrontEnd
                && record.counters.len() <= MAX_PREINLINED_COUNTERS;
            let record = audit::Record { file: file.map(str::to_owned), heat, is_small };
            training.records.entry(names::stable_name(symbol)).or_default().push(record);
        }
        training
    }
}
