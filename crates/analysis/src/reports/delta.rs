//! A cost in two profiles. It is defined here, and not in `comparisons`, because the nodes of a call tree can hold one.

use serde::Serialize;

/// A cost in the earlier and in the later profile. Each is the mean over the runs that were not cut short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Delta {
    pub before: u64,
    pub after: u64,
    /// Whether the difference is larger than the noise.
    pub significant: bool,
}

impl Delta {
    /// The size of the difference, without its sign.
    pub fn size(&self) -> u64 {
        self.after.abs_diff(self.before)
    }

    /// Grades the change for colouring, from -3 for less than half the cost to 3 for more than double. A change that is
    /// not significant has the grade 0.
    pub fn grade(&self) -> i8 {
        let factor = self.before.max(self.after) as f64 / self.before.min(self.after).max(1) as f64;
        let size = match factor {
            _ if !self.significant => 0,
            ..=1.25 => 1,
            ..=2.0 => 2,
            _ => 3,
        };
        if self.after < self.before { -size } else { size }
    }
}
