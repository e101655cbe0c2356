//! Syntax colours for source, from the terminal's own palette.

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
    tokens.into_iter().fold(Text::default(), |text, (token, region)| text.and(style(token), region))
}
