//! The reports. Each is a pure function of a profile and a query, and no cost is computed anywhere else.

pub mod activity;
pub mod annotate;
pub mod assembly;
pub mod audit;
pub mod catalogue;
pub mod diff;
mod find;
pub mod info;
pub mod inspect;
pub mod inspections;
pub mod line_counts;
pub mod lines;
mod listing;
pub mod loops;
mod modules;
mod ownership;
pub mod remarks;
mod report;
mod scope;
mod select;
pub mod stacks;
mod symbols;
mod tally;
#[cfg(test)]
mod tests;
pub mod timeline;
pub mod timings;
pub mod top;
pub mod tree;
mod trust;
pub mod verify;

pub use ownership::{Correction, Corrections};
pub use report::{Amount, EventTotal, MissingSource, Omitted, Position, Report};
pub use select::{Query, Selection};
