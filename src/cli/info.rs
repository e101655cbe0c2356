//! `callsite info`.

use super::input::Input;
use super::presentation::Presentation;
use crate::terminal;

/// Show how a profile was made, its threads and modules, and what limits trust in it
#[derive(clap::Args)]
#[command(after_help = "Example: callsite info -i profile.callsite.old")]
pub struct Args {
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let limit = self.presentation.limit_or(12);
        self.input.select(|selection| {
            self.presentation.show(&callsite_analysis::reports::info::info(selection, limit), terminal::info)
        })
    }
}
