//! The `callsite loops` command, which lists hot loops.

use super::input::Input;
use super::presentation::Presentation;
use crate::terminal;
use callsite_analysis::reports::loops::loops;

const LOOPS_SHOWN: usize = 15;

/// Show the hottest loops, with their vector width and the calls that remain in them
#[derive(clap::Args)]
pub struct Args {
    /// Show only the loops of this function and of the code inlined into it
    function: Option<String>,
    /// Count only what runs under this calling function, or under the call at FILE:LINE
    #[arg(long, value_name = "CALLER", requires = "function")]
    scope: Vec<String>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let limit = self.presentation.limit_or(LOOPS_SHOWN);
        self.input.select(|selection| {
            self.presentation
                .show(&loops(selection, self.function.as_deref(), &self.scope, limit)?, terminal::loops)
        })
    }
}
