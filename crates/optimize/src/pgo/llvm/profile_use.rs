//! Works out from LLVM's warnings and remarks how much of a profile the compiler used.

use super::counts::{Counts, split_record_name};
use callsite_profile::names;
use callsite_profile::names::Name;
use regex::Regex;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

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
#[derive(Debug, Serialize)]
pub struct ProfileUse {
    /// The number of branches that got their weights from the profile.
    pub branches: u64,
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

/// A group of functions that the profile does not fit.
#[derive(Debug, Default, Serialize)]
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
        let (reason, symbol) = (&captures[1], captures[2].to_owned());
        if reason.starts_with("no profile") {
            self.missing.insert(symbol);
        } else {
            self.stale.insert(symbol);
        }
        true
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
            branches: self.branches,
            // A program that only calls a library may have no branch of its own, so that alone proves nothing.
            is_ignored: self.branches == 0 || (self.own_branches == 0 && !self.missing.is_empty()),
            total: counts.total(),
            stale: Unmatched::new(stale),
            renamed: Unmatched::new(renamed),
            missing: Unmatched::new(missing.map(|symbol| (symbol.as_str(), 0)).collect()),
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
