//! The source of a function as the page shows it, with syntax highlighting and the compiler's remarks.
//! A listing holds no costs, so the page fetches it once, whatever the filters are.

use crate::highlight::{Highlighter, Token, tab_expander};
use callsite_analysis::reports::remarks::{ByLine, Remark};
use callsite_profile::{InstantiationId, SourceLine, SymbolTables};
use rustc_hash::FxHashMap;
use serde::Serialize;

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Listing {
    pub lines: Vec<ListedLine>,
    /// The full name of each sampled instantiation of the function.
    pub full_names: Vec<(InstantiationId, String)>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ListedLine {
    pub at: SourceLine,
    pub text: Option<String>,
    pub tokens: TokenLengths,
    pub remarks: Vec<ListedRemark>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ListedRemark {
    #[serde(flatten)]
    pub remark: Remark,
    /// The text, with its reason first.
    pub reason: String,
    /// Whether the remark explains why a loop was or was not vectorised.
    pub on_vectors: bool,
    /// Whether the remark explains why a call was not inlined.
    pub on_call: bool,
}

/// The tokens of one line. Their lengths count UTF-16 code units, as JavaScript's strings do.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TokenLengths(Vec<(Token, usize)>);

impl TokenLengths {
    /// Without a highlighter, the whole line is one plain token.
    pub fn new(highlighter: Option<&mut Highlighter>, text: &str) -> Self {
        let tokens = match highlighter {
            Some(highlighter) => highlighter.line(text),
            None => vec![(Token::Plain, text)],
        };
        Self(tokens.into_iter().map(|(token, text)| (token, text.encode_utf16().count())).collect())
    }
}

impl Listing {
    /// `source` holds the function's lines in order, each with its text if the profile has it.
    pub fn new(
        source: impl IntoIterator<Item = (SourceLine, Option<impl AsRef<str>>)>,
        full_names: Vec<(InstantiationId, String)>,
        tables: &SymbolTables,
        remarks: &ByLine,
    ) -> Self {
        let source = Vec::from_iter(source);
        let expand_tabs =
            tab_expander(source.iter().filter_map(|(_, text)| text.as_ref().map(AsRef::as_ref)));
        let mut highlighters = FxHashMap::default();
        let mut lines = Vec::new();
        for (at, text) in source {
            let text = text.map(|text| expand_tabs(text.as_ref()));
            let highlighter = highlighters
                .entry(at.file)
                .or_insert_with(|| tables.path(at.file).and_then(Highlighter::for_file));
            let tokens = TokenLengths::new(highlighter.as_mut(), text.as_deref().unwrap_or_default());
            let remarks = remarks.get(&at).into_iter().flatten().map(ListedRemark::new).collect();
            lines.push(ListedLine { at, text, tokens, remarks });
        }
        Self { lines, full_names }
    }
}

impl ListedRemark {
    fn new(remark: &Remark) -> Self {
        Self {
            reason: remark.reason_first(),
            on_vectors: remark.bears_on_vectors(),
            on_call: remark.bears_on_call(),
            remark: remark.clone(),
        }
    }
}
