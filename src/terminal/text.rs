//! Styled text that knows its width in terminal columns.
//!
//! Every string is sanitized as it becomes a `Text`, so a name in a profile cannot send escape sequences to
//! the terminal.

use anstyle::{AnsiColor, Style};
use callsite_profile::text::sanitize::sanitize;
use std::fmt;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

// The styles use only the sixteen ANSI colours, which the terminal adapts to a light or a dark theme.
pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const PATH: Style = AnsiColor::Cyan.on_default();
pub const KERNEL: Style = AnsiColor::Magenta.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub const ERROR: Style = AnsiColor::Red.on_default().bold();

/// One line of text, as a sequence of spans that each have a style.
#[derive(Clone, Debug, Default)]
pub struct Text(Vec<(Style, String)>);

impl Text {
    pub fn new(style: Style, text: impl AsRef<str>) -> Self {
        Self::default().and(style, text)
    }

    pub fn plain(text: impl AsRef<str>) -> Self {
        Self::new(PLAIN, text)
    }

    pub fn spaces(count: usize) -> Self {
        Self::plain(" ".repeat(count))
    }

    /// Appends a span in this style.
    pub fn and(mut self, style: Style, text: impl AsRef<str>) -> Self {
        if !text.as_ref().is_empty() {
            self.0.push((style, sanitize(text.as_ref())));
        }
        self
    }

    /// Appends all the spans of another text.
    pub fn then(mut self, next: Self) -> Self {
        self.0.extend(next.0);
        self
    }

    pub fn width(&self) -> usize {
        self.0.iter().flat_map(|(_, text)| text.chars()).map(|c| c.width().unwrap_or(0)).sum()
    }

    /// Fits the text into `width` columns by replacing its end with an ellipsis, if necessary.
    pub fn head(self, width: usize) -> Self {
        if self.width() <= width { self } else { self.truncated(width.saturating_sub(1)).and(DIM, "…") }
    }

    /// Fits the text into `width` columns by replacing its start with an ellipsis, if necessary.
    pub fn tail(self, width: usize) -> Self {
        if self.width() <= width { self } else { self.reversed().head(width).reversed() }
    }

    /// Fits the text into `width` columns by replacing its middle with an ellipsis, if necessary.
    pub fn ends(self, width: usize) -> Self {
        if self.width() <= width {
            self
        } else {
            self.clone().truncated(width / 2).then(self.tail(width - width / 2))
        }
    }

    /// Keeps the characters that fit into `width` columns, and adds no ellipsis.
    fn truncated(self, width: usize) -> Self {
        let mut spans = Vec::new();
        let mut used = 0;
        for (style, text) in self.0 {
            let mut kept = String::new();
            for character in text.chars() {
                used += character.width().unwrap_or(0);
                if used <= width {
                    kept.push(character);
                }
            }
            spans.push((style, kept));
        }
        Self(spans)
    }

    fn reversed(self) -> Self {
        Self(self.0.into_iter().rev().map(|(style, text)| (style, text.chars().rev().collect())).collect())
    }

    /// Breaks the text at spaces into lines of at most `width` columns. A word that is longer than that is truncated.
    pub fn wrapped(self, width: usize) -> Vec<Self> {
        let mut lines = vec![Self::default()];
        for (style, text) in self.0 {
            for word in text.split_inclusive(' ') {
                let line = lines.pop().unwrap_or_default();
                if line.width() > 0 && line.width() + word.trim_end().width() > width {
                    lines.extend([line.trimmed(), Self::new(style, word)]);
                } else {
                    lines.push(line.and(style, word));
                }
            }
        }
        lines.into_iter().map(|line| line.trimmed().head(width)).collect()
    }

    /// Removes trailing white space.
    pub fn trimmed(mut self) -> Self {
        while let Some((style, text)) = self.0.pop() {
            if !text.trim_end().is_empty() {
                return self.and(style, text.trim_end());
            }
        }
        self
    }
}

impl fmt::Display for Text {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // Adjacent spans in one style share a single pair of escape sequences.
        for spans in self.0.chunk_by(|a, b| a.0 == b.0) {
            let style = spans[0].0;
            let text = String::from_iter(spans.iter().map(|(_, text)| text.as_str()));
            write!(out, "{style}{text}{style:#}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_a_profile_cannot_send_escape_sequences() {
        assert_eq!(
            Text::plain("a\x1b[2Jb\r\u{9b}\u{202e}").to_string(),
            "a\u{fffd}[2Jb\u{fffd}\u{fffd}\u{fffd}"
        );
    }

    #[test]
    fn truncation_counts_columns_and_not_characters() {
        let shown = |text: Text| anstream::adapter::strip_str(&text.to_string()).to_string();
        assert_eq!(shown(Text::plain("日本語").and(BOLD, "name").head(6)), "日本…");
        assert_eq!(shown(Text::plain("core::iter").and(BOLD, "::next").tail(8)), "…r::next");
    }
}
