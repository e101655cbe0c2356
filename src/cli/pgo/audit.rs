//! The `callsite pgo audit` command, which compares a training with a profile of the real work.

use crate::cli::fail_below;
use crate::cli::fail_below::FailBelow;
use crate::cli::input::Input;
use crate::cli::presentation::Presentation;
use crate::terminal;
use anyhow::Result;
use callsite_analysis::comparisons::audit::audit;
use callsite_profile::text::units;
use std::path::PathBuf;

const DEFAULT_ROWS: usize = 20;

/// Show how much of the real work's cost is in code that a PGO training ran
#[derive(clap::Args)]
#[command(mut_arg(fail_below::ID, |arg| arg.help("Exit with status 1 if the training covers less than this percentage of the cost")))]
pub struct Args {
    /// The training's profile: a .profdata file, or a CPU profile of a Go program
    training: PathBuf,
    #[command(flatten)]
    fail_below: FailBelow,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let training = crate::load::load_feedback(&self.training, &self.input.filters.options()?)?.training();
        self.input.select_unfolded(|selection| {
            let report = audit(selection, &training, self.presentation.limit_or(DEFAULT_ROWS))?;
            self.presentation.show(&report, terminal::audit)?;
            let share = units::percent(report.body.covered, report.body.instrumented);
            self.fail_below
                .check(report.body.covered_share, &format!("the training covers {share} of the cost"))
        })
    }
}
