//! A profile as Go's compiler sees it: the two innermost locations of each sample, by name and line.

mod edges;
mod merged;
mod no_inline;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub use edges::Edge;
pub use merged::Merged;
pub use no_inline::BADLY_INLINED;

use callsite_analysis::comparisons::audit::{Heat, Record, Training};
use callsite_profile::names::Name;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Calls {
    /// Each stack has its outermost frame first.
    rows: BTreeMap<Vec<Frame>, Weight>,
    /// The nanoseconds that one sample stands for.
    period: u64,
    /// The functions anywhere on a stack.
    ran: BTreeSet<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Frame {
    node: Node,
    /// Whether it is in the location that made the call, and not in the one that was sampled.
    is_outer: bool,
}

/// What the compiler tells frames apart by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Node {
    name: Arc<str>,
    start_line: i64,
    line: i64,
    /// 1 for the sampled address and 2 for any other. Only whether they are equal matters.
    address: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Weight {
    /// What the compiler goes by.
    pub samples: u64,
    pub nanoseconds: u64,
    /// Those of the samples that only carry a renamed call, and whose time is in another row.
    #[serde(skip)]
    repeats: u64,
}

impl Weight {
    fn new(samples: u64, nanoseconds: u64) -> Self {
        Self { samples, nanoseconds, repeats: if nanoseconds == 0 { samples } else { 0 } }
    }

    /// Without the repeats.
    fn timed(self) -> Self {
        Self { samples: self.samples.saturating_sub(self.repeats), repeats: 0, ..self }
    }

    fn add(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
        self.repeats = self.repeats.saturating_add(other.repeats);
    }
}

/// The nearest whole number of periods, and at least one.
fn periods(nanoseconds: u128, period: u64) -> u64 {
    let period = u128::from(period.max(1));
    ((nanoseconds + period / 2) / period).max(1).try_into().unwrap_or(u64::MAX)
}

impl Calls {
    /// The compiler counts samples, so those of a slower clock count for several.
    pub fn merge(inputs: Vec<Self>) -> Self {
        let period = inputs.iter().map(|input| input.period).min().unwrap_or_default();
        let mut merged = Self { period, ..Self::default() };
        for input in inputs {
            let scaled = |samples: u64| match samples {
                0 => 0,
                _ => periods(u128::from(samples) * u128::from(input.period), period),
            };
            for (frames, weight) in input.rows {
                merged.rows.entry(frames).or_default().add(Weight {
                    samples: scaled(weight.samples),
                    repeats: scaled(weight.repeats),
                    ..weight
                });
            }
            merged.ran.extend(input.ran);
        }
        merged
    }

    fn timed_rows(&self) -> impl Iterator<Item = (&Vec<Frame>, Weight)> {
        self.rows.iter().map(|(frames, weight)| (frames, weight.timed()))
    }

    pub fn total(&self) -> Weight {
        let mut total = Weight::default();
        self.timed_rows().for_each(|(_, weight)| total.add(weight));
        total
    }

    /// Every function on a stack, with the samples in which it is innermost.
    pub fn own_samples(&self) -> BTreeMap<String, u64> {
        let mut functions = BTreeMap::from_iter(self.ran.iter().map(|name| (function_of(name), 0u64)));
        for (frames, weight) in self.timed_rows() {
            if let Some(samples) =
                frames.last().and_then(|last| functions.get_mut(&function_of(&last.node.name)))
            {
                *samples = samples.saturating_add(weight.samples);
            }
        }
        functions.remove("");
        functions
    }

    pub fn training(&self) -> Training {
        let edges = self.edges();
        let hot = edges.hot().iter().flat_map(|edge| [&edge.caller, &edge.callee]);
        let hot = BTreeSet::from_iter(hot.map(|name| function_of(name)));
        let records = self.own_samples().into_keys().map(|name| {
            let heat = if hot.contains(&name) { Heat::Hot } else { Heat::Cold };
            (name, vec![Record { file: None, heat, is_small: false }])
        });
        Training { is_go: true, records: records.collect() }
    }
}

/// As callsite's reports name it.
fn function_of(name: &str) -> String {
    Name::of_go(name.strip_prefix(no_inline::PREFIX).unwrap_or(name)).short
}
