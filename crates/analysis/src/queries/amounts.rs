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
    /// Whether the profile gives numbers of samples. If it does not, as for Go's heap profile, `samples` counts the
    /// rows of the file.
    pub has_sample_counts: bool,
    /// If the event is about the memory that was live at one moment, the seconds from the start of the run to that moment.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "testing", ts(optional))]
    pub at_seconds: Option<f64>,
}

/// A number of samples, and the sum of their weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Amount {
    pub samples: u64,
    pub total: u64,
}

impl Amount {
    /// The bytes of the heap that no sample accounts for have a cost, but no samples.
    pub(crate) fn is_empty(self) -> bool {
        self == Self::default()
    }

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
    /// For an event of the heap, the variance of the cost that comes from sampling. It is 0 for other events.
    pub variance: f64,
}

/// Half the width of the 95% confidence interval of an estimate with this variance.
pub(crate) fn margin_of_error(variance: f64) -> u64 {
    (1.96 * variance.sqrt()).round() as u64
}
