//! The selected samples in the shapes that exporters need.

pub mod binary_branches;
pub mod line_counts;
pub mod programs;
pub mod stacks;
pub mod timeline;

const FILTERED_BRANCHES: &str = "branch records are added up over all threads, times and callers, so they cannot be \
    filtered. Leave out the filter, or record only the work that you want";
