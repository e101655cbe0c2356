//! The cost of each line of one function in both profiles.

use super::functions::{self, Row};
use super::pairing::{Line, Pair};
use super::run_costs::RunCosts;
use super::side::{AFTER, BEFORE};
use super::{Comparison, Delta, Overall};
use crate::queries::{by_name, listing};
use crate::reports::{MissingSource, Position, Report};
use anyhow::{Context, Result};
use callsite_profile::{FunctionId, SourceLine};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Serialize)]
pub struct LineByLine {
    #[serde(flatten)]
    pub overall: Overall,
    pub function: Row,
    pub lines: Vec<ChangedLine>,
    pub missing_source: Vec<MissingSource>,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct ChangedLine {
    /// The line's position in the later build. A line that was removed has only its file.
    #[serde(flatten)]
    pub at: Position,
    pub before_line: Option<u32>,
    pub text: Option<String>,
    pub edit: Option<Edit>,
    #[serde(flatten)]
    pub total: Delta,
}

/// How a line's text differs between the two builds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Edit {
    Added,
    Removed,
    Changed,
}

/// A line of one side's listing, with its text if the profile has that.
type ListedLine = (SourceLine, Option<String>);

/// Compares the lines of the function that the user's text `wanted` names. The later profile is searched first.
pub fn annotate(comparison: &Comparison, wanted: &str) -> Result<Report<LineByLine>> {
    let profiles = comparison.sides.each_ref().map(|side| side.selection.profile);
    let side =
        [AFTER, BEFORE].into_iter().find(|side| by_name::has(profiles[*side], wanted)).unwrap_or(AFTER);
    let pair = comparison.pairing.pair(side, by_name::function(profiles[side], wanted)?);
    let row = functions::rows(comparison).into_iter().find(|row| row.number == pair.0);
    Ok(lines(comparison, row.with_context(|| format!("`{wanted}` has no samples in either profile"))?))
}

/// Compares the lines of the function in one row of the table of functions.
pub fn lines(comparison: &Comparison, function: Row) -> Report<LineByLine> {
    let (pairing, ids) = (&comparison.pairing, comparison.pairing.ids(Pair(function.number)));
    let tables = comparison.sides.each_ref().map(|side| &side.selection.profile.tables);
    let mut costs = BTreeMap::<Line, [RunCosts; 2]>::new();
    let [earlier, later] = [BEFORE, AFTER].map(|side| {
        let listed = ids[side].map(|id| {
            let costly = add_costs(comparison, side, id, &mut costs);
            let listed = listing::lines_of(
                &mut listing::SourceCache::new(tables[side]),
                id,
                pairing.with_code(side, id),
                &costly,
            );
            Vec::from_iter(listed.into_iter().map(|listed| (pairing.line(side, id, listed.0), listed)))
        });
        listed.unwrap_or_default()
    });
    let missing = |side: usize, listed: &[(Line, ListedLine)]| {
        MissingSource::among(tables[side], listed.iter().map(|(_, (at, _))| *at))
    };
    let missing_source = if later.is_empty() { missing(BEFORE, &earlier) } else { missing(AFTER, &later) };
    let deltas = BTreeMap::from_iter(costs.keys().copied().zip(comparison.test_rows(costs.values())));

    // An edit can be shown only if both sides have the source.
    let has_text = |listed: &[(Line, ListedLine)]| listed.iter().any(|(_, (_, text))| text.is_some());
    let shows_edits = has_text(&earlier) && has_text(&later);
    let lines = merge(earlier, later).into_iter().map(|(line, [old, new])| {
        let before_line = old.as_ref().and_then(|(at, _)| at.line).map(u32::from);
        let old_text = old.and_then(|(_, text)| text);
        let (at, text, edit) = match line {
            Line::Gone(at) => {
                (Position { line: None, ..Position::of(tables[BEFORE], at) }, old_text, Some(Edit::Removed))
            }
            Line::Now(at) => {
                let text = new.map_or_else(|| listing::text_of(tables[AFTER], at), |(_, text)| text);
                let edit = match (&old_text, &text) {
                    (Some(old), Some(new)) => (old.trim() != new.trim()).then_some(Edit::Changed),
                    (None, Some(_)) => ids[BEFORE].filter(|id| pairing.is_new(*id, at)).map(|_| Edit::Added),
                    _ => None,
                };
                (Position::of(tables[AFTER], at), text.or(old_text), edit)
            }
        };
        ChangedLine {
            at,
            before_line,
            text,
            edit: edit.filter(|_| shows_edits),
            total: deltas.get(&line).copied().unwrap_or_default(),
        }
    });
    comparison.report(LineByLine {
        overall: comparison.overall(),
        lines: lines.collect(),
        function,
        missing_source,
    })
}

/// Adds one side's cost of each line of the function to `costs`, and returns the lines that have a cost on that side.
fn add_costs(
    comparison: &Comparison,
    side: usize,
    function: FunctionId,
    costs: &mut BTreeMap<Line, [RunCosts; 2]>,
) -> BTreeSet<SourceLine> {
    let mut costly = BTreeSet::new();
    for (weighted, run_costs) in comparison.sides[side].stacks() {
        let frames = comparison.sides[side].selection.profile.frames(weighted.stack);
        let lines =
            BTreeSet::from_iter(frames.filter(|frame| frame.function == function).map(|frame| frame.at));
        for at in lines {
            let line = comparison.pairing.line(side, function, at);
            let both = costs.entry(line).or_insert_with(|| comparison.zero_costs());
            both[side].add(run_costs);
            costly.insert(at);
        }
    }
    costly
}

/// Merges the two listings, in the order of the later one. A line that only the earlier listing has follows the line
/// that it followed there.
fn merge(
    earlier: Vec<(Line, ListedLine)>,
    later: Vec<(Line, ListedLine)>,
) -> Vec<(Line, [Option<ListedLine>; 2])> {
    let positions =
        BTreeMap::from_iter(later.iter().enumerate().map(|(position, (line, _))| (*line, position + 1)));
    let mut merged = BTreeMap::from_iter(
        later.into_iter().map(|(line, listed)| ((positions[&line], 0), (line, [None, Some(listed)]))),
    );
    // A position is that of the last line that the later listing has too, and the number of lines since that one.
    let mut position = (0, 0);
    for (line, listed) in earlier {
        position = positions.get(&line).map_or((position.0, position.1 + 1), |position| (*position, 0));
        merged.entry(position).or_insert((line, [None, None])).1[BEFORE] = Some(listed);
    }
    merged.into_values().collect()
}
