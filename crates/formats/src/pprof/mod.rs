//! pprof's `profile.proto`, in both directions.

mod differences;
mod functions;
mod limits;
pub mod messages;
mod pruning;
mod read;
pub mod units;
mod write;

pub use limits::decode;
pub use read::read;
pub use write::{encode, message, write};

/// The labels that stand for a sample's thread.
const THREAD_LABEL: &str = "thread";
const ID_LABELS: [&str; 2] = ["pid", "tid"];
/// The sample type that says how many samples a row stands for.
pub const SAMPLES: (&str, &str) = ("samples", "count");
