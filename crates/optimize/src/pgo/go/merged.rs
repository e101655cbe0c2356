//! Merges profiles for Go's compiler, and reports what went in and what the compiler will see.

use super::no_inline::Renamed;
use super::{Calls, Weight};
use crate::pgo::stats::{Stats, of_go};
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The report of `pgo merge` and `pgo fetch`. Its field names are the JSON's.
#[derive(Debug, Serialize)]
pub struct MergeReport {
    /// The file that the merged profile is for.
    #[serde(skip)]
    pub output: PathBuf,
    pub inputs: Vec<Input>,
    pub renamed: Vec<Renamed>,
    #[serde(flatten)]
    pub stats: Stats,
}

/// One of the profiles that were merged.
#[derive(Debug, Serialize)]
pub struct Input {
    pub name: String,
    #[serde(flatten)]
    pub weight: Weight,
}

impl MergeReport {
    /// Merges the named profiles, renames the functions that must not be inlined, and returns the result and a report.
    ///
    /// `default_no_inline` holds full names, which need not occur in the profiles. `no_inline` holds what the user
    /// typed, and each entry that has no effect gets a warning. `limit` is the most rows in each list.
    pub fn merge(
        profiles: Vec<(String, Calls)>,
        output: &Path,
        default_no_inline: &[&str],
        no_inline: &[String],
        limit: Option<usize>,
    ) -> Result<(Calls, Self)> {
        let (inputs, profiles) =
            profiles.into_iter().map(|(name, calls)| (Input { name, weight: calls.total() }, calls)).unzip();
        let mut calls = Calls::merge(profiles);
        let matches = no_inline.iter().map(|name| calls.find_function(name)).collect::<Result<Vec<_>>>()?;
        let mut functions: BTreeSet<String> = matches.iter().flatten().cloned().collect();
        functions.extend(default_no_inline.iter().map(|name| name.to_string()));
        let renamed = calls.rename_callees(&functions);

        let mut stats = of_go(&calls, limit);
        for (typed, function) in no_inline.iter().zip(matches) {
            match function {
                None => stats.warnings.push(format!(
                    "--no-inline {typed} matches no function in the profiles. The most similar name is {}.",
                    calls.most_similar_function(typed).unwrap_or_default()
                )),
                Some(name) if renamed.iter().all(|renamed| renamed.name != name) => stats.warnings.push(format!(
                    "No call edge leads to {name}, so --no-inline had nothing to rename. This profile will not get it inlined."
                )),
                Some(_) => {}
            }
        }
        Ok((calls, Self { output: output.to_owned(), inputs, renamed, stats }))
    }
}
