//! A lexer that reads one line at a time, and remembers the comment or string that a line leaves open.

use super::Token;
use super::languages::{BlockComments, Language, StringEnd, is_identifier_char, split_identifier};
use rustc_hash::FxHashMap;

/// What the lexer is in the middle of.
enum State {
    Code,
    LineComment,
    BlockComment { depth: usize },
    String(StringEnd),
}

/// Splits the lines of one file into tokens. It must be given the lines in order.
pub struct Highlighter {
    language: &'static Language,
    reserved_words: FxHashMap<&'static str, Token>,
    state: State,
}

impl Highlighter {
    /// Chooses the language by the file's extension. Returns `None` for a language that is not highlighted.
    pub fn for_file(path: &str) -> Option<Self> {
        let language = Language::of_file(path)?;
        let mut reserved_words = FxHashMap::default();
        for (words, token) in [
            (language.keywords, Token::Keyword),
            (language.types, Token::Type),
            (language.constants, Token::Constant),
        ] {
            reserved_words.extend(words.split_whitespace().map(|word| (word, token)));
        }
        Some(Self { language, reserved_words, state: State::Code })
    }

    /// Returns the pieces of the next line. They add up to the whole line, and neighbours differ in their token.
    pub fn line<'l>(&mut self, line: &'l str) -> Vec<(Token, &'l str)> {
        let mut pieces: Vec<(Token, &str)> = Vec::new();
        let mut start = 0;
        while start < line.len() {
            let (token, length) = self.next_token(&line[..start], &line[start..]);
            let end = start + length;
            match pieces.last_mut() {
                Some((last, text)) if *last == token => *text = &line[start - text.len()..end],
                _ => pieces.push((token, &line[start..end])),
            }
            start = end;
        }
        if !self.continues_after(line) {
            self.state = State::Code;
        }
        pieces
    }

    /// Reads a line that is not shown, because it may open or close a comment or a string.
    pub fn skip(&mut self, line: &str) {
        self.line(line);
    }

    /// Whether the comment or string that is open at the end of `line` goes on in the next line.
    fn continues_after(&self, line: &str) -> bool {
        match &self.state {
            State::Code | State::BlockComment { .. } => true,
            State::LineComment => self.language.has_preprocessor && line.ends_with('\\'),
            State::String(end) => end.is_multiline || line.ends_with('\\'),
        }
    }

    /// Returns the token that `rest` starts with and its length in bytes, which is never 0.
    /// `before` is the part of the line that has been read.
    fn next_token(&mut self, before: &str, rest: &str) -> (Token, usize) {
        match &self.state {
            State::Code => self.next_in_code(before, rest),
            State::LineComment => (Token::Comment, rest.len()),
            State::BlockComment { depth } => (Token::Comment, self.next_in_block_comment(rest, *depth)),
            State::String(end) => {
                let Some(length) = closed_string_length(rest, end) else {
                    return (Token::String, rest.len());
                };
                self.state = State::Code;
                (Token::String, length)
            }
        }
    }

    fn next_in_block_comment(&mut self, rest: &str, depth: usize) -> usize {
        if rest.starts_with("*/") {
            self.state = if depth == 1 { State::Code } else { State::BlockComment { depth: depth - 1 } };
            "*/".len()
        } else if rest.starts_with("/*") && self.language.block_comments == BlockComments::Nested {
            self.state = State::BlockComment { depth: depth + 1 };
            "/*".len()
        } else {
            first_char_length(rest)
        }
    }

    fn next_in_code(&mut self, before: &str, rest: &str) -> (Token, usize) {
        let language = self.language;
        if rest.starts_with(language.line_comment) {
            self.state = State::LineComment;
            return (Token::Comment, rest.len());
        }
        if language.block_comments != BlockComments::None && rest.starts_with("/*") {
            self.state = State::BlockComment { depth: 1 };
            return (Token::Comment, "/*".len());
        }
        if language.has_preprocessor
            && let Some(token) = preprocessor_token(before, rest)
        {
            return token;
        }
        if language.has_lifetimes
            && let Some(length) = lifetime_length(rest)
        {
            return (Token::Type, length);
        }
        if let Some((length, end)) = (language.open_string)(rest) {
            self.state = State::String(end);
            return (Token::String, length);
        }
        if rest.starts_with(|c: char| c.is_ascii_digit()) {
            return (Token::Constant, number_length(rest, language));
        }
        let (identifier, after) = split_identifier(rest);
        if identifier.is_empty() {
            return (Token::Plain, first_char_length(rest));
        }
        (self.classify(identifier, before, after), identifier.len())
    }

    fn classify(&self, identifier: &str, before: &str, after: &str) -> Token {
        let is_raw_identifier = before.ends_with("r#");
        match self.reserved_words.get(identifier) {
            Some(token) if !is_raw_identifier => *token,
            _ if (self.language.is_definition)(before.trim_end(), after.trim_start()) => Token::Declared,
            _ => Token::Plain,
        }
    }
}

fn first_char_length(text: &str) -> usize {
    text.chars().next().map_or(0, char::len_utf8)
}

/// Returns the length of the rest of a string literal with its closing delimiter, if it ends within `text`.
fn closed_string_length(text: &str, end: &StringEnd) -> Option<usize> {
    let mut chars = text.char_indices();
    while let Some((offset, c)) = chars.next() {
        if text[offset..].starts_with(&end.delimiter) {
            return Some(offset + end.delimiter.len());
        }
        if c == '\\' && end.has_escapes {
            chars.next();
        }
    }
    None
}

/// Recognises a directive such as `#define`, and the `<header>` of an `#include`.
fn preprocessor_token(before: &str, rest: &str) -> Option<(Token, usize)> {
    if let Some(directive) = rest.strip_prefix('#')
        && before.trim_end().is_empty()
    {
        let (_, after) = split_identifier(directive.trim_start());
        return Some((Token::Keyword, rest.len() - after.len()));
    }
    if rest.starts_with('<') && before.trim().strip_prefix('#')?.trim_start() == "include" {
        return Some((Token::String, rest.find('>')? + 1));
    }
    None
}

/// A lifetime is a quote and a name. If another quote follows the name, it is a character literal.
fn lifetime_length(text: &str) -> Option<usize> {
    let (name, after) = split_identifier(text.strip_prefix('\'')?);
    (!name.is_empty() && !after.starts_with('\'')).then_some(text.len() - after.len())
}

/// Returns the length of the number that `text` starts with, including its exponent and its suffix.
fn number_length(text: &str, language: &Language) -> usize {
    let is_hexadecimal = text.starts_with("0x") || text.starts_with("0X");
    let exponent_marks = if is_hexadecimal { ['p', 'P'] } else { ['e', 'E'] };
    for (offset, c) in text.char_indices() {
        let (before, after) = (&text[..offset], &text[offset + c.len_utf8()..]);
        let is_part_of_number = match c {
            '.' if language.has_trailing_decimal_point => !after.starts_with('.'),
            '.' => after.starts_with(|next: char| next.is_ascii_digit()),
            // The `e` that ends a suffix such as `usize` is no exponent.
            '+' | '-' => before.strip_suffix(exponent_marks).is_some_and(|mantissa| {
                mantissa.ends_with(|last: char| last.is_ascii_hexdigit() || last == '.')
            }),
            _ if c == language.digit_separator => after.starts_with(is_identifier_char),
            _ => is_identifier_char(c),
        };
        if !is_part_of_number {
            return offset;
        }
    }
    text.len()
}
