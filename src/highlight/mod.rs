//! Source as it is shown: with its tabs as spaces, and cut into tokens for colouring.

use serde::Serialize;
use std::path::Path;
use std::sync::LazyLock;
use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Token {
    Plain,
    Comment,
    String,
    Constant,
    Keyword,
    Type,
    Declared,
}

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_nonewlines);

/// The first that fits a scope of the text decides.
static TOKENS: LazyLock<Vec<(Scope, Token)>> = LazyLock::new(|| {
    [
        ("comment", Token::Comment),
        ("string", Token::String),
        ("constant", Token::Constant),
        ("keyword.operator", Token::Plain),
        ("keyword", Token::Keyword),
        ("storage", Token::Type),
        ("support.type", Token::Type),
        ("entity.name", Token::Declared),
    ]
    .into_iter()
    .filter_map(|(scope, token)| Some((Scope::new(scope).ok()?, token)))
    .collect()
});

/// The grammars are slow on generated code with very long lines.
const LONGEST_LINE: usize = 400;

pub struct Highlighter {
    state: ParseState,
    scopes: ScopeStack,
}

impl Highlighter {
    pub fn for_file(path: &str) -> Option<Self> {
        let extension = match Path::new(path).extension().and_then(|extension| extension.to_str()) {
            // The standard library's headers have none.
            None | Some("h" | "inc" | "tcc" | "ipp") => "cpp",
            Some(extension) => extension,
        };
        Some(Self {
            state: ParseState::new(SYNTAXES.find_syntax_by_extension(extension)?),
            scopes: ScopeStack::new(),
        })
    }

    pub fn line<'l>(&mut self, line: &'l str) -> Vec<(Token, &'l str)> {
        let parsed = (line.len() <= LONGEST_LINE).then(|| self.state.parse_line(line, &SYNTAXES).ok());
        let Some(changes) = parsed.flatten() else { return vec![(Token::Plain, line)] };
        let mut rest = line;
        let regions = ScopeRegionIterator::new(&changes, line).map(|(region, change)| {
            let region = &rest[..region.len()];
            rest = &rest[region.len()..];
            // A grammar that loses its place costs only colour.
            let _ = self.scopes.apply(change);
            let fits = |(wanted, _): &&(Scope, Token)| {
                self.scopes.as_slice().iter().any(|scope| wanted.is_prefix_of(*scope))
            };
            (TOKENS.iter().find(fits).map_or(Token::Plain, |(_, token)| *token), region)
        });
        regions.filter(|(_, region)| !region.is_empty()).collect()
    }

    /// Passes over a line that is not shown. Only a comment that it opens or closes matters afterwards.
    pub fn skip(&mut self, line: &str) {
        if line.contains("/*") || line.contains("*/") {
            self.line(line);
        }
    }
}

/// A line of source with its tabs as spaces.
pub fn untabbed(line: &str) -> String {
    const TAB: usize = 4;
    let mut spaced = String::new();
    for (index, part) in line.trim_end().split('\t').enumerate() {
        if index > 0 {
            spaced.push_str(&" ".repeat(TAB - spaced.width() % TAB));
        }
        spaced.push_str(part);
    }
    spaced
}

#[test]
fn a_tab_reaches_the_next_stop() {
    assert_eq!(untabbed("\tab\tc\t"), "    ab  c");
}
