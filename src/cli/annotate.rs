//! The `callsite annotate` command, which shows the cost of each line or instruction of a function.

use super::input::Input;
use super::presentation::Presentation;
use crate::terminal;
use crate::terminal::AnnotateOptions;
use callsite_analysis::reports::annotate::{Options, annotate};
use callsite_binary::arch::Syntax;
use std::num::NonZeroU32;

/// Show a function's source or assembly with the cost of each line
#[derive(clap::Args)]
pub struct Args {
    /// Show this function. Give its full name or the end of it, without parameters or generic arguments. If
    /// several functions have that name, choose one with NAME@FILE:LINE
    function: String,
    /// Count only what runs under this calling function, or under the call at FILE:LINE
    #[arg(long, value_name = "CALLER")]
    scope: Vec<String>,
    /// Show the instructions, in Intel syntax
    #[arg(long)]
    asm: bool,
    /// Show the instructions, in AT&T syntax
    #[arg(long)]
    att: bool,
    /// Show only this line, with what is inlined or called there. Write FILE:N for a line of an included file
    #[arg(long, value_name = "N", value_parser = parse_line)]
    line: Option<(Option<String>, NonZeroU32)>,
    /// Leave the cost of inlined code off the lines that call it
    #[arg(long)]
    no_propagate: bool,
    /// Show the cold lines and instructions too
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

/// Parses `N` or `FILE:N`.
fn parse_line(text: &str) -> Result<(Option<String>, NonZeroU32), &'static str> {
    let (file, number) =
        text.rsplit_once(':').map_or((None, text), |(file, number)| (Some(file.to_owned()), number));
    Ok((file, number.parse().map_err(|_| "it must be a line number, or FILE:NUMBER")?))
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let assembly = if self.att { Some(Syntax::Att) } else { self.asm.then_some(Syntax::Intel) };
        let options = Options {
            propagate: !self.no_propagate,
            scopes: self.scope,
            line: self.line,
            assembly,
            limit: self.presentation.limit,
        };
        let display = AnnotateOptions {
            fold: !self.all && options.limit.is_none(),
            one_line: options.line.is_some(),
            flags: &self.input.flags(),
        };
        self.input.select(|selection| {
            let report = annotate(selection, &self.function, &options)?;
            self.presentation.show(&report, |page, report| terminal::annotate(page, report, &display))
        })
    }
}
