//! Turning a profile's numbers and names into text that people read.

pub mod indentation;
pub mod sanitize;
pub mod units;
