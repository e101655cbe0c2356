//! Syntax colours for source, from the terminal's own palette.

use super::text::{DIM, PLAIN, Text};
use anstyle::{AnsiColor, Style};
use std::path::Path;
use std::sync::LazyLock;
use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_nonewlines);

/// The first that fits a scope of the text decides.
static STYLES: LazyLock<Vec<(Scope, Style)>> = LazyLock::new(|| {
    [
        ("comment", DIM),
        ("string", AnsiColor::Green.on_default()),
        ("constant", AnsiColor::Cyan.on_default()),
        ("keyword.operator", PLAIN),
        ("keyword", AnsiColor::Magenta.on_default()),
        ("storage", AnsiColor::Blue.on_default()),
        ("support.type", AnsiColor::Blue.on_default()),
        ("entity.name", PLAIN.bold()),
    ]
    .into_iter()
    .filter_map(|(scope, style)| Some((Scope::new(scope).ok()?, style)))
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

    pub fn line(&mut self, line: &str) -> Text {
        let parsed = (line.len() <= LONGEST_LINE).then(|| self.state.parse_line(line, &SYNTAXES).ok());
        let Some(changes) = parsed.flatten() else { return Text::plain(line) };
        ScopeRegionIterator::new(&changes, line).fold(Text::default(), |text, (region, change)| {
            // A grammar that loses its place costs only colour.
            let _ = self.scopes.apply(change);
            let fits = |(wanted, _): &&(Scope, Style)| {
                self.scopes.as_slice().iter().any(|scope| wanted.is_prefix_of(*scope))
            };
            text.and(STYLES.iter().find(fits).map_or(PLAIN, |(_, style)| *style), region)
        })
    }

    /// Passes over a line that is not shown. Only a comment that it opens or closes matters afterwards.
    pub fn skip(&mut self, line: &str) -> Text {
        if line.contains("/*") || line.contains("*/") { self.line(line) } else { Text::default() }
    }
}
