//! The selected samples in the shapes that exporters need.

pub mod line_counts;
pub mod stacks;
pub mod timeline;
