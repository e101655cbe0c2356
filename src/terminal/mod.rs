//! Reports as text for a terminal. Nothing here computes a cost.

mod annotate;
mod highlight;
mod info;
mod lines;
mod page;
mod paths;
mod progress;
mod table;
mod text;
mod top;
mod tree;

pub use annotate::annotate;
pub use info::info;
pub use lines::{lines, next_step, summary};
pub use page::Page;
pub use progress::StatusLine;
pub use text::{ERROR, harmless};
pub use top::top;
pub use tree::tree;
