//! pprof's `profile.proto`, in both directions.

mod differences;
mod functions;
mod limits;
pub mod messages;
mod pruning;
mod read;
pub mod units;
mod write;

use crate::import::{GZIP, read_to_limit};

pub use limits::decode;
pub use read::read;
pub use write::{encode, message, write};

/// The labels that stand for a sample's thread.
const THREAD_LABEL: &str = "thread";
const ID_LABELS: [&str; 2] = ["pid", "tid"];
/// The sample type that says how many samples a row stands for.
pub const SAMPLES: (&str, &str) = ("samples", "count");

/// Whether these bytes start as a pprof file does that is not compressed. Its first field can be any of its fourteen:
/// a number, or bytes with their length. No text has the control characters that soon follow.
pub fn fits(start: &[u8]) -> bool {
    let is_field = |key: &u8| (1..=14).contains(&(key >> 3)) && [0, 2].contains(&(key & 7));
    start.first().is_some_and(is_field)
        && start.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
}

/// Decodes what a server sent, which may be gzipped.
pub fn decode_response(sent: &[u8]) -> anyhow::Result<messages::Profile> {
    let mut expanded = Vec::new();
    if sent.starts_with(GZIP) {
        read_to_limit(flate2::read::MultiGzDecoder::new(sent), &mut expanded)?;
    }
    let bytes = if sent.starts_with(GZIP) { &expanded } else { sent };
    anyhow::ensure!(!bytes.is_empty(), "it is empty");
    anyhow::ensure!(fits(bytes), "it is not a pprof file");
    decode(bytes)
}
