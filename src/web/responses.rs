//! The reports as the page gets them, with numbers to link by. `page/reports.d.ts` is made from these types.

use crate::highlight::{Highlighter, Token};
use callsite_analysis::reports::lines;
use callsite_analysis::reports::loops::SourceLoop;
use callsite_analysis::reports::page::catalogue::Catalogue;
use callsite_analysis::reports::remarks::{Call, Ranked, Remark, ScalarLoop};
use callsite_analysis::reports::tree::Tree;
use callsite_analysis::{Amount, EventTotal, Omitted};
use callsite_profile::{FunctionId, SourceLine, SymbolTables};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

/// Of a flame graph. The rest are far narrower than a pixel.
pub const MAX_FRAMES: usize = 100_000;

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct About {
    pub title: String,
    pub wall_seconds: f64,
    pub events: Vec<String>,
    /// The filters of the command line.
    pub flags: String,
    /// Whether there is an earlier profile to compare with.
    pub has_base: bool,
    /// What an exported file lacks.
    pub left_out: Option<String>,
    #[serde(flatten)]
    pub catalogue: Catalogue,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Summary {
    pub event: EventTotal,
    pub selected: Amount,
    pub warnings: Vec<String>,
}

/// A row of a report, with the function and the line that it leads to.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Linked<Row> {
    pub id: FunctionId,
    pub at: SourceLine,
    #[serde(flatten)]
    pub row: Row,
}

pub fn linked<Row>(rows: Vec<Row>, link: impl Fn(&Row) -> (FunctionId, SourceLine)) -> Vec<Linked<Row>> {
    rows.into_iter().map(|row| (link(&row), row)).map(|((id, at), row)| Linked { id, at, row }).collect()
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct HotLines {
    pub lines: Vec<HotLine>,
    pub outside_own_code: u64,
    pub assumed_own: Option<String>,
    pub modules: Vec<lines::ModuleCost>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct HotLine {
    pub id: FunctionId,
    /// Only for a row without a file. It may stand for all the code of a binary that has no names.
    pub name: Option<String>,
    pub at: SourceLine,
    pub cost: u64,
    pub text: Option<String>,
    pub caller: Option<Box<HotLine>>,
}

impl From<lines::Line> for HotLine {
    fn from(lines::Line { link: (id, at), function, cost, text, caller, .. }: lines::Line) -> Self {
        Self {
            id,
            name: at.file.is_none().then_some(function),
            at,
            cost,
            text,
            caller: caller.map(|caller| Box::new((*caller).into())),
        }
    }
}

/// The nodes of a tree by column, each before its descendants.
#[derive(Default, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Flame {
    /// A function, or from -1 down one of `labels`.
    pub id: Vec<i64>,
    pub depth: Vec<usize>,
    pub inlined: Vec<bool>,
    pub own: Vec<bool>,
    pub called_at: Vec<Option<SourceLine>>,
    #[serde(rename = "self")]
    pub self_cost: Vec<u64>,
    pub total: Vec<u64>,
    pub labels: Vec<String>,
    pub omitted: Omitted,
}

impl From<Tree> for Flame {
    fn from(tree: Tree) -> Self {
        let mut flame = Self { omitted: tree.omitted, ..Self::default() };
        let mut labels = FxHashMap::default();
        for node in tree.nodes {
            let label = || {
                *labels.entry(node.name).or_insert_with_key(|name| {
                    flame.labels.push(name.clone());
                    -(flame.labels.len() as i64)
                })
            };
            flame.id.push(node.function.map_or_else(label, |function| function.0.into()));
            flame.depth.push(node.depth);
            flame.inlined.push(node.inlined);
            flame.own.push(node.own || node.may_be_own);
            flame.called_at.push(node.called_at);
            flame.self_cost.push(node.self_cost);
            flame.total.push(node.total);
        }
        flame
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Loops {
    pub loops: Vec<Linked<SourceLoop>>,
    pub incomplete: Vec<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Remarks {
    /// Those on lines that have a cost.
    pub remarks: Vec<Linked<Ranked>>,
    pub calls_not_inlined: Vec<Linked<Call>>,
    pub loops_not_vectorised: Vec<Linked<ScalarLoop>>,
    pub advice: Option<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Listing {
    pub lines: Vec<ListedLine>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ListedLine {
    pub at: SourceLine,
    pub text: Option<String>,
    pub remarks: Vec<ListedRemark>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ListedRemark {
    #[serde(flatten)]
    pub remark: Remark,
    pub on_vectors: bool,
    pub on_call: bool,
}

/// For each line of a listing its tokens, with their lengths as JavaScript counts them. They come
/// apart from the text because a long function takes a second.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Colours(pub Vec<Vec<(Token, usize)>>);

impl Listing {
    pub fn colours(&self, tables: &SymbolTables) -> Colours {
        const LINES_AT_ONCE: usize = 500;
        let files = self.lines.chunk_by(|a, b| a.at.file == b.at.file);
        let pieces = files
            .flat_map(|file| (0..file.len()).step_by(LINES_AT_ONCE).map(move |start| file.split_at(start)));
        let colour = |(before, rest): (&[ListedLine], &[ListedLine])| {
            let mut highlighter = tables.path(rest[0].at.file).and_then(Highlighter::for_file);
            if let Some(highlighter) = &mut highlighter {
                before.iter().filter_map(|line| line.text.as_deref()).for_each(|text| highlighter.skip(text));
            }
            Vec::from_iter(rest.iter().take(LINES_AT_ONCE).map(|line| {
                let text = line.text.as_deref().unwrap_or_default();
                token_lengths(highlighter.as_mut(), text)
            }))
        };
        Colours(Vec::from_iter(pieces).into_par_iter().flat_map_iter(colour).collect())
    }
}

pub fn token_lengths(highlighter: Option<&mut Highlighter>, text: &str) -> Vec<(Token, usize)> {
    let tokens = highlighter.map_or(vec![(Token::Plain, text)], |highlighter| highlighter.line(text));
    let length = |run: &[(Token, &str)]| run.iter().map(|(_, text)| text.encode_utf16().count()).sum();
    Vec::from_iter(tokens.chunk_by(|a, b| a.0 == b.0).map(|run| (run[0].0, length(run))))
}
