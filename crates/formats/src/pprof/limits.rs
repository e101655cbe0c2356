//! Decoding a pprof file within limits on memory and time.
//!
//! Two bytes of a file can become a hundred in memory, and one index can stand for a long name or a deep inline chain.
//! So the size of the file does not limit the size of the profile.

use super::messages as pb;
use crate::import::MAX_STACK_DEPTH;
use anyhow::{Context, Result, ensure};
use callsite_profile::logging::LogError;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use rustc_hash::{FxHashMap, FxHashSet};

/// The limit on samples, their values and labels, locations, their lines, functions and strings together.
const MAX_ENTRIES: usize = 30_000_000;
/// The limit on the frames at one location.
const MAX_INLINE_DEPTH: usize = 10_000;
const MAX_SAMPLE_TYPES: usize = 1_000;
/// The limit on the frames of all stacks together, including inlined frames.
const MAX_FRAMES: usize = 500_000_000;
/// The limit on names and labels. A string counts once for each use.
const MAX_STRING_BYTES: usize = 512 << 20;
const DAMAGED: &str = "it is cut short or damaged";

// These are the numbers of fields in `profile.proto`, each named after its message and its field.
const PROFILE_SAMPLE: u32 = 2;
const PROFILE_LOCATION: u32 = 4;
const PROFILE_COMMENT: u32 = 13;
const SAMPLE_LOCATION_ID: u32 = 1;
const SAMPLE_VALUE: u32 = 2;
const SAMPLE_LABEL: u32 = 3;
const LOCATION_ADDRESS: u32 = 3;
const LOCATION_LINE: u32 = 4;

const MAX_VARINT_BYTES: usize = 10;
/// This bit is set in every byte of a varint but its last.
const VARINT_CONTINUES: u8 = 0x80;

/// Takes the next field off a message. Returns its number, and its bytes if it is length-delimited.
fn take_field<'a>(message: &mut &'a [u8]) -> Result<(u32, &'a [u8]), prost::DecodeError> {
    let (number, wire_type) = decode_key(message)?;
    let mut value = *message;
    // This also checks that the message is long enough to hold the field.
    skip_field(wire_type, number, message, DecodeContext::default())?;
    let length = if wire_type == WireType::LengthDelimited { decode_varint(&mut value)? } else { 0 };
    Ok((number, &value[..length as usize]))
}

/// Returns how many numbers a repeated field holds. One that is not packed has no bytes here, and holds one.
fn packed_length(packed: &[u8]) -> usize {
    packed.iter().filter(|byte| **byte & VARINT_CONTINUES == 0).count().max(1)
}

/// Counts the entries of an encoded profile without allocating them.
fn check_entries(mut profile: &[u8]) -> Result<()> {
    let mut entries = 0;
    while !profile.is_empty() {
        let (outer, mut contents) =
            take_field(&mut profile).ok_or_log("decode a pprof field").context(DAMAGED)?;
        entries += if outer == PROFILE_COMMENT { packed_length(contents) } else { 1 };
        while [PROFILE_SAMPLE, PROFILE_LOCATION].contains(&outer) && !contents.is_empty() {
            let (inner, packed) =
                take_field(&mut contents).ok_or_log("decode a pprof field").context(DAMAGED)?;
            match (outer, inner) {
                (PROFILE_SAMPLE, SAMPLE_LOCATION_ID) => ensure!(
                    packed.len() <= MAX_VARINT_BYTES * MAX_STACK_DEPTH,
                    "a stack is deeper than the limit of {MAX_STACK_DEPTH} frames"
                ),
                (PROFILE_SAMPLE, SAMPLE_VALUE) => entries += packed_length(packed),
                (PROFILE_SAMPLE, SAMPLE_LABEL) | (PROFILE_LOCATION, LOCATION_ADDRESS | LOCATION_LINE) => {
                    entries += 1
                }
                _ => {}
            }
        }
        ensure!(entries <= MAX_ENTRIES, "it has more entries than the limit of {MAX_ENTRIES}");
    }
    Ok(())
}

