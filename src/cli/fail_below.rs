//! The argument `--fail-below`, which makes a command fail if a share of the cost is too low.

use super::values;
use anyhow::{Result, ensure};

/// The ID of the argument. Each command passes it to `mut_arg` to set its own help text and default.
pub const ID: &str = "fail_below";

#[derive(clap::Args)]
pub struct FailBelow {
    #[arg(id = ID, long = "fail-below", value_name = "PERCENT", value_parser = values::share)]
    percent: Option<f64>,
}

impl FailBelow {
    /// Fails if `share`, a number from 0 to 1, is below the limit. The error starts with `finding`.
    pub fn check(&self, share: f64, finding: &str) -> Result<()> {
        let min_percent = self.percent.unwrap_or(0.0);
        ensure!(share >= min_percent / 100.0, "{finding}, which is below {min_percent}%");
        Ok(())
    }
}
