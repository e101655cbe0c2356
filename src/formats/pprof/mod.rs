//! pprof's `profile.proto`, in both directions.

mod functions;
mod limits;
mod messages;
mod read;
mod write;

pub use read::read;
pub use write::write;

/// The labels that stand for a sample's thread.
const THREAD_LABEL: &str = "thread";
const ID_LABELS: [&str; 2] = ["pid", "tid"];
/// The sample type that says how many samples a row stands for.
const SAMPLES: (&str, &str) = ("samples", "count");
