//! Works out from the compiler's warnings and remarks how much of a profile it used.

use crate::pgo::counts::{Counts, split_record_name};
use callsite_analysis::reports::exports::line_counts::LineCounts;
use callsite_profile::names;
use callsite_profile::names::Name;
use regex::Regex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

/// A sample profile counts as ignored if the compiler applied at most one part in this many of its counts. Any two programs
/// have a little in common, such as the first lines of `main`.
const MAX_IGNORED_DIVISOR: u64 = 1000;

/// Matches LLVM's warning about a function that the profile does not fit. It captures the reason and the symbol.
static UNMATCHED_WARNING: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(no profile data available for function|control flow change detected \(hash mismatch\)|basic block count change detected \(counter mismatch\)) (\S+) Hash =";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Collects the compiler's diagnostics about the profile during a build.
#[derive(Default)]
pub(super) struct PgoDiagnostics {
    /// The number of branches that got their weights from the profile.
    branches: u64,
    /// How many of those branches are in the user's own code.
    own_branches: u64,
    /// The symbols whose control flow differs from that of their record.
    stale: BTreeSet<String>,
    /// The symbols that have no record.
    missing: BTreeSet<String>,
}

/// How well a profile fitted the code that was built with it.
#[derive(Debug)]
pub struct ProfileUse {
    pub applied: Applied,
    /// Whether the profile had no effect on the user's own code.
    pub is_ignored: bool,
    /// The sum of all counters in the profile.
    pub total: u64,
    /// The functions whose code has changed since the training.
    pub stale: Unmatched,
    /// The functions that the profile has under another hash or file name.
    pub renamed: Unmatched,
    /// The functions that the profile does not have at all.
    pub missing: Unmatched,
}

/// How much of the code the profile was applied to, in the terms in which the compiler tells.
#[derive(Debug)]
pub enum Applied {
    /// The number of branches that got their weights from the profile.
    Branches(u64),
    /// How many of the compiled files have counters in the profile.
    Files { with_profile: usize, all: usize },
    /// The number of lines that got a count from a sample profile, and the sum of those counts.
    Lines { lines: u64, sum: u64 },
}

/// A group of functions that the profile does not fit.
#[derive(Debug, Default)]
pub struct Unmatched {
    /// The functions' names, those with the most counts first.
    pub functions: Vec<String>,
    /// The sum of the functions' counters, which the compiler could not use.
    pub lost: u64,
}

impl PgoDiagnostics {
    /// Records a diagnostic if it is about the profile, and returns whether it was. Such a one need not be shown.
    pub fn record(&mut self, message: &str, is_own_code: bool) -> bool {
        if message.contains(" is true with probability : ") {
            self.branches += 1;
            self.own_branches += u64::from(is_own_code);
            return true;
        }
        let Some(captures) = UNMATCHED_WARNING.captures(message) else { return false };
        self.record_unmatched(&captures[2], captures[1].starts_with("no profile"));
        true
    }

    /// Records a function that the profile lacks, or has with another control flow.
    pub fn record_unmatched(&mut self, symbol: &str, is_missing: bool) {
        if is_missing { &mut self.missing } else { &mut self.stale }.insert(symbol.to_owned());
    }

    /// Combines the diagnostics with the profile's counters, which show how much each mismatch costs.
    pub fn summarize(self, counts: &Counts) -> ProfileUse {
        // A symbol that the compiler found missing was renamed if a record has the same name apart from its hash.
        let missing_names: BTreeSet<String> =
            self.missing.iter().map(|symbol| names::stable_name(symbol)).collect();
        let mut renamed_names = BTreeSet::new();
        let (mut stale, mut renamed) = (BTreeMap::new(), BTreeMap::new());
        for record in &counts.records {
            let (_, symbol) = split_record_name(&record.name);
            if self.stale.contains(symbol) {
                accumulate(stale.entry(symbol).or_default(), record.sum());
            } else if let Some(name) = missing_names.get(&names::stable_name(symbol)) {
                accumulate(renamed.entry(symbol).or_default(), record.sum());
                renamed_names.insert(name);
            }
        }
        let missing =
            self.missing.iter().filter(|symbol| !renamed_names.contains(&names::stable_name(symbol)));
        ProfileUse {
            applied: Applied::Branches(self.branches),
            // A program that only calls a library may have no branch of its own, so that alone proves nothing.
            is_ignored: self.branches == 0 || (self.own_branches == 0 && !self.missing.is_empty()),
            total: counts.total(),
            stale: Unmatched::new(stale),
            renamed: Unmatched::new(renamed),
            missing: Unmatched::new(missing.map(|symbol| (symbol.as_str(), 0)).collect()),
        }
    }
}

/// Collects LLVM's remarks on the counts that it has taken from a sample profile.
#[derive(Default)]
pub(super) struct AppliedSamples {
    lines: u64,
    sum: u64,
}

impl AppliedSamples {
    /// Records a diagnostic if it is such a remark, and returns whether it was.
    pub fn record(&mut self, message: &str) -> bool {
        let number =
            message.split_once("Applied ").and_then(|(_, rest)| rest.split_once(" samples from profile"));
        let Some(count) = number.and_then(|(number, _)| number.parse().ok()) else { return false };
        self.lines += u64::from(count > 0);
        accumulate(&mut self.sum, count);
        true
    }

    pub fn summarize(self, counts: &LineCounts) -> ProfileUse {
        let lines = counts.instances.values().flat_map(|instance| instance.lines.values());
        let total = lines.map(|line| line.count).fold(0, u64::saturating_add);
        ProfileUse {
            // The compiler can apply a count twice, to an inlined copy of a function and to the function itself.
            applied: Applied::Lines { lines: self.lines, sum: self.sum.min(total) },
            is_ignored: self.sum <= total / MAX_IGNORED_DIVISOR,
            total,
            stale: Unmatched::default(),
            renamed: Unmatched::default(),
            missing: Unmatched::default(),
        }
    }
}

fn accumulate(total: &mut u64, count: u64) {
    *total = total.saturating_add(count);
}

impl Unmatched {
    /// Groups symbols, each with the sum of its counters, by the function that they belong to.
    fn new(symbols: BTreeMap<&str, u64>) -> Self {
        let mut functions = BTreeMap::<String, u64>::new();
        for (symbol, sum) in symbols {
            accumulate(functions.entry(Name::of_symbol(symbol).short).or_default(), sum);
        }
        let mut functions = Vec::from_iter(functions);
        functions.sort_by_key(|(_, sum)| std::cmp::Reverse(*sum));
        Self {
            lost: functions.iter().map(|(_, sum)| *sum).fold(0, u64::saturating_add),
            functions: functions.into_iter().map(|(name, _)| name).collect(),
        }
    }
}

#[test]
fn lost_counts_do_not_wrap_around() {
    let lost = Unmatched::new([("first", u64::MAX), ("second", 2)].into()).lost;
    assert_eq!(lost, u64::MAX);
}