/// Decodes an uncompressed pprof file, and refuses one that exceeds a limit.
pub fn decode(bytes: &[u8]) -> Result<pb::Profile> {
    check_entries(bytes)?;
    let file = pb::Profile::decode(bytes).ok_or_log("decode the pprof file").context(DAMAGED)?;
    ensure!(
        file.strings.first().is_some_and(Vec::is_empty),
        "it has no table of strings, and may be cut short"
    );
    ensure!(!file.sample_types.is_empty(), "it has no sample type");
    ensure!(
        file.sample_types.len() <= MAX_SAMPLE_TYPES,
        "it has more sample types than the limit of {MAX_SAMPLE_TYPES}"
    );
    check_string_bytes(&file)?;
    check_frames(&file)?;
    Ok(file)
}

fn check_string_bytes(file: &pb::Profile) -> Result<()> {
    // Samples with the same labels share one copy of them.
    let labels = FxHashSet::from_iter(file.samples.iter().map(|sample| &sample.labels));
    let string_indexes = (labels.into_iter().flatten().flat_map(|label| [label.key, label.text, label.unit]))
        .chain(
            file.functions.iter().flat_map(|function| [function.name, function.system_name, function.file]),
        )
        .chain(file.mappings.iter().flat_map(|mapping| [mapping.file, mapping.build_id]))
        .chain(file.sample_types.iter().flat_map(|sample_type| [sample_type.name, sample_type.unit]))
        .chain(file.comments.iter().copied());
    let bytes: usize =
        string_indexes.filter_map(|index| file.strings.get(usize::try_from(index).ok()?)).map(Vec::len).sum();
    ensure!(
        bytes <= MAX_STRING_BYTES,
        "its names and labels take more than the limit of {} MB",
        MAX_STRING_BYTES >> 20
    );
    Ok(())
}

fn check_frames(file: &pb::Profile) -> Result<()> {
    let inline_depths = FxHashMap::from_iter(
        file.locations.iter().map(|location| (location.id, location.lines.len().max(1))),
    );
    ensure!(
        inline_depths.values().all(|frames| *frames <= MAX_INLINE_DEPTH),
        "a location has more inlined frames than the limit of {MAX_INLINE_DEPTH}"
    );
    let depths = Vec::from_iter(
        file.samples
            .iter()
            .map(|sample| sample.locations.iter().filter_map(|id| inline_depths.get(id)).sum::<usize>()),
    );
    ensure!(
        depths.iter().all(|depth| *depth <= MAX_STACK_DEPTH),
        "a stack is deeper than the limit of {MAX_STACK_DEPTH} frames"
    );
    ensure!(
        depths.iter().sum::<usize>() <= MAX_FRAMES,
        "its stacks have more frames than the limit of {MAX_FRAMES}"
    );
    Ok(())
}

#[test]
fn a_small_file_cannot_stand_for_a_huge_profile() {
    let refusal = |samples, locations| {
        let (sample_types, strings) = (vec![pb::ValueType::default()], vec![Vec::new(), vec![b'x'; 1 << 20]]);
        decode(
            &pb::Profile { sample_types, strings, samples, locations, ..Default::default() }.encode_to_vec(),
        )
        .unwrap_err()
        .to_string()
    };
    let lines = Vec::from_iter((0..MAX_INLINE_DEPTH).map(|_| pb::Line::default()));
    let deep = pb::Sample { locations: vec![1; 11], ..Default::default() };
    assert!(
        refusal(vec![deep], vec![pb::Location { id: 1, lines, ..Default::default() }])
            .contains("deeper than the limit")
    );
    let labels = vec![pb::Label { text: 1, ..Default::default() }; 600];
    assert!(
        refusal(vec![pb::Sample { labels, ..Default::default() }], Vec::new()).contains("names and labels")
    );
    let values = vec![1; MAX_ENTRIES];
    assert!(refusal(vec![pb::Sample { values, ..Default::default() }], Vec::new()).contains("more entries"));
}
