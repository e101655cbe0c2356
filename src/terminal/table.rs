//! A table with aligned columns. If it is wider than the terminal, its widest columns are narrowed until it fits.

use super::text::{DIM, Text};
use std::borrow::Cow;

/// The space between two columns.
pub const GAP: &str = "  ";
/// Narrowing stops at this width.
const MIN_COLUMN_WIDTH: usize = 8;
/// A width that still leaves room for a file name and a line number.
const SHORT_PATH_WIDTH: usize = 16;

/// The title of a column, and the way its cells are shortened when they do not fit.
#[derive(Clone, PartialEq)]
pub enum Column {
    /// The cells are aligned to the right, and are never shortened.
    Number(Cow<'static, str>),
    /// The cells lose their start, which suits qualified names and paths.
    KeepEnd(Cow<'static, str>),
    /// The cells lose their end, which suits source text and sentences.
    KeepStart(Cow<'static, str>),
    /// The cells lose their middle, which suits names with long generic arguments.
    KeepBothEnds(Cow<'static, str>),
    /// The cells are paths of minor interest. They lose their start before any other column is narrowed.
    Aside(Cow<'static, str>),
}

pub struct Table {
    columns: Vec<Column>,
    /// The first row holds the titles.
    rows: Vec<Vec<Text>>,
}

impl Table {
    pub fn new(columns: impl Into<Vec<Column>>) -> Self {
        let columns = columns.into();
        let title = |column: &Column| {
            use Column::*;
            let (Number(title) | KeepEnd(title) | KeepStart(title) | KeepBothEnds(title) | Aside(title)) =
                column;
            Text::new(DIM, title)
        };
        Self { rows: vec![columns.iter().map(title).collect()], columns }
    }

    pub fn row(&mut self, cells: impl Into<Vec<Text>>) {
        self.rows.push(cells.into());
    }

    fn widths(&self) -> Vec<usize> {
        let widest =
            |column| self.rows.iter().filter_map(|row| row.get(column).map(Text::width)).max().unwrap_or(0);
        (0..self.columns.len()).map(widest).collect()
    }

    /// Returns the offset at which a column starts if no column is narrowed.
    pub fn start_of(&self, column: usize) -> usize {
        self.widths().iter().take(column).map(|width| width + GAP.len()).sum()
    }

    /// Returns column widths that fit into `max_width` together, as far as the columns can be narrowed.
    fn fitted_widths(&self, max_width: usize) -> Vec<usize> {
        let mut widths = Vec::from_iter(self.widths().into_iter().map(|width| width.min(max_width)));
        let needed = widths.iter().sum::<usize>() + GAP.len() * (widths.len() - 1);
        // Each round takes one character from one column.
        for _ in max_width..needed {
            let priority = |&index: &usize| {
                let goes_first =
                    matches!(self.columns[index], Column::Aside(_)) && widths[index] > SHORT_PATH_WIDTH;
                (goes_first, widths[index])
            };
            let flexible =
                (0..widths.len()).filter(|&index| !matches!(self.columns[index], Column::Number(_)));
            match flexible.max_by_key(priority) {
                Some(index) if widths[index] > MIN_COLUMN_WIDTH => widths[index] -= 1,
                _ => break,
            }
        }
        widths
    }

    /// Lays the table out as a line of titles, followed by one line for each row.
    pub fn lines(self, max_width: usize) -> Vec<Text> {
        let widths = self.fitted_widths(max_width);
        let line = |row: Vec<Text>| {
            let cells = row.into_iter().zip(&self.columns).zip(&widths).map(|((cell, column), &width)| {
                let padding = Text::spaces(width.saturating_sub(cell.width()));
                match column {
                    Column::Number(_) => padding.then(cell),
                    Column::KeepBothEnds(_) => cell.ends(width).then(padding),
                    Column::KeepEnd(_) | Column::Aside(_) => cell.tail(width).then(padding),
                    Column::KeepStart(_) => cell.head(width).then(padding),
                }
            });
            cells.reduce(|line, cell| line.then(Text::plain(GAP)).then(cell)).unwrap_or_default().trimmed()
        };
        self.rows.into_iter().map(line).collect()
    }
}
