//! The columns that break a cost down into system time and the states of the wall clock.

use callsite_analysis::Breakdown;

/// A part is negligible unless it is more than the whole cost divided by this number.
const NEGLIGIBLE_DIVISOR: u64 = 100;

/// The column for one part of a [`Breakdown`].
#[derive(Clone, Copy)]
pub struct Part {
    pub title: &'static str,
    cost: fn(&Breakdown) -> Option<u64>,
}

pub const RUNNING: Part = Part { title: "running", cost: |breakdown| breakdown.running };
pub const RUNNABLE: Part = Part { title: "runnable", cost: |breakdown| breakdown.runnable };
pub const BLOCKED: Part = Part { title: "blocked", cost: |breakdown| breakdown.blocked };
pub const GIL: Part = Part { title: "GIL", cost: |breakdown| breakdown.gil };
pub const SYSTEM: Part = Part { title: "system", cost: |breakdown| breakdown.system };

impl Part {
    pub fn is_known(self, breakdown: &Breakdown) -> bool {
        (self.cost)(breakdown).is_some()
    }

    /// Whether the part is large enough, compared with `whole`, for its column to be more than noise.
    pub fn is_notable(self, breakdown: &Breakdown, whole: u64) -> bool {
        self.of(breakdown) > whole / NEGLIGIBLE_DIVISOR
    }

    /// The part's cost, or 0 if it is unknown.
    pub fn of(self, breakdown: &Breakdown) -> u64 {
        (self.cost)(breakdown).unwrap_or(0)
    }
}
