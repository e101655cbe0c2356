//! Decoding a pprof file within limits. Two bytes of it can stand for a hundred in memory, and one
//! number for a long name or a deep chain.

use super::messages as pb;
use crate::import::MAX_STACK_DEPTH;
use anyhow::{Context, Result, ensure};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use rustc_hash::{FxHashMap, FxHashSet};

/// Of samples, their values and labels, locations, their lines, functions and strings together.
const MAX_ENTRIES: usize = 30_000_000;
const LONGEST_CHAIN: usize = 10_000;
const MAX_SAMPLE_TYPES: usize = 1_000;
/// Of all stacks, with their inlined frames.
const MAX_FRAMES: usize = 500_000_000;
/// With each counted as often as it is used.
const MAX_BYTES_OF_NAMES: usize = 512 << 20;
const DAMAGED: &str = "it is cut short or damaged";

/// The number of each field of a message, with its bytes if it is no number.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = Result<(u32, &[u8])>> {
    std::iter::from_fn(move || {
        rest.first()?;
        let field = decode_key(&mut rest).and_then(|(tag, kind)| {
            let mut start = rest;
            skip_field(kind, tag, &mut rest, DecodeContext::default())?;
            let length = if kind == WireType::LengthDelimited { decode_varint(&mut start)? } else { 0 };
            Ok((tag, &start[..length as usize]))
        });
        Some(field.ok().context(DAMAGED))
    })
}

fn count_entries(bytes: &[u8]) -> Result<()> {
    const SAMPLE: u32 = 2;
    const LOCATION: u32 = 4;
    const VALUES: u32 = 2;
    const COMMENTS: u32 = 13;
    let mut entries = 0;
    let mut add = |packed: &[u8]| {
        entries += packed.iter().filter(|byte| **byte < 0x80).count().max(1);
        ensure!(entries <= MAX_ENTRIES, "it has more entries than the limit of {MAX_ENTRIES}");
        Ok(())
    };
    for field in fields(bytes) {
        let (outer, contents) = field?;
        add(if outer == COMMENTS { contents } else { &[] })?;
        for inner in fields(if [SAMPLE, LOCATION].contains(&outer) { contents } else { &[] }) {
            match inner? {
                (VALUES, packed) if outer == SAMPLE => add(packed)?,
                (1, packed) if outer == SAMPLE => ensure!(
                    packed.len() <= 10 * MAX_STACK_DEPTH,
                    "a stack is deeper than the limit of {MAX_STACK_DEPTH} frames"
                ),
                (3 | 4, _) => add(&[])?,
                _ => {}
            }
        }
    }
    Ok(())
}

pub fn decode(bytes: &[u8]) -> Result<pb::Profile> {
    count_entries(bytes)?;
    let file = pb::Profile::decode(bytes).ok().context(DAMAGED)?;
    ensure!(
        file.strings.first().is_some_and(Vec::is_empty),
        "it has no table of strings, and may be cut short"
    );
    ensure!(!file.sample_types.is_empty(), "it has no sample type");
    ensure!(
        file.sample_types.len() <= MAX_SAMPLE_TYPES,
        "it has more sample types than the limit of {MAX_SAMPLE_TYPES}"
    );

    let labels = FxHashSet::from_iter(file.samples.iter().map(|sample| &sample.labels));
    let texts = (labels.into_iter().flatten().flat_map(|label| [label.key, label.text, label.unit]))
        .chain(
            file.functions.iter().flat_map(|function| [function.name, function.system_name, function.file]),
        )
        .chain(file.mappings.iter().flat_map(|mapping| [mapping.file, mapping.build_id]))
        .chain(file.sample_types.iter().flat_map(|each| [each.name, each.unit]))
        .chain(file.comments.iter().copied());
    let bytes: usize =
        texts.filter_map(|index| file.strings.get(usize::try_from(index).ok()?)).map(Vec::len).sum();
    ensure!(
        bytes <= MAX_BYTES_OF_NAMES,
        "its names and labels take more than the limit of {} MB",
        MAX_BYTES_OF_NAMES >> 20
    );

    let chains = FxHashMap::from_iter(
        file.locations.iter().map(|location| (location.id, location.lines.len().max(1))),
    );
    ensure!(
        chains.values().all(|frames| *frames <= LONGEST_CHAIN),
        "a location has more inlined frames than the limit of {LONGEST_CHAIN}"
    );
    let depths = Vec::from_iter(
        file.samples
            .iter()
            .map(|sample| sample.locations.iter().filter_map(|id| chains.get(id)).sum::<usize>()),
    );
    ensure!(
        depths.iter().all(|depth| *depth <= MAX_STACK_DEPTH),
        "a stack is deeper than the limit of {MAX_STACK_DEPTH} frames"
    );
    ensure!(
        depths.iter().sum::<usize>() <= MAX_FRAMES,
        "its stacks have more frames than the limit of {MAX_FRAMES}"
    );
    Ok(file)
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
    let lines = Vec::from_iter((0..LONGEST_CHAIN).map(|_| pb::Line::default()));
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
