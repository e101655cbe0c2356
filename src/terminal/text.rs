//! Styled text that knows its width. All that comes from a profile enters through `Text::new`,
//! which keeps it from steering the terminal.

use anstyle::{AnsiColor, Style};
use callsite_profile::text::sanitize::sanitize;
use std::fmt;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

// Only the terminal's own sixteen colours, so that they suit a light theme and a dark one.
pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const PATH: Style = AnsiColor::Cyan.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub const ERROR: Style = AnsiColor::Red.on_default().bold();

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

    pub fn and(mut self, style: Style, text: impl AsRef<str>) -> Self {
        if !text.as_ref().is_empty() {
            self.0.push((style, sanitize(text.as_ref())));
        }
        self
    }

    pub fn then(mut self, next: Self) -> Self {
        self.0.extend(next.0);
        self
    }

    pub fn width(&self) -> usize {
        self.0.iter().flat_map(|(_, text)| text.chars()).map(|c| c.width().unwrap_or(0)).sum()
    }

    /// The start of it, if it is wider than `width`.
    pub fn head(self, width: usize) -> Self {
        if self.width() <= width { self } else { self.first(width.saturating_sub(1)).and(DIM, "…") }
    }

    /// The end of it, if it is wider than `width`.
    pub fn tail(self, width: usize) -> Self {
        if self.width() <= width { self } else { self.reversed().head(width).reversed() }
    }

    /// Without its middle, if it is wider than `width`.
    pub fn ends(self, width: usize) -> Self {
        if self.width() <= width {
            self
        } else {
            self.clone().first(width / 2).then(self.tail(width - width / 2))
        }
    }

    fn first(mut self, width: usize) -> Self {
        let mut used = 0;
        for (_, text) in &mut self.0 {
            text.retain(|c| {
                used += c.width().unwrap_or(0);
                used <= width
            });
        }
        self
    }

    fn reversed(self) -> Self {
        Self(self.0.into_iter().rev().map(|(style, text)| (style, text.chars().rev().collect())).collect())
    }

    /// Lines of at most `width`, broken at spaces where there are any.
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
        self.0.chunk_by(|a, b| a.0 == b.0).try_for_each(|run| {
            let (style, text) = (run[0].0, String::from_iter(run.iter().map(|(_, text)| text.as_str())));
            write!(out, "{style}{text}{style:#}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_a_profile_cannot_steer_the_terminal() {
        assert_eq!(
            Text::plain("a\x1b[2Jb\r\u{9b}\u{202e}").to_string(),
            "a\u{fffd}[2Jb\u{fffd}\u{fffd}\u{fffd}"
        );
    }

    #[test]
    fn cutting_counts_columns() {
        let shown = |text: Text| anstream::adapter::strip_str(&text.to_string()).to_string();
        assert_eq!(shown(Text::plain("日本語").and(BOLD, "name").head(6)), "日本…");
        assert_eq!(shown(Text::plain("core::iter").and(BOLD, "::next").tail(8)), "…r::next");
    }
}
