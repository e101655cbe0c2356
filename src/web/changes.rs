//! A comparison as the page gets it.

use super::answers::{Flame, MAX_FRAMES, token_lengths};
use crate::highlight::{Highlighter, Token, untabbed};
use anyhow::{Context, Result};
use callsite_analysis::comparisons::diff::functions;
use callsite_analysis::comparisons::diff::functions::Row;
use callsite_analysis::comparisons::diff::lines;
use callsite_analysis::comparisons::diff::lines::ChangedLine;
use callsite_analysis::comparisons::diff::{Comparison, Delta, Overall, tree};
use callsite_analysis::{EventTotal, MissingSource};
use callsite_formats::diff_text::{MOVED_ALIKE, Wording};
use callsite_profile::FunctionId;
use rustc_hash::FxHashMap;
use serde::Serialize;

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Changes {
    pub event: EventTotal,
    pub overall: Overall,
    pub headline: String,
    pub warnings: Vec<String>,
    pub functions: Vec<Row>,
    /// Its frames are all labels.
    pub flame: Flame,
    /// For each frame.
    pub frames: Vec<ChangedFrame>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ChangedFrame {
    /// One of `functions`.
    pub id: Option<usize>,
    #[serde(flatten)]
    pub shift: Delta,
    pub grade: i8,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ChangedLines {
    /// The function in the later profile.
    pub function: Option<FunctionId>,
    pub lines: Vec<ChangedLine>,
    pub colours: Vec<Vec<(Token, usize)>>,
    pub missing_source: Vec<MissingSource>,
}

impl Changes {
    pub fn new(comparison: &Comparison) -> Self {
        let report = functions::functions(comparison, functions::Options::default());
        let (tree, ids) = tree::tree(comparison, 0.0, Some(MAX_FRAMES));
        let frames = tree.body.nodes.iter().zip(ids).map(|(node, id)| {
            let shift = node.shift.unwrap_or_default();
            ChangedFrame { id, shift, grade: shift.grade() }
        });
        let overall = report.body.overall;
        let mut warnings = report.warnings;
        warnings.extend(report.body.moved_alike.then(|| MOVED_ALIKE.to_owned()));
        Self {
            headline: Wording { event: &report.event, overall }.headline(),
            event: report.event,
            overall,
            warnings,
            functions: report.body.functions,
            frames: frames.collect(),
            flame: tree.body.into(),
        }
    }

    pub fn lines(&self, comparison: &Comparison, id: &str) -> Result<ChangedLines> {
        let row = self
            .functions
            .iter()
            .find(|row| id.parse() == Ok(row.number))
            .context("The profiles have no such function.")?;
        let mut report = lines::lines(comparison, row.clone()).body;
        let mut highlighters = FxHashMap::default();
        let colours = report.lines.iter_mut().map(|line| {
            line.text = line.text.as_deref().map(untabbed);
            // A line that is gone must not open a comment for those that follow.
            let key = (line.at.file.clone(), line.at.line.is_some());
            let highlighter = highlighters
                .entry(key)
                .or_insert_with(|| line.at.file.as_deref().and_then(Highlighter::for_file));
            token_lengths(highlighter.as_mut(), line.text.as_deref().unwrap_or_default())
        });
        Ok(ChangedLines {
            function: comparison.later_function(row),
            colours: colours.collect(),
            lines: report.lines,
            missing_source: report.missing_source,
        })
    }

    /// Of the functions whose lines an exported file holds.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        let least = self.overall.cost.before.min(self.overall.cost.after) / 1000;
        let kept = self
            .functions
            .iter()
            .filter(move |row| row.notable || row.total.before.max(row.total.after) >= least);
        kept.map(|row| format!("changed/{}", row.number)).chain(["changes".to_owned()])
    }
}
