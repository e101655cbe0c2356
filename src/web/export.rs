//! Exports the page as one HTML file. It embeds the samples, from which the page adds up its costs, and the responses
//! that no filter changes, such as source and assembly.

use super::api::Api;
use super::document::{Chunk, document};
use super::filters::Filters;
use super::responses::MAX_FRAMES;
use anyhow::Result;
use callsite_analysis::reports::page::stored::{StoredProfile, sampled_functions, sampled_symbols, store};
use callsite_profile::text::units;
use callsite_profile::{Profile, SymbolId};
use flate2::{Compression, write::GzEncoder};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use std::collections::BTreeMap;
use std::io::Write;

/// The file holds the assembly of at most this many bytes of machine code, which is about 250,000 instructions.
const MAX_CODE_BYTES: usize = 1 << 20;

/// Responses are compressed in chunks of about this many bytes, and the page unpacks only those that it needs.
const CHUNK_BYTES: usize = 1 << 20;

/// The higher levels take several times as long, and save a fifth.
const COMPRESSION: Compression = Compression::new(2);

/// What the page reads when it opens.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Embedded {
    #[serde(flatten)]
    profile: StoredProfile,
    max_frames: usize,
}

/// An API path and its response.
type Response = (String, Box<RawValue>);

/// Returns the HTML document, and the sentences that say what it leaves out.
pub fn export(api: &Api) -> Result<(String, Option<String>)> {
    let filters = Filters::default();
    let selections = api.select(&filters)?;
    let profile = store(&api.inspector, &selections);
    let (symbols, too_large) = within_limit(api.profile(), sampled_symbols(&selections));
    let listings =
        sampled_functions(&selections).into_iter().map(|function| format!("listing/{}", function.0));
    let mut paths =
        Vec::from_iter(listings.chain(symbols.iter().map(|symbol| format!("symbol/{}", symbol.0))));
    let changes = api.changes().ok().map(|(_, changes)| changes);
    paths.extend(changes.iter().flat_map(|changes| changes.exported_paths()));

    let left_out = left_out(api.profile(), too_large, changes.is_some());
    let first_chunks = || {
        let embedded = to_raw_value(&Embedded { profile, max_frames: MAX_FRAMES })?;
        compress(&[("about".to_owned(), api.about(left_out.clone())?), ("samples".to_owned(), embedded)])
    };
    let other_chunks = || {
        let responses =
            paths.into_par_iter().map(|path| api.get(&path, &filters).map(|response| (path, response)));
        let responses = responses.collect::<Result<Vec<_>>>()?;
        group(&responses).into_par_iter().map(compress).collect::<Result<Vec<_>>>()
    };
    let (first, others) = rayon::join(first_chunks, other_chunks);
    Ok((document(&Vec::from_iter([first?].into_iter().chain(others?))), left_out))
}

/// Keeps the symbols, in their order, as long as their code fits. Also returns the number of the others.
fn within_limit(profile: &Profile, mut symbols: Vec<SymbolId>) -> (Vec<SymbolId>, usize) {
    let (all, mut room) = (symbols.len(), MAX_CODE_BYTES);
    symbols.retain(|symbol| {
        let bytes = profile.tables.symbols[*symbol].pieces.iter().map(|piece| piece.code.len()).sum();
        room.checked_sub(bytes).inspect(|rest| room = *rest).is_some()
    });
    let too_large = all - symbols.len();
    (symbols, too_large)
}

fn left_out(profile: &Profile, symbols: usize, is_comparison: bool) -> Option<String> {
    let parts = [
        (symbols > 0)
            .then(|| format!("the assembly of {} with little cost", units::count(symbols as u64, "symbol"))),
        is_comparison.then(|| "the compared lines of functions under 0.1%".to_owned()),
        (!profile.recording.heap.is_empty())
            .then(|| "what held the memory at other moments than the peak and the end".to_owned()),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    (!parts.is_empty()).then(|| {
        format!("The exported file leaves out {}. `callsite view` shows everything.", parts.join(", and "))
    })
}

/// Splits the responses into runs of about `CHUNK_BYTES`.
fn group(mut responses: &[Response]) -> Vec<&[Response]> {
    let mut groups = Vec::new();
    while !responses.is_empty() {
        let mut bytes = 0;
        let is_full = |(_, response): &Response| {
            bytes += response.get().len();
            bytes >= CHUNK_BYTES
        };
        let (group, rest) =
            responses.split_at(responses.iter().position(is_full).map_or(responses.len(), |last| last + 1));
        groups.push(group);
        responses = rest;
    }
    groups
}

fn compress(responses: &[Response]) -> Result<Chunk> {
    let by_path = BTreeMap::from_iter(responses.iter().map(|(path, response)| (path, response)));
    let mut compressor = GzEncoder::new(Vec::new(), COMPRESSION);
    compressor.write_all(&serde_json::to_vec(&by_path)?)?;
    Ok(Chunk { paths: by_path.into_keys().cloned().collect(), gzipped: compressor.finish()? })
}
