//! `callsite annotate`.

use super::input::{Input, Presentation};
use crate::analysis::annotate::{Options, annotate};
use crate::terminal;

/// Show a function's source with the cost of each line
#[derive(clap::Args)]
#[command(after_help = "Example: callsite annotate records::rank")]
pub struct Args {
    /// A full name or its end, without parameters or generic arguments. NAME@FILE:LINE picks among several
    function: String,
    /// Leave the cost of inlined code off the lines that call it
    #[arg(long)]
    no_propagate: bool,
    /// Show the cold lines too
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let options = Options { propagate: !self.no_propagate, limit: self.presentation.limit };
        let fold = !self.all && options.limit.is_none();
        self.input.select(|selection| {
            let report = annotate(selection, &self.function, options)?;
            self.presentation.show(&report, |page, report| terminal::annotate(page, report, fold))
        })
    }
}
