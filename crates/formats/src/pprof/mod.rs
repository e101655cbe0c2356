//! Reading and writing pprof files, which are `profile.proto` messages and are usually gzipped.

mod differences;
mod functions;
mod limits;
pub mod messages;
pub mod parts;
mod pruning;
mod read;
mod sample_types;
mod stacks;
pub mod units;
mod write;

use crate::import::{GZIP, read_to_limit};
use prost::encoding::WireType;

pub use limits::decode;
pub use read::read;
pub use write::{encode, message, write};

/// The key of the label that holds the name of a sample's thread.
const THREAD_LABEL: &str = "thread";
const PID_LABEL: &str = "pid";
const TID_LABEL: &str = "tid";
/// The name and unit of the sample type that says how many samples a row stands for.
pub const SAMPLES: (&str, &str) = ("samples", "count");

/// Whether these bytes start as an uncompressed pprof file does. Its first field can be any field of `Profile`, and
/// control characters soon follow, which text does not have.
pub fn fits(start: &[u8]) -> bool {
    const LAST_FIELD_NUMBER: u8 = 14;
    // A protobuf key has the field's number above three bits of wire type.
    let is_profile_key = |key: &u8| {
        (1..=LAST_FIELD_NUMBER).contains(&(key >> 3))
            && [WireType::Varint as u8, WireType::LengthDelimited as u8].contains(&(key & 0b111))
    };
    start.first().is_some_and(is_profile_key)
        && start.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
}

/// Decodes the body of a server's response, which may be gzipped.
pub fn decode_response(body: &[u8]) -> anyhow::Result<messages::Profile> {
    let mut expanded = Vec::new();
    let bytes = if body.starts_with(GZIP) {
        read_to_limit(flate2::read::MultiGzDecoder::new(body), &mut expanded)?;
        &expanded
    } else {
        body
    };
    anyhow::ensure!(!bytes.is_empty(), "it is empty");
    anyhow::ensure!(fits(bytes), "it is not a pprof file");
    decode(bytes)
}
