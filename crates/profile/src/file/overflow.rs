//! What a log says about itself once it can no longer grow.
//!
//! A full disk or `ulimit -f` stops a file from growing, but its bytes can still be overwritten. So a log starts with
//! an uncompressed chunk of fixed size, which callsite overwrites to say how much is missing.

use super::chunk::{Chunk, framed};
use super::tag;
use crate::model::Recording;
use anyhow::Result;
use std::time::Duration;

#[derive(Default)]
pub struct Overflow {
    pub unwritten_samples: u64,
    /// How long the recording has run in all.
    pub wall_nanoseconds: u64,
    /// The `errno` of the write that failed.
    pub error_number: i32,
}

impl Overflow {
    pub fn to_chunk(&self) -> Result<Vec<u8>> {
        let words = [self.unwritten_samples, self.wall_nanoseconds, self.error_number as u64];
        framed(tag::OVERFLOW, words.map(u64::to_le_bytes).as_flattened())
    }

    pub fn from_chunk(chunk: &Chunk) -> Option<Self> {
        let [unwritten_samples, wall_nanoseconds, error] =
            chunk.payload.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
        Some(Self { unwritten_samples, wall_nanoseconds, error_number: error as i32 })
    }

    /// Notes in a recording that was read from a log how much of the run it has.
    pub fn note_in(&self, recording: &mut Recording) {
        let seconds = |nanoseconds| format!("{:.1} s", Duration::from_nanos(nanoseconds).as_secs_f64());
        let metadata = &mut recording.metadata;
        let held = seconds(metadata.usage().wall_nanoseconds);
        metadata.losses.unwritten = self.unwritten_samples;
        metadata.notes.push(match self.unwritten_samples {
            0 => format!("The recording was cut off, or is still running. The profile has only its first {held}."),
            _ => format!(
                "The recording was cut off after {held} of {}, because its file could not grow: {}. Make room or \
                 raise `ulimit -f`, and record again.",
                seconds(self.wall_nanoseconds),
                std::io::Error::from_raw_os_error(self.error_number).kind()
            ),
        });
    }
}
