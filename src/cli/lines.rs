//! `callsite lines`.

use super::input::Input;
use super::presentation::Presentation;
use crate::terminal;

/// Show the hottest lines of your own code, with the cost of all that they call in libraries
#[derive(clap::Args)]
#[command(after_help = "Example: callsite lines --thread worker --limit 5")]
pub struct Args {
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let limit = self.presentation.limit_or(20);
        self.input.select(|selection| {
            self.presentation
                .show(&callsite_analysis::reports::lines::lines(selection, limit), terminal::lines)
        })
    }
}
