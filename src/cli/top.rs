//! The `callsite top` command, which lists functions, symbols, files or modules by cost.

use super::input::Input;
use super::presentation::Presentation;
use crate::terminal;
use callsite_analysis::reports::top::{By, Options, Sort, top};

const ROWS_SHOWN: usize = 25;

/// Show the functions that cost the most, including inlined ones
#[derive(clap::Args)]
pub struct Args {
    /// Choose what each row stands for
    #[arg(long, value_enum, default_value_t)]
    by: By,
    /// Sort the rows by this cost
    #[arg(long, value_enum, default_value_t)]
    sort: Sort,
    /// Show names with their parameters and generic arguments, and never shorten them to fit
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
        let options = Options { by, sort, full_names, limit: presentation.limit_or(ROWS_SHOWN) };
        input.select(|selection| {
            presentation.show(&top(selection, options), |page, report| {
                if full_names {
                    page.ignore_terminal_width();
                }
                terminal::top(page, report);
            })
        })
    }
}
