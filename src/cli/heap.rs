//! The `callsite heap` command, which sums up a recording of the heap.

use super::input::Input;
use super::presentation::Presentation;
use crate::terminal;

const LINES_SHOWN: usize = 10;

/// Show which of your lines allocate and hold the most memory, after `record --heap`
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
            self.presentation.show(&callsite_analysis::reports::heap::heap(selection, limit)?, terminal::heap)
        })
    }
}
