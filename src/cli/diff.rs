//! The `callsite diff` command, which compares two profiles.

use super::filters::Filters;
use super::output;
use super::presentation::Presentation;
use super::values;
use crate::load::load_both;
use crate::terminal;
use anyhow::{Result, bail, ensure};
use callsite_analysis::comparisons::diff::functions::{Options, functions};
use callsite_analysis::comparisons::diff::verdict::Verdict;
use callsite_analysis::comparisons::diff::{Comparison, Settings, lines};
use callsite_formats::diff_text::markdown;
use callsite_profile::logging::LogError;
use callsite_profile::{Profile, split_before_and_after};
use std::borrow::Cow;
use std::path::PathBuf;

pub const FUNCTIONS_SHOWN: usize = 20;

/// Show what changed between two profiles, and what the compiler did differently
#[derive(clap::Args)]
pub struct Args {
    /// Read the earlier profile from this file
    before: PathBuf,
    /// Read the later profile from this file. Leave it out if BEFORE holds folded stacks with two counts on each
    /// line, one from before and one from after
    after: Option<PathBuf>,
    #[command(flatten)]
    reporting: Reporting,
}

/// The options that `diff` and `compare` share.
#[derive(clap::Args)]
pub struct Reporting {
    /// Compare shares of the total instead of costs
    #[arg(long)]
    normalize: bool,
    /// Divide the costs of each side by the work that one of its runs did, such as the number of requests served
    #[arg(long, value_name = "BEFORE,AFTER", conflicts_with = "normalize", value_parser = values::work)]
    work: Option<[f64; 2]>,
    /// Show the cost before and after on every line of this function
    #[arg(long, value_name = "FUNCTION", conflicts_with = "limit")]
    annotate: Option<String>,
    /// With --annotate, show the cold lines too
    #[arg(long, requires = "annotate")]
    all: bool,
    /// Exit with status 1 if the verdict is `slower` by more than this, or is `invalid`. With --normalize, do so
    /// if any function's share grew by more than this many percentage points
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage)]
    fail_above: Option<f64>,
    /// With --fail-above, also exit with status 1 if the verdict is `unclear`
    #[arg(long, requires = "fail_above", conflicts_with = "normalize")]
    fail_unclear: bool,
    /// Print the report as Markdown, for a comment on a pull request
    #[arg(long, conflicts_with = "json", help_heading = "Output")]
    markdown: bool,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten, next_help_heading = "Filters, for both profiles")]
    pub filters: Filters,
}

impl Args {
    fn load(&self) -> Result<[Profile; 2]> {
        let missing = || super::misuse("name two profiles: callsite diff BEFORE AFTER");
        let Some(after) = &self.after else {
            // A single file is enough only if it holds both profiles.
            let both =
                self.reporting.filters.load(&self.before).ok_or_log("load the only profile that was given");
            return Ok(both.as_ref().and_then(split_before_and_after).unwrap_or_else(missing));
        };
        ensure!(self.before != *"-" || after != "-", "only one of the profiles can come from standard input");
        load_both([&self.before, after], &self.reporting.filters.options()?)
    }

    pub fn run(self) -> Result<()> {
        self.reporting.report(self.load()?.each_ref()).map(drop)
    }
}

impl Reporting {
    pub fn settings(&self) -> Settings {
        Settings { normalize: self.normalize, work: self.work, gate: self.fail_above }
    }

    /// Prints the comparison, and fails if the gate does.
    pub fn report(&self, profiles: [&Profile; 2]) -> Result<Verdict> {
        let [before, after] = profiles.map(|profile| self.filters.fold(Cow::Borrowed(profile)));
        let comparison = Comparison::new([&before, &after], &self.filters.query(), self.settings())?;
        if let Some(function) = &self.annotate {
            let report = lines::annotate(&comparison, function)?;
            if self.markdown {
                output::data(|out| markdown::lines(&report, out))?;
            } else {
                self.presentation
                    .show(&report, |page, report| terminal::diff::lines(page, report, !self.all))?;
            }
        } else {
            let options = Options {
                notable_only: !self.presentation.json,
                limit: self.presentation.limit_or(FUNCTIONS_SHOWN),
            };
            let report = functions(&comparison, options);
            if self.markdown {
                output::data(|out| markdown::functions(&report, out))?;
            } else {
                self.presentation.show(&report, terminal::diff::functions)?;
            }
        }
        if let Some(max_percent) = self.fail_above {
            check_gate(&comparison, max_percent, self.fail_unclear)?;
        }
        Ok(comparison.overall().judgement.verdict)
    }
}

/// Fails if the comparison is invalid, or if the cost grew by more than `--fail-above` allows.
fn check_gate(comparison: &Comparison, max_percent: f64, fails_if_unclear: bool) -> Result<()> {
    let all = functions(comparison, Options::default()).body;
    if let Some(reason) = all.overall.judgement.reason {
        bail!("the comparison is invalid, because {reason}");
    }
    ensure!(
        !fails_if_unclear || all.overall.judgement.verdict != Verdict::Unclear,
        "the runs vary too much to tell whether the cost grew"
    );
    match all.grown_by_more_than(max_percent) {
        Some((Some(row), points)) => {
            bail!("the share of {} grew by {points:.1} points, which is above {max_percent}", row.name)
        }
        Some((None, _)) if all.overall.cost.before == 0 => bail!("the cost grew from nothing"),
        Some((None, percent)) => bail!("the cost grew by {percent:.1}%, which is above {max_percent}%"),
        None => Ok(()),
    }
}
