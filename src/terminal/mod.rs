//! Presents reports as text for a terminal. Every cost comes from a report, and none is computed here.
//!
//! Each report has a function that draws it on a [`Page`], using the styled strings of `text` and the columns
//! of `table`.

mod annotate;
mod arrows;
mod assembly;
mod audit;
mod branches;
mod breakdown;
pub mod diff;
mod folds;
mod heap;
mod highlight;
mod info;
mod lines;
mod loops;
mod page;
mod paths;
mod pgo;
mod progress;
mod remarks;
mod source;
mod table;
mod text;
mod top;
mod tree;
mod tune;
mod verify;

pub use annotate::{AnnotateOptions, annotate};
pub use audit::audit;
pub use branches::branch_summary;
pub use heap::{heap, heap_summary};
pub use info::info;
pub use lines::{lines, next_step, summary};
pub use loops::loops;
pub use page::Page;
pub use pgo::{pgo_bolt, pgo_build, pgo_merge, pgo_stats};
pub use progress::StatusLine;
pub use remarks::remarks;
pub use text::ERROR;
pub use top::top;
pub use tree::tree;
pub use tune::tune;
pub use verify::verify;
