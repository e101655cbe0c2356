//! The reports. Each is a pure function of a profile and a query, and no cost is computed anywhere else.

pub mod annotate;
mod find;
pub mod info;
mod library_paths;
pub mod lines;
mod listing;
mod ownership;
mod report;
mod select;
pub mod stacks;
mod tally;
#[cfg(test)]
mod tests;
pub mod top;
pub mod tree;
mod trust;

pub use ownership::Corrections;
pub use report::{EventTotal, MissingSource, Omitted, Position, Report};
pub use select::{Query, Selection};
