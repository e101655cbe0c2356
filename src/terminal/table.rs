//! Aligned columns that give way, the widest first, until a row fits the terminal.

use super::text::{DIM, Text};
use std::borrow::Cow;

const GAP: &str = "  ";
const NARROWEST: usize = 8;
/// Room for a file name and a line.
const NARROW_PATH: usize = 16;

#[derive(Clone, PartialEq)]
pub enum Column {
    /// Aligned to the right, and never cut.
    Number(Cow<'static, str>),
    /// A name or a path, whose end matters most.
    KeepEnd(Cow<'static, str>),
    KeepStart(Cow<'static, str>),
    KeepBothEnds(Cow<'static, str>),
    /// A path that gives up its folders before any other column gives way.
    Aside(Cow<'static, str>),
}

pub struct Table {
    columns: Vec<Column>,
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

    /// Where a column starts if nothing is cut.
    pub fn start_of(&self, column: usize) -> usize {
        self.widths().iter().take(column).map(|width| width + GAP.len()).sum()
    }

    /// The titles, then a line for each row.
    pub fn lines(self, room: usize) -> Vec<Text> {
        let mut widths = self.widths();
        widths.iter_mut().for_each(|width| *width = room.min(*width));
        let needed = widths.iter().sum::<usize>() + GAP.len() * (widths.len() - 1);
        for _ in room..needed {
            let flexible = widths
                .iter_mut()
                .zip(&self.columns)
                .filter(|(_, column)| !matches!(column, Column::Number(_)));
            let goes_first =
                |width: usize, column: &Column| matches!(column, Column::Aside(_)) && width > NARROW_PATH;
            match flexible.max_by_key(|(width, column)| (goes_first(**width, column), **width)) {
                Some((widest, _)) if *widest > NARROWEST => *widest -= 1,
                _ => break,
            }
        }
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
