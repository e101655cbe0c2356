//! The `callsite remarks` command, which shows the compiler's optimisation remarks on hot code.

use super::input::Input;
use super::presentation::Presentation;
use crate::terminal;
use callsite_analysis::reports::remarks::remarks;

const ROWS_SHOWN: usize = 5;

/// Show why the compiler did not inline hot calls or vectorise hot loops
#[derive(clap::Args)]
pub struct Args {
    /// Show only the remarks on this function and on the code inlined into it
    function: Option<String>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let notable_only = !self.presentation.json && self.presentation.limit.is_none();
        let limit = self.presentation.limit_or(ROWS_SHOWN);
        self.input.select(|selection| {
            self.presentation
                .show(&remarks(selection, self.function.as_deref(), limit, notable_only)?, terminal::remarks)
        })
    }
}
