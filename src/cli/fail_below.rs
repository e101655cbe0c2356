//! `--fail-below`, which makes a check of a share of the cost. Each command words its help with `mut_arg`.

use super::values;
use anyhow::{Result, ensure};

pub const ID: &str = "fail_below";

#[derive(clap::Args)]
pub struct FailBelow {
    #[arg(id = ID, long = "fail-below", value_name = "PERCENT", value_parser = values::share)]
    percent: Option<f64>,
}

impl FailBelow {
    /// `share` is from 0 to 1, and `finding` says it in words.
    pub fn check(&self, share: f64, finding: &str) -> Result<()> {
        let least = self.percent.unwrap_or(0.0);
        ensure!(share >= least / 100.0, "{finding}, which is below {least}%");
        Ok(())
    }
}
