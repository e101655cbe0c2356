//! Computes callsite's reports. Each report is a pure function of a profile and a query, and no other crate computes a
//! cost.
//!
//! The four modules are layers. Each uses only those that are listed before it:
//!
//! 1. `queries` selects the samples and the code that a report is about.
//! 2. `diagnostics` words the warnings about a selection.
//! 3. [`reports`] computes the reports on one profile.
//! 4. [`comparisons`] compares a profile with another profile, a binary or the training data of PGO.

pub mod comparisons;
mod diagnostics;
mod queries;
pub mod reports;

pub use queries::amounts::{Amount, EventTotal};
pub use queries::breakdown::Breakdown;
pub use queries::interpreters::fold_interpreters;
pub use queries::ownership::{Correction, Corrections};
pub use queries::select::{Query, Selection};
pub use reports::{MissingSource, Omitted, Position, Report};
