//! The comparison with an earlier profile, in the form that the page receives.

use super::listing::TokenLengths;
use super::responses::{Flame, MAX_FRAMES};
use crate::highlight::{Highlighter, tab_expander};
use anyhow::{Context, Result};
use callsite_analysis::comparisons::diff::functions;
use callsite_analysis::comparisons::diff::functions::Row;
use callsite_analysis::comparisons::diff::lines;
use callsite_analysis::comparisons::diff::lines::ChangedLine;
use callsite_analysis::comparisons::diff::{Comparison, Delta, Overall, tree};
use callsite_analysis::{EventTotal, MissingSource};
use callsite_formats::diff_text::{CostFormatter, MOVED_ALIKE};
use callsite_profile::FunctionId;
use rustc_hash::FxHashMap;
use serde::Serialize;

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Changes {
    pub event: EventTotal,
    pub overall: Overall,
    /// The verdict with its interval.
    pub verdict: String,
    /// The paragraphs that follow the verdict.
    pub details: Vec<String>,
    pub warnings: Vec<String>,
    /// Whether the costs of functions mean anything. If not, `functions`, `flame` and `frames` are empty.
    pub has_table: bool,
    pub functions: Vec<Row>,
    /// The call tree of both profiles. They share no function IDs, so every node is named by a label.
    pub flame: Flame,
    /// The change in cost of each node of `flame`.
    pub frames: Vec<ChangedFrame>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ChangedFrame {
    /// The number of the frame's function in `Changes::functions`.
    pub id: Option<usize>,
    #[serde(flatten)]
    pub delta: Delta,
    /// The direction and the size of the change, from -3 to 3. It picks the colour of the frame.
    pub grade: i8,
}

/// One function in both profiles, line by line.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ChangedLines {
    /// The function in the later profile.
    pub function: Option<FunctionId>,
    pub lines: Vec<ChangedLine>,
    /// The tokens of each of `lines`.
    pub tokens: Vec<TokenLengths>,
    pub missing_source: Vec<MissingSource>,
}

impl Changes {
    pub fn new(comparison: &Comparison) -> Self {
        let report = functions::functions(comparison, functions::Options::default());
        let overall = report.body.overall;
        let wording = CostFormatter { event: &report.event, overall };
        let moved_alike = report.body.moved_alike.then(|| MOVED_ALIKE.to_owned());
        let mut changes = Self {
            verdict: wording.verdict(),
            details: [wording.details()].into_iter().chain(moved_alike).collect(),
            has_table: wording.has_table(),
            event: report.event,
            overall,
            warnings: report.warnings,
            functions: Vec::new(),
            flame: Flame::default(),
            frames: Vec::new(),
        };
        if changes.has_table {
            let (tree, ids) = tree::tree(comparison, 0.0, Some(MAX_FRAMES));
            let frames = tree.body.nodes.iter().zip(ids).map(|(node, id)| {
                let delta = node.delta.unwrap_or_default();
                ChangedFrame { id, delta, grade: delta.grade() }
            });
            changes.frames = frames.collect();
            changes.flame = tree.body.into();
            changes.functions = report.body.functions;
        }
        changes
    }

    pub fn lines(&self, comparison: &Comparison, id: &str) -> Result<ChangedLines> {
        let row = self
            .functions
            .iter()
            .find(|row| id.parse() == Ok(row.number))
            .context("The profiles have no such function.")?;
        let mut report = lines::lines(comparison, row.clone()).body;
        let mut highlighters = FxHashMap::default();
        let mut tokens = Vec::new();
        let expand_tabs = tab_expander(report.lines.iter().filter_map(|line| line.text.as_deref()));
        for line in &mut report.lines {
            line.text = line.text.as_deref().map(expand_tabs);
            // Removed lines get their own highlighter, so that a comment which one of them opens does not
            // extend over the current source.
            let key = (line.at.file.clone(), line.at.line.is_some());
            let highlighter = highlighters
                .entry(key)
                .or_insert_with(|| line.at.file.as_deref().and_then(Highlighter::for_file));
            tokens.push(TokenLengths::new(highlighter.as_mut(), line.text.as_deref().unwrap_or_default()));
        }
        Ok(ChangedLines {
            function: comparison.later_function(row),
            tokens,
            lines: report.lines,
            missing_source: report.missing_source,
        })
    }

    /// The API paths of this comparison that an exported file holds. A function's lines are included if its change
    /// is notable, or if it costs at least 0.1% of the cheaper profile.
    pub fn exported_paths(&self) -> impl Iterator<Item = String> {
        let min_cost = self.overall.cost.before.min(self.overall.cost.after) / 1000;
        let exported = self
            .functions
            .iter()
            .filter(move |row| row.notable || row.total.before.max(row.total.after) >= min_cost);
        exported.map(|row| format!("changed/{}", row.number)).chain(["changes".to_owned()])
    }
}
