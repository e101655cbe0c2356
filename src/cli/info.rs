//! The `callsite info` command, which describes a profile.

use super::input::Input;
use super::presentation::Presentation;
use crate::terminal;

const ROWS_SHOWN: usize = 12;

/// Show how a profile was recorded, its threads and modules, and what is missing from it
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let limit = self.presentation.limit_or(ROWS_SHOWN);
        self.input.select(|selection| {
            self.presentation.show(&callsite_analysis::reports::info::info(selection, limit), terminal::info)
        })
    }
}
