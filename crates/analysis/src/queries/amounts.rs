//! Numbers of samples with their cost: for an event, for a stack, or for any other part of a profile.

use callsite_profile::{StackEnd, StackId, Unit};
use serde::Serialize;

/// All samples of one event in a profile, whatever the filters keep.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct EventTotal {
    pub name: String,
    pub unit: Unit,
    pub samples: u64,
    pub total: u64,
    /// Whether the profile gives numbers of samples. If it does not, as for a heap profile, `samples` counts the rows
    /// of the file.
    pub has_sample_counts: bool,
}

/// A number of samples, and the sum of their weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Amount {
    pub samples: u64,
    pub total: u64,
}

impl Amount {
    pub(crate) fn add(&mut self, other: Self) {
        self.samples += other.samples;
        self.total += other.total;
    }
}

/// A distinct stack, with the selected samples that have it.
#[derive(Clone, Copy)]
pub struct WeightedStack {
    pub stack: StackId,
    pub end: StackEnd,
    pub amount: Amount,
}
