//! `callsite top`.

use super::input::Input;
use super::presentation::Presentation;
use crate::terminal;
use callsite_analysis::reports::top::{By, Options, Sort, top};

/// Show the costliest functions, inlined ones included
#[derive(clap::Args)]
#[command(after_help = "Example: callsite top --by symbol --sort total")]
pub struct Args {
    /// What a row stands for
    #[arg(long, value_enum, default_value_t)]
    by: By,
    /// The cost that orders the rows
    #[arg(long, value_enum, default_value_t)]
    sort: Sort,
    /// Give names with their parameters and generic arguments, and cut nothing to fit
    #[arg(long)]
    full_names: bool,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let Self { by, sort, full_names, presentation, input } = self;
        let options = Options { by, sort, full_names, limit: presentation.limit_or(25) };
        input.select(|selection| {
            presentation.show(&top(selection, options), |page, report| {
                if full_names {
                    page.cut_nothing();
                }
                terminal::top(page, report);
            })
        })
    }
}
