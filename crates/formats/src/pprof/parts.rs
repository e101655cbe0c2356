//! Writing summed stacks as several pprof messages, each of which fits a server's limits.

use super::messages as pb;
use super::write::message_of_rows;
use callsite_analysis::reports::exports::stacks::{StackCosts, Sum};
use prost::Message;
use rustc_hash::FxHashSet;

#[derive(Clone, Copy)]
pub struct Limits {
    /// The size of a message before it is compressed.
    pub bytes: usize,
    pub rows: usize,
    /// The number of locations in a stack. A deeper stack keeps its innermost ones.
    pub depth: usize,
}

/// A message with some of the rows. It exceeds `Limits::bytes` only if it has a single row.
pub struct Part {
    pub message: pb::Profile,
    /// The number of samples that the rows stand for.
    pub samples: u64,
}

pub fn split(summed: &StackCosts, limits: Limits) -> Vec<Part> {
    let mut parts = Vec::new();
    for rows in summed.rows.chunks(limits.rows) {
        add_parts(summed, rows, limits, &mut parts);
    }
    parts
}

fn add_parts(summed: &StackCosts, rows: &[Sum], limits: Limits, parts: &mut Vec<Part>) {
    let recording = &summed.profile.recording;
    let locations = rows.iter().flat_map(|row| recording.locations_of(row.stack));
    let modules = FxHashSet::from_iter(locations.map(|location| recording.locations[location].module));
    let mut message = message_of_rows(summed, rows, |module| modules.contains(&module));
    for sample in &mut message.samples {
        sample.locations.truncate(limits.depth);
    }
    let size = message.encoded_len();
    if size <= limits.bytes || rows.len() == 1 {
        parts.push(Part { message, samples: rows.iter().map(|row| row.samples).sum() });
    } else {
        for fewer in rows.chunks(rows.len().div_ceil(size.div_ceil(limits.bytes))) {
            add_parts(summed, fewer, limits, parts);
        }
    }
}
