//! The `callsite pgo stats` command, which summarises a compiler's profile.

use crate::cli::presentation::Presentation;
use crate::cli::search::Search;
use crate::terminal;
use std::path::PathBuf;

const DEFAULT_ROWS: usize = 15;

/// Show which code the compiler will treat as hot, given a profile
#[derive(clap::Args)]
pub struct Args {
    /// A .profdata file, or a CPU profile of a Go program
    file: PathBuf,
    #[command(flatten)]
    presentation: Presentation,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let feedback = crate::load::load_feedback(&self.file, &Search::default().options(true)?)?;
        self.presentation.show(&feedback.stats(self.presentation.limit_or(DEFAULT_ROWS)), terminal::pgo_stats)
    }
}
