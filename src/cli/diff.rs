//! `callsite diff`.

use super::input::Filters;
use super::output;
use super::presentation::Presentation;
use super::values;
use crate::analysis::diff::functions::{Options, functions};
use crate::analysis::diff::{Comparison, lines};
use crate::formats::markdown;
use crate::terminal;
use anyhow::{Result, bail, ensure};
use std::path::PathBuf;

pub const FUNCTIONS_SHOWN: usize = 20;

/// Show what changed between two profiles, and what the compiler did differently
#[derive(clap::Args)]
#[command(after_help = "Example: callsite diff main.callsite branch.callsite --fail-above 5")]
pub struct Args {
    before: PathBuf,
    after: PathBuf,
    /// Compare shares and not costs
    #[arg(long)]
    normalize: bool,
    /// Give both costs on every line of this function
    #[arg(long, value_name = "FUNCTION", conflicts_with = "limit")]
    annotate: Option<String>,
    /// With --annotate, show the cold lines too
    #[arg(long, requires = "annotate")]
    all: bool,
    /// Exit with 1 if the total grew beyond the noise and by more than this. With --normalize, if a function's share
    /// grew by more points
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage)]
    fail_above: Option<f64>,
    /// Print a comment for a pull request
    #[arg(long, conflicts_with = "json", help_heading = "Output")]
    markdown: bool,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten, next_help_heading = "Filters, for both profiles")]
    filters: Filters,
}

impl Args {
    pub fn run(self) -> Result<()> {
        ensure!(
            self.before != *"-" || self.after != *"-",
            "only one of the profiles can come from standard input"
        );
        let (before, after) =
            rayon::join(|| self.filters.load(&self.before), || self.filters.load(&self.after));
        let (before, after) = (before?, after?);
        let comparison = Comparison::new([&before, &after], &self.filters.query(), self.normalize)?;
        if let Some(function) = &self.annotate {
            let report = lines::annotate(&comparison, function)?;
            match self.markdown {
                true => output::data(|out| markdown::lines(&report, out))?,
                false => self
                    .presentation
                    .show(&report, |page, report| terminal::diff::lines(page, report, !self.all))?,
            }
        } else {
            let options = Options {
                notable_only: !self.presentation.json,
                limit: self.presentation.limit_or(FUNCTIONS_SHOWN),
            };
            let report = functions(&comparison, options);
            match self.markdown {
                true => output::data(|out| markdown::functions(&report, out))?,
                false => self.presentation.show(&report, terminal::diff::functions)?,
            }
        }
        self.fail_above.map_or(Ok(()), |most| check(&comparison, most))
    }
}

fn check(comparison: &Comparison, most: f64) -> Result<()> {
    let all = functions(comparison, Options::default()).body;
    // A check that passes on a failed recording guards nothing.
    ensure!(
        all.overall.cost.before > 0 || all.overall.cost.after > 0,
        "neither profile has samples to compare"
    );
    match all.grown_by_more_than(most) {
        Some((Some(row), points)) => {
            bail!("the share of {} grew by {points:.1} points, which is above {most}", row.name)
        }
        Some((None, _)) if all.overall.cost.before == 0 => bail!("the cost grew from nothing"),
        Some((None, percent)) => bail!("the cost grew by {percent:.1}%, which is above {most}%"),
        None => Ok(()),
    }
}
