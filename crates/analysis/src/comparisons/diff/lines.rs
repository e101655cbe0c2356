//! The cost of each line of one function in both profiles.

use super::functions;
use super::functions::Row;
use super::noise::RunCosts;
use super::pairing::{Line, Pair};
use super::{AFTER, BEFORE, Comparison, Delta, Overall};
use crate::queries::{find, listing};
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
    /// In the later build. A line that is gone has only its file.
    #[serde(flatten)]
    pub at: Position,
    pub before_line: Option<u32>,
    pub text: Option<String>,
    pub edit: Option<Edit>,
    #[serde(flatten)]
    pub total: Delta,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Edit {
    Added,
    Removed,
    Changed,
}

type Listed = (SourceLine, Option<String>);

/// `wanted` is looked for in the later profile first.
pub fn annotate(comparison: &Comparison, wanted: &str) -> Result<Report<LineByLine>> {
    let profiles = comparison.sides.each_ref().map(|side| side.selection.profile);
    let side = [AFTER, BEFORE].into_iter().find(|side| find::has(profiles[*side], wanted)).unwrap_or(AFTER);
    let pair = comparison.pairing.pair(side, find::function(profiles[side], wanted)?);
    let row = functions::rows(comparison).into_iter().find(|row| row.number == pair.0);
    Ok(lines(comparison, row.with_context(|| format!("`{wanted}` has no samples in either profile"))?))
}

pub fn lines(comparison: &Comparison, function: Row) -> Report<LineByLine> {
    let (pairing, ids) = (&comparison.pairing, comparison.pairing.ids(Pair(function.number)));
    let programs = comparison.sides.each_ref().map(|side| &side.selection.profile.tables);
    let mut costs = BTreeMap::<Line, [RunCosts; 2]>::new();
    let [earlier, later] = [BEFORE, AFTER].map(|side| {
        let listed = ids[side].map(|id| {
            let costly = add_costs(comparison, side, id, &mut costs);
            let listed = listing::lines_of(programs[side], id, pairing.with_code(side, id), &costly);
            Vec::from_iter(listed.into_iter().map(|listed| (pairing.line(side, id, listed.0), listed)))
        });
        listed.unwrap_or_default()
    });
    let missing = |side: usize, listed: &[(Line, Listed)]| {
        MissingSource::among(programs[side], listed.iter().map(|(_, (at, _))| *at))
    };
    let missing_source = if later.is_empty() { missing(BEFORE, &earlier) } else { missing(AFTER, &later) };
    let shifts = BTreeMap::from_iter(costs.keys().copied().zip(comparison.test_rows(costs.values())));

    // Only source that both sides have can show an edit.
    let has_text = |listed: &[(Line, Listed)]| listed.iter().any(|(_, (_, text))| text.is_some());
    let shows_edits = has_text(&earlier) && has_text(&later);
    let lines = merge(earlier, later).into_iter().map(|(line, [old, new])| {
        let before_line = old.as_ref().and_then(|(at, _)| at.line).map(u32::from);
        let old_text = old.and_then(|(_, text)| text);
        let (at, text, edit) = match line {
            Line::Gone(at) => {
                (Position { line: None, ..Position::of(programs[BEFORE], at) }, old_text, Some(Edit::Removed))
            }
            Line::Now(at) => {
                let text = new.map_or_else(|| listing::text_of(programs[AFTER], at), |(_, text)| text);
                let edit = match (&old_text, &text) {
                    (Some(old), Some(new)) => (old.trim() != new.trim()).then_some(Edit::Changed),
                    (None, Some(_)) => ids[BEFORE].filter(|id| pairing.is_new(*id, at)).map(|_| Edit::Added),
                    _ => None,
                };
                (Position::of(programs[AFTER], at), text.or(old_text), edit)
            }
        };
        ChangedLine {
            at,
            before_line,
            text,
            edit: edit.filter(|_| shows_edits),
            total: shifts.get(&line).copied().unwrap_or_default(),
        }
    });
    comparison.report(LineByLine {
        overall: comparison.overall(),
        lines: lines.collect(),
        function,
        missing_source,
    })
}

/// Returns the lines that have a cost on this side.
fn add_costs(
    comparison: &Comparison,
    side: usize,
    function: FunctionId,
    costs: &mut BTreeMap<Line, [RunCosts; 2]>,
) -> BTreeSet<SourceLine> {
    let mut costly = BTreeSet::new();
    for (weighted, measured) in comparison.sides[side].stacks() {
        let frames = comparison.sides[side].selection.profile.frames(weighted.stack);
        let lines =
            BTreeSet::from_iter(frames.filter(|frame| frame.function == function).map(|frame| frame.at));
        for at in lines {
            let line = comparison.pairing.line(side, function, at);
            let both = costs.entry(line).or_insert_with(|| comparison.zero_costs());
            both[side].add(measured);
            costly.insert(at);
        }
    }
    costly
}

/// The later lines in their order. One that only the earlier listing has follows the line that it followed there.
fn merge(earlier: Vec<(Line, Listed)>, later: Vec<(Line, Listed)>) -> Vec<(Line, [Option<Listed>; 2])> {
    let places = BTreeMap::from_iter(later.iter().enumerate().map(|(place, (line, _))| (*line, place + 1)));
    let mut merged = BTreeMap::from_iter(
        later.into_iter().map(|(line, listed)| ((places[&line], 0), (line, [None, Some(listed)]))),
    );
    // The later line that it follows, and by how many lines.
    let mut place = (0, 0);
    for (line, listed) in earlier {
        place = places.get(&line).map_or((place.0, place.1 + 1), |place| (*place, 0));
        merged.entry(place).or_insert((line, [None, None])).1[BEFORE] = Some(listed);
    }
    merged.into_values().collect()
}
