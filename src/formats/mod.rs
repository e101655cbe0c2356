//! Reports and profiles in forms for other programs.

pub mod folded;
pub mod json;
