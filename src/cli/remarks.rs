//! `callsite remarks`.

use super::input::Input;
use super::presentation::Presentation;
use crate::terminal;
use callsite_analysis::reports::remarks::remarks;

/// Show which hot calls were not inlined and which hot loops not vectorised, with the compiler's reasons
#[derive(clap::Args)]
#[command(after_help = "Example: callsite cargo --remarks && callsite remarks")]
pub struct Args {
    /// Keep only what is in this function, or inlined into it
    function: Option<String>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let notable_only = !self.presentation.json && self.presentation.limit.is_none();
        let limit = self.presentation.limit_or(5);
        self.input.select(|selection| {
            self.presentation
                .show(&remarks(selection, self.function.as_deref(), limit, notable_only)?, terminal::remarks)
        })
    }
}
