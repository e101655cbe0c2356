//! What LLVM's warnings and remarks show of how far it applied a profile.

use super::counts::{Counts, split};
use callsite_profile::names;
use callsite_profile::names::Name;
use regex::Regex;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

static UNMATCHED: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(no profile data available for function|control flow change detected \(hash mismatch\)|basic block count change detected \(counter mismatch\)) (\S+) Hash =";
    Regex::new(pattern).expect("the pattern is valid")
});

#[derive(Default)]
pub(super) struct Reports {
    branches: u64,
    own_branches: u64,
    /// The symbols whose control flow differs from that of their record.
    stale: BTreeSet<String>,
    /// The symbols that have no record.
    missing: BTreeSet<String>,
}

#[derive(Debug, Serialize)]
pub struct Applied {
    /// How many got their weights from the profile.
    pub branches: u64,
    pub is_ignored: bool,
    /// Of all counters.
    pub total: u64,
    /// Those whose code has changed since the training.
    pub stale: Unmatched,
    /// Those that the training has under another hash or file name.
    pub renamed: Unmatched,
    pub missing: Unmatched,
}

#[derive(Debug, Default, Serialize)]
pub struct Unmatched {
    /// Those with the most counts first.
    pub functions: Vec<String>,
    /// Their counts, which the compiler did not use.
    pub lost: u64,
}

impl Reports {
    /// Returns whether the message was on the use of the profile, and so need not be shown.
    pub fn take(&mut self, message: &str, is_own: bool) -> bool {
        if message.contains(" is true with probability : ") {
            self.branches += 1;
            self.own_branches += u64::from(is_own);
            return true;
        }
        let Some(found) = UNMATCHED.captures(message) else { return false };
        let kind = if found[1].starts_with("no profile") { &mut self.missing } else { &mut self.stale };
        kind.insert(found[2].to_owned());
        true
    }

    pub fn against(self, counts: &Counts) -> Applied {
        let lasting = BTreeSet::from_iter(self.missing.iter().map(|symbol| names::lasting(symbol)));
        let (mut stale, mut renamed, mut known) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
        for record in &counts.records {
            let (symbol, sum) = (split(&record.name).1, record.sum());
            if self.stale.contains(symbol) {
                add(stale.entry(symbol).or_default(), sum);
            } else if lasting.contains(&names::lasting(symbol)) {
                add(renamed.entry(symbol).or_default(), sum);
                known.insert(names::lasting(symbol));
            }
        }
        let missing = self.missing.iter().filter(|symbol| !known.contains(&names::lasting(symbol)));
        Applied {
            branches: self.branches,
            // A thin program may have no branch of its own.
            is_ignored: self.branches == 0 || self.own_branches == 0 && !self.missing.is_empty(),
            total: counts.total(),
            stale: Unmatched::of(stale),
            renamed: Unmatched::of(renamed),
            missing: Unmatched::of(missing.map(|symbol| (symbol.as_str(), 0)).collect()),
        }
    }
}

fn add(total: &mut u64, counts: u64) {
    *total = total.saturating_add(counts);
}

impl Unmatched {
    fn of(symbols: BTreeMap<&str, u64>) -> Self {
        let mut functions = BTreeMap::<String, u64>::new();
        for (symbol, sum) in symbols {
            add(functions.entry(Name::of_symbol(symbol).short).or_default(), sum);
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
    let lost = Unmatched::of([("first", u64::MAX), ("second", 2)].into()).lost;
    assert_eq!(lost, u64::MAX);
}
