//! Colours the tokens of source code. It uses the terminal's own palette, so the colours suit the user's theme.

use super::text::{DIM, PLAIN, Text};
use crate::highlight::Token;
use anstyle::AnsiColor;

pub fn coloured(tokens: Vec<(Token, &str)>) -> Text {
    let style = |token| match token {
        Token::Plain => PLAIN,
        Token::Comment => DIM,
        Token::String => AnsiColor::Green.on_default(),
        Token::Constant => AnsiColor::Cyan.on_default(),
        Token::Keyword => AnsiColor::Magenta.on_default(),
        Token::Type => AnsiColor::Blue.on_default(),
        Token::Declared => PLAIN.bold(),
    };
    let mut line = Text::default();
    for (token, text) in tokens {
        line = line.and(style(token), text);
    }
    line
}
