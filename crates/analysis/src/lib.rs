//! The reports. Each is a pure function of a profile and a query, and no cost is computed anywhere else.

pub mod comparisons;
mod diagnostics;
mod queries;
pub mod reports;

pub use queries::ownership::{Correction, Corrections};
pub use queries::select::{Query, Selection};
pub use reports::{Amount, EventTotal, MissingSource, Omitted, Position, Report};
