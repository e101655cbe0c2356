//! `callsite diff`.

use super::input::Filters;
use super::output;
use super::presentation::Presentation;
use super::values;
use crate::load::load_both;
use crate::terminal;
use anyhow::{Result, bail, ensure};
use callsite_analysis::comparisons::diff::functions::{Options, functions};
use callsite_analysis::comparisons::diff::{Comparison, lines};
use callsite_formats::diff_text::markdown;
use callsite_profile::{Profile, split_before_and_after};
use std::path::PathBuf;

pub const FUNCTIONS_SHOWN: usize = 20;

/// Show what changed between two profiles, and what the compiler did differently
#[derive(clap::Args)]
#[command(after_help = "Example: callsite diff main.callsite branch.callsite --fail-above 5")]
pub struct Args {
    /// The earlier profile, or folded stacks that have a count from before and one from after on each line
    before: PathBuf,
    /// The later profile
    after: Option<PathBuf>,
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
    fn load(&self) -> Result<[Profile; 2]> {
        let missing = || super::misuse("name two profiles: callsite diff BEFORE AFTER");
        let Some(after) = &self.after else {
            let both = self.filters.load(&self.before).ok();
            return Ok(both.as_ref().and_then(split_before_and_after).unwrap_or_else(missing));
        };
        ensure!(self.before != *"-" || after != "-", "only one of the profiles can come from standard input");
        load_both([&self.before, after], &self.filters.options()?)
    }

    pub fn run(self) -> Result<()> {
        let [before, after] = self.load()?;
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
