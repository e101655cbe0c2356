//! Adds to the rows of a report the IDs by which the page links to their code.

use crate::reports::loops::SourceLoop;
use callsite_profile::{FunctionId, SourceLine};
use serde::Serialize;

/// A row of a report, with the function and the line that a click on it opens.
#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Linked<Row> {
    pub id: FunctionId,
    pub at: SourceLine,
    #[serde(flatten)]
    pub row: Row,
}

/// A row about a loop. Its line may have no code, or hold several loops, so the page links to it by its key.
#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct LinkedLoop<Row> {
    pub id: FunctionId,
    pub at: SourceLine,
    pub key: String,
    #[serde(flatten)]
    pub row: Row,
}

/// Adds to each row the function and the line that `link` returns for it.
pub fn linked<Row>(rows: Vec<Row>, link: impl Fn(&Row) -> (FunctionId, SourceLine)) -> Vec<Linked<Row>> {
    let add_link = |row| {
        let (id, at) = link(&row);
        Linked { id, at, row }
    };
    rows.into_iter().map(add_link).collect()
}

pub fn linked_loops<Row>(rows: Vec<Row>, loop_of: impl Fn(&Row) -> &SourceLoop) -> Vec<LinkedLoop<Row>> {
    let add_link = |row| {
        let &SourceLoop { link: (id, at), key, .. } = loop_of(&row);
        LinkedLoop { id, at, key: key.to_string(), row }
    };
    rows.into_iter().map(add_link).collect()
}
