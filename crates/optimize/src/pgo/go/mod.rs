//! A CPU profile as Go's compiler sees it: the two innermost locations of each sample, by function name and line.
//!
//! As in pprof, a location is one address, with a frame for each function that is inlined there.

mod edges;
mod merged;
mod no_inline;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub use edges::Edge;
pub use merged::MergeReport;
pub use no_inline::DEFAULT_NO_INLINE;

use callsite_analysis::comparisons::audit::{Heat, Record, Training};
use callsite_profile::names::Name;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The part of a CPU profile that Go's compiler reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Calls {
    /// The weight of each distinct stack. A stack has the frames of at most two locations, the outermost first.
    stacks: BTreeMap<Vec<Frame>, Weight>,
    /// The number of nanoseconds that one sample stands for.
    period: u64,
    /// The name of every function that was on a stack, even beyond its two innermost locations.
    functions: BTreeSet<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Frame {
    node: Node,
    /// Whether the frame belongs to the location that made the call, and not to the one that was sampled.
    is_outer: bool,
}

/// A node of the compiler's call graph. It treats two frames as the same if all of these fields are equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Node {
    name: Arc<str>,
    /// The line on which the function is declared.
    start_line: i64,
    line: i64,
    /// `SAMPLED_ADDRESS` or `OTHER_ADDRESS`. The compiler only asks whether two addresses are equal.
    address: u8,
}

/// The stand-in for the address that was sampled.
const SAMPLED_ADDRESS: u8 = 1;
/// The stand-in for any other address.
const OTHER_ADDRESS: u8 = 2;

/// The cost of a stack, both as a number of samples and as CPU time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Weight {
    /// The number of samples, which is the only figure that the compiler uses.
    pub samples: u64,
    pub nanoseconds: u64,
    /// How many of `samples` are duplicates from a stack that `--no-inline` split. Another stack has their time.
    #[serde(skip)]
    duplicates: u64,
}

impl Weight {
    /// Samples without any time are taken to be duplicates.
    fn new(samples: u64, nanoseconds: u64) -> Self {
        Self { samples, nanoseconds, duplicates: if nanoseconds == 0 { samples } else { 0 } }
    }

    fn without_duplicates(self) -> Self {
        Self { samples: self.samples.saturating_sub(self.duplicates), duplicates: 0, ..self }
    }

    fn add(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
        self.duplicates = self.duplicates.saturating_add(other.duplicates);
    }
}

/// Divides a time by `divisor` and rounds to the nearest whole number, but never to less than one.
fn rounded_quotient(nanoseconds: u128, divisor: u64) -> u64 {
    let divisor = u128::from(divisor.max(1));
    ((nanoseconds + divisor / 2) / divisor).max(1).try_into().unwrap_or(u64::MAX)
}

impl Calls {
    /// Merges profiles at the shortest of their periods.
    ///
    /// The compiler counts samples and ignores time, so a sample with a longer period must count as several.
    pub fn merge(inputs: Vec<Self>) -> Self {
        let period = inputs.iter().map(|input| input.period).min().unwrap_or_default();
        let mut merged = Self { period, ..Self::default() };
        for input in inputs {
            let scaled = |samples: u64| match samples {
                0 => 0,
                _ => rounded_quotient(u128::from(samples) * u128::from(input.period), period),
            };
            for (frames, weight) in input.stacks {
                merged.stacks.entry(frames).or_default().add(Weight {
                    samples: scaled(weight.samples),
                    duplicates: scaled(weight.duplicates),
                    ..weight
                });
            }
            merged.functions.extend(input.functions);
        }
        merged
    }

    /// Returns the weight of the whole profile, without duplicates.
    pub fn total(&self) -> Weight {
        let mut total = Weight::default();
        for weight in self.stacks.values() {
            total.add(weight.without_duplicates());
        }
        total
    }

    /// Returns every function that was on a stack, with the number of samples in which it is innermost.
    pub fn self_samples(&self) -> BTreeMap<String, u64> {
        let mut functions: BTreeMap<String, u64> =
            self.functions.iter().map(|name| (report_name(name), 0)).collect();
        for (frames, weight) in &self.stacks {
            if let Some(innermost) = frames.last()
                && let Some(samples) = functions.get_mut(&report_name(&innermost.node.name))
            {
                *samples = samples.saturating_add(weight.without_duplicates().samples);
            }
        }
        // A location without symbols has the empty name.
        functions.remove("");
        functions
    }

    /// Returns how hot each function was, for `pgo audit`. A function is hot if it is at either end of a hot edge.
    pub fn training(&self) -> Training {
        let edges = self.edges();
        let hot: BTreeSet<String> = edges
            .hot()
            .iter()
            .flat_map(|edge| [report_name(&edge.caller), report_name(&edge.callee)])
            .collect();
        let records = self.self_samples().into_keys().map(|name| {
            let heat = if hot.contains(&name) { Heat::Hot } else { Heat::Cold };
            (name, vec![Record { file: None, heat, is_small: false }])
        });
        Training { is_go: true, records: records.collect() }
    }
}

/// Returns the name that callsite's reports use for a function, without type arguments or the `--no-inline` prefix.
fn report_name(name: &str) -> String {
    Name::of_go(name.strip_prefix(no_inline::PREFIX).unwrap_or(name)).short
}
