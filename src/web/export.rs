//! The page as one file, with the answers that it would ask a server for.

use super::answerer::{Answerer, Filters, path_of};
use super::document::document;
use anyhow::Result;
use callsite_analysis::reports::page::precompute::inspections;
use flate2::{Compression, write::GzEncoder};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

const REPORTS: [&str; 10] = [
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
pub struct Kept {
    /// By path.
    #[cfg_attr(test, ts(type = "Record<string, unknown>"))]
    answers: BTreeMap<String, Box<RawValue>>,
    /// The paths that have the answer of another.
    #[cfg_attr(test, ts(type = "Record<string, string>"))]
    same: BTreeMap<String, String>,
}

/// The document, and a sentence on what it leaves out.
pub fn export(answerer: &Answerer) -> Result<(String, String)> {
    let filters = Filters::default();
    let all = inspections(&answerer.inspector, &answerer.select(&filters)?);
    let mut paths = BTreeSet::from(REPORTS.map(str::to_owned));
    paths.extend(answerer.changes().iter().flat_map(|(_, changes)| changes.paths()));
    for (route, inspection) in &all.kept {
        paths.extend(["listing", "colours"].map(|kind| format!("{kind}/{}", route.function().0)));
        paths.extend(inspection.symbols.iter().map(|copies| format!("symbol/{}", copies.symbol.0)));
    }
    let asked =
        paths.into_par_iter().map(|path| answerer.answer(&path, &filters).map(|answer| (path, answer)));
    let inspected =
        all.kept.par_iter().map(|(route, inspection)| Ok((path_of(route), to_raw_value(inspection)?)));
    let mut answers: BTreeMap<_, _> = asked.chain(inspected).collect::<Result<_>>()?;

    let left_out = format!(
        "The exported file leaves out {} of functions and instances under 0.1%{}, and the filters by \
         thread, time and event. callsite view has them.",
        if answerer.has_source() { "the source and assembly" } else { "all source, the assembly" },
        if all.is_cut { ", some instances deep in recursion" } else { "" }
    );
    answers.insert("about".to_owned(), answerer.about(Some(left_out.clone()))?);
    let same = all.same.iter().map(|(route, index)| (path_of(route), path_of(&all.kept[*index].0))).collect();
    let mut compressor = GzEncoder::new(Vec::new(), Compression::default());
    compressor.write_all(&serde_json::to_vec(&Kept { answers, same })?)?;
    Ok((document(&compressor.finish()?), left_out))
}
