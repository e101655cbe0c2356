//! `callsite pgo audit`.

use crate::analysis::audit::audit;
use crate::cli::input::Input;
use crate::cli::presentation::Presentation;
use crate::cli::values;
use crate::pgo::Feedback;
use crate::{terminal, units};
use anyhow::{Result, ensure};
use std::path::PathBuf;

/// Show how much of the real cost lies in code that a training ran
#[derive(clap::Args)]
#[command(after_help = "Example: callsite pgo audit app.profdata -i production.callsite --fail-below 90")]
pub struct Args {
    /// A .profdata file, or a profile of a Go program
    training: PathBuf,
    /// Exit with 1 if the training covers less than this
    #[arg(long, value_name = "PERCENT", value_parser = values::share)]
    fail_below: Option<f64>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let training = Feedback::load(&self.training, &self.input.filters.options()?)?.training();
        self.input.select(|selection| {
            let report = audit(selection, &training, self.presentation.limit_or(20))?;
            self.presentation.show(&report, terminal::audit)?;
            let (body, least) = (report.body, self.fail_below.unwrap_or(0.0));
            let share = units::percent(body.covered, body.instrumented);
            ensure!(
                body.covered_share >= least / 100.0,
                "the training covers {share} of the cost, which is below {least}%"
            );
            Ok(())
        })
    }
}
