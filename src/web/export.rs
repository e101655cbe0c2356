//! Exports the page as one HTML file, which embeds the responses that the page would request from a server.

use super::api::{Api, inspection_path};
use super::document::document;
use super::filters::Filters;
use anyhow::Result;
use callsite_analysis::reports::page::precompute::inspections;
use flate2::{Compression, write::GzEncoder};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

/// The API paths that take no ID, which every exported file holds.
const FIXED_PATHS: [&str; 10] = [
    "summary",
    "activity",
    "lines",
    "functions",
    "loops",
    "remarks",
    "flame/down/all",
    "flame/down/own",
    "flame/up/all",
    "flame/up/own",
];

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Embedded {
    /// The response for each API path.
    #[cfg_attr(test, ts(type = "Record<string, unknown>"))]
    responses: BTreeMap<String, Box<RawValue>>,
    /// Maps a path to another path that has the same response, so that it is stored only once.
    #[cfg_attr(test, ts(type = "Record<string, string>"))]
    aliases: BTreeMap<String, String>,
}

/// Returns the HTML document, and a sentence that says what it leaves out.
pub fn export(api: &Api) -> Result<(String, String)> {
    let filters = Filters::default();
    let all = inspections(&api.inspector, &api.select(&filters)?);
    let mut paths = BTreeSet::from(FIXED_PATHS.map(str::to_owned));
    if let Ok((_, changes)) = api.changes() {
        paths.extend(changes.exported_paths());
    }
    for (route, inspection) in &all.kept {
        paths.insert(format!("listing/{}", route.function().0));
        paths.extend(inspection.symbols.iter().map(|copies| format!("symbol/{}", copies.symbol.0)));
    }
    let reports = paths.into_par_iter().map(|path| api.get(&path, &filters).map(|response| (path, response)));
    let inspected = all
        .kept
        .par_iter()
        .map(|(route, inspection)| Ok((inspection_path(route), to_raw_value(inspection)?)));
    let mut responses: BTreeMap<_, _> = reports.chain(inspected).collect::<Result<_>>()?;

    let left_out = format!(
        "The exported file leaves out {} of functions and instances under 0.1%{}, and the filters by \
         thread, time and event. callsite view has them.",
        if api.has_source() { "the source and assembly" } else { "all source, the assembly" },
        if all.is_cut { ", some instances deep in recursion" } else { "" }
    );
    responses.insert("about".to_owned(), api.about(Some(left_out.clone()))?);
    let aliases = all
        .same
        .iter()
        .map(|(route, index)| (inspection_path(route), inspection_path(&all.kept[*index].0)))
        .collect();
    let mut compressor = GzEncoder::new(Vec::new(), Compression::default());
    compressor.write_all(&serde_json::to_vec(&Embedded { responses, aliases })?)?;
    Ok((document(&compressor.finish()?), left_out))
}
