//! Merging profiles for the compiler, with a report of what went in and what it will see.

use super::no_inline::Blocked;
use super::{Calls, Weight};
use crate::pgo::stats::{Stats, of_go};
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(Debug, Serialize)]
pub struct Merged {
    pub inputs: Vec<Input>,
    pub renamed: Vec<Blocked>,
    #[serde(flatten)]
    pub stats: Stats,
}

#[derive(Debug, Serialize)]
pub struct Input {
    pub name: String,
    #[serde(flatten)]
    pub weight: Weight,
}

impl Merged {
    /// `defaults` are full names that need not be there. `wanted` is what the user typed.
    pub fn of(
        inputs: Vec<(String, Calls)>,
        defaults: &[&str],
        wanted: &[String],
        limit: Option<usize>,
    ) -> Result<(Calls, Self)> {
        let (inputs, all) =
            inputs.into_iter().map(|(name, calls)| (Input { name, weight: calls.total() }, calls)).unzip();
        let mut calls = Calls::merge(all);
        let found = wanted.iter().map(|name| calls.find(name)).collect::<Result<Vec<_>>>()?;
        let names = found.iter().flatten().cloned().chain(defaults.iter().map(|name| (*name).to_owned()));
        let renamed = calls.block(&BTreeSet::from_iter(names));
        let mut stats = of_go(&calls, limit);
        for (wanted, found) in wanted.iter().zip(found) {
            stats.warnings.extend(match found {
                None => Some(format!(
                    "--no-inline {wanted} matches no function of the profiles. The nearest is {}.",
                    calls.nearest(wanted).unwrap_or_default()
                )),
                Some(name) if renamed.iter().all(|blocked| blocked.name != name) => {
                    Some(format!("No edge leads to {name}, so there was nothing to rename. This profile does not get it inlined."))
                }
                Some(_) => None,
            });
        }
        Ok((calls, Self { inputs, renamed, stats }))
    }
}
