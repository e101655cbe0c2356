//! The `callsite lines` command, which lists the hottest lines of the user's own code.

use super::input::Input;
use super::presentation::Presentation;
use crate::terminal;

const LINES_SHOWN: usize = 20;

/// Show the hottest lines of your own code, including the cost of the library code that they call
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let limit = self.presentation.limit_or(LINES_SHOWN);
        self.input.select(|selection| {
            self.presentation
                .show(&callsite_analysis::reports::lines::lines(selection, limit), terminal::lines)
        })
    }
}
