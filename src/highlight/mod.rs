//! Prepares source code for display: expands its tabs, and splits it into tokens for syntax highlighting.
//!
//! One lexer serves every language, driven by the tables in `languages`. A library of grammars would know more
//! languages, but it would bring a backtracking regex engine into the build, and take a second for a long function.

mod languages;
mod lexer;
#[cfg(test)]
mod tests;

use callsite_profile::text::indentation::GNU_TAB_WIDTH;
pub use lexer::Highlighter;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

/// The class of a piece of source text, which decides its colour.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Token {
    Plain,
    Comment,
    /// A string literal or a character literal.
    String,
    /// A number, or a built-in value such as `true`.
    Constant,
    Keyword,
    /// A built-in type, or a Rust lifetime.
    Type,
    /// The name of a function or a type, where it is defined.
    Declared,
}

/// The width of a tab in source that is indented with tabs alone.
const TAB_WIDTH: usize = 4;

/// Returns a function that expands the tabs of these lines, so that those which start with spaces line up with the rest.
pub fn tab_expander<'t>(mut lines: impl Iterator<Item = &'t str>) -> fn(&str) -> String {
    match lines.any(|line| line.starts_with("  ") && !line.trim().is_empty()) {
        true => |line| expand_to(line, GNU_TAB_WIDTH),
        false => expand_tabs,
    }
}

/// Expands the tabs in a line of source to spaces, and removes trailing whitespace.
pub fn expand_tabs(line: &str) -> String {
    expand_to(line, TAB_WIDTH)
}

fn expand_to(line: &str, tab_width: usize) -> String {
    let mut expanded = String::new();
    for (index, part) in line.trim_end().split('\t').enumerate() {
        if index > 0 {
            expanded.push_str(&" ".repeat(tab_width - expanded.width() % tab_width));
        }
        expanded.push_str(part);
    }
    expanded
}
