//! What every report has in common. Field names here and in the reports are those of the JSON.

pub mod annotate;
pub mod assembly;
pub mod exports;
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
use crate::queries::select::Selection;
use callsite_profile::{Source, SourceFile, SourceLine, SymbolTables, Unit};
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(Debug, Serialize)]
pub struct Report<Body> {
    pub event: EventTotal,
    /// What the filters kept.
    pub selected: Amount,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub body: Body,
}

impl<Body> Report<Body> {
    pub fn new(selection: &Selection, body: Body) -> Self {
        Self {
            event: selection.event().clone(),
            selected: selection.amount(),
            warnings: selection.warnings.get_or_init(|| diagnostics::warnings(selection)).clone(),
            body,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct EventTotal {
    pub name: String,
    pub unit: Unit,
    pub samples: u64,
    pub total: u64,
    /// If false, as for a heap profile, `samples` counts the rows of the file.
    pub has_sample_counts: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Amount {
    pub samples: u64,
    pub total: u64,
}

impl Amount {
    pub(crate) fn add(&mut self, other: Self) {
        self.samples += other.samples;
        self.total += other.total;
    }
}

/// The rows that a limit left out, and the cost that is theirs alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Omitted {
    pub rows: usize,
    pub cost: u64,
}

impl Omitted {
    /// The rows that are kept stay in their order.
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

    /// Keeps the first rows.
    pub(crate) fn cut<Row>(rows: &mut Vec<Row>, limit: Option<usize>, cost: impl Fn(&Row) -> u64) -> Self {
        let rest = rows.split_off(limit.unwrap_or(usize::MAX).min(rows.len()));
        Self { rows: rest.len(), cost: rest.iter().map(cost).sum() }
    }
}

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

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct MissingSource {
    pub file: String,
    pub reason: String,
}

impl MissingSource {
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
