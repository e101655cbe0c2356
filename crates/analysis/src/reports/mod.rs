//! The reports on one profile, and the parts that they share. The field names here and in the reports are those of the
//! JSON output.

pub mod annotate;
pub mod assembly;
pub mod branches;
pub(crate) mod delta;
pub mod exports;
pub mod heap;
pub mod info;
pub mod lines;
pub mod loops;
pub mod page;
pub mod remarks;
#[cfg(test)]
mod tests;
pub mod top;
pub mod tree;

use crate::diagnostics;
use crate::queries::amounts::{Amount, EventTotal};
use crate::queries::select::Selection;
use callsite_profile::{Source, SourceFile, SourceLine, SymbolTables};
use serde::Serialize;
use std::collections::BTreeSet;

/// The body of a report, with the facts that every report gives.
#[derive(Debug, Serialize)]
pub struct Report<Body> {
    pub event: EventTotal,
    /// The samples that the filters kept.
    pub selected: Amount,
    /// The system time that is missing from the event's total, if that is a large part of the CPU time.
    #[serde(skip)]
    pub missing_system_time: Option<u64>,
    /// The number of runs whose costs are added up.
    #[serde(skip)]
    pub summed_runs: usize,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub body: Body,
}

impl<Body> Report<Body> {
    pub fn new(selection: &Selection, body: Body) -> Self {
        Self {
            event: selection.event().clone(),
            selected: selection.amount(),
            missing_system_time: diagnostics::missing_system_time(selection),
            summed_runs: selection.profile.recording.metadata.runs.len(),
            warnings: selection.warnings.get_or_init(|| diagnostics::warnings(selection)).clone(),
            body,
        }
    }
}

/// The rows that a limit left out. `cost` is the cost that belongs to them and to no row that is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Omitted {
    pub rows: usize,
    pub cost: u64,
}

impl Omitted {
    /// Keeps the `limit` rows that rank highest, without changing their order.
    pub(crate) fn keep_costliest<Row, Rank: Ord>(
        rows: &mut Vec<Row>,
        limit: Option<usize>,
        rank: impl Fn(&Row) -> Rank,
        cost: impl Fn(&Row) -> u64,
    ) -> Self {
        let mut numbered = Vec::from_iter(rows.drain(..).enumerate());
        numbered.sort_by_key(|(_, row)| std::cmp::Reverse(rank(row)));
        let omitted = Self::cut(&mut numbered, limit, |(_, row)| cost(row));
        numbered.sort_by_key(|(number, _)| *number);
        rows.extend(numbered.into_iter().map(|(_, row)| row));
        omitted
    }

    /// Keeps the first `limit` rows.
    pub(crate) fn cut<Row>(rows: &mut Vec<Row>, limit: Option<usize>, cost: impl Fn(&Row) -> u64) -> Self {
        let rest = rows.split_off(limit.unwrap_or(usize::MAX).min(rows.len()));
        Self { rows: rest.len(), cost: rest.iter().map(cost).sum() }
    }
}

/// A source file's path and a line in it, either of which may be unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Position {
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Position {
    pub(crate) fn of(tables: &SymbolTables, at: SourceLine) -> Self {
        Self { file: tables.path(at.file).map(str::to_owned), line: at.line.map(u32::from) }
    }

    /// `FILE:LINE` without the folders, or as much of it as is known.
    pub fn brief(&self) -> String {
        let file = self.file.as_deref().map(callsite_profile::names::file_name).unwrap_or_default();
        self.line.map_or_else(|| file.to_owned(), |line| format!("{file}:{line}"))
    }
}

/// A file whose text the profile lacks, and the reason.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct MissingSource {
    pub file: String,
    pub reason: String,
}

impl MissingSource {
    /// The files of these lines whose text is missing.
    pub(crate) fn among(tables: &SymbolTables, lines: impl Iterator<Item = SourceLine>) -> Vec<Self> {
        let files: BTreeSet<_> = lines.filter_map(|at| at.file).collect();
        files.into_iter().filter_map(|file| Self::of(&tables.files[file])).collect()
    }

    pub(crate) fn of(file: &SourceFile) -> Option<Self> {
        let reason = match &file.source {
            Source::Text { .. } => return None,
            Source::NotSampled => "no sample is on its lines",
            Source::Withheld => "left out by --no-source",
            Source::NotOpened => "the profile has only its path. --source-dir or --source-map finds it",
            Source::Unreadable(reason) => reason,
        };
        Some(Self { file: file.path.clone(), reason: reason.to_owned() })
    }
}
