//! `callsite loops`.

use super::input::Input;
use super::presentation::Presentation;
use crate::terminal;
use callsite_analysis::reports::loops::loops;

/// Show the hottest loops, or those of one function, with their vector width and the calls left inside
#[derive(clap::Args)]
#[command(after_help = "Example: callsite loops simulate")]
pub struct Args {
    /// The function whose loops to show, with those of the code inlined into it
    function: Option<String>,
    /// Keep only the instances under this function, or under this FILE:LINE
    #[arg(long, value_name = "CALLER", requires = "function")]
    scope: Vec<String>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let limit = self.presentation.limit_or(15);
        self.input.select(|selection| {
            self.presentation
                .show(&loops(selection, self.function.as_deref(), &self.scope, limit)?, terminal::loops)
        })
    }
}
