//! `callsite verify`.

use super::fail_below;
use super::fail_below::FailBelow;
use super::input::Input;
use super::output;
use super::presentation::Presentation;
use crate::terminal;
use anyhow::{Context, Result};
use callsite_analysis::comparisons::verify::{Options, Verification, verify};
use callsite_analysis::{Query, Report, Selection};
use callsite_binary::{Binary, Elf, SearchContext};
use callsite_profile::Profile;
use callsite_profile::text::units;
use std::path::{Path, PathBuf};

pub const LEAST_SAME_PERCENT: &str = "95";
const SYMBOLS_SHOWN: usize = 15;

/// Check that the code that was profiled is the code that you ship
#[derive(clap::Args)]
#[command(after_help = "Example: callsite verify target/release/app")]
#[command(mut_arg(fail_below::ID, |arg| arg
    .default_value(LEAST_SAME_PERCENT)
    .help("Exit with 1 if less of the cost than this ran in the same code")))]
pub struct Args {
    /// It may be stripped, and linked in another order
    shipped_binary: PathBuf,
    /// The profiled binary to compare it with [default: the one that fits best]
    #[arg(long, value_name = "PATH")]
    module: Option<PathBuf>,
    #[command(flatten)]
    fail_below: FailBelow,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let Self { shipped_binary, module, fail_below, presentation, input } = self;
        let options = Options {
            module: module.as_deref(),
            limit: presentation.limit_or(SYMBOLS_SHOWN),
            lists_same: presentation.json,
        };
        input.select(|selection| {
            let report = compare(selection, &shipped_binary, &options)?;
            presentation.show(&report, terminal::verify)?;
            check(&report.body, &fail_below)
        })
    }
}

pub fn after_recording(profile: &Profile, shipped: &Path, fail_below: &FailBelow) -> Result<()> {
    let options = Options { module: None, limit: Some(SYMBOLS_SHOWN), lists_same: false };
    let report = compare(&Selection::new(profile, &Query::default())?, shipped, &options)?;
    output::lines(&[String::new()]);
    // The summary has given the warnings.
    let report = Report { warnings: Vec::new(), ..report };
    output::message(|page| terminal::verify(page, &report));
    check(&report.body, fail_below)
}

fn compare(selection: &Selection, shipped: &Path, options: &Options) -> Result<Report<Verification>> {
    let unusable = || format!("cannot compare with {}", shipped.display());
    let binary =
        Binary::new(Elf::open(shipped, shipped).with_context(unusable)?.into(), SearchContext::default());
    verify(selection, &binary.inventory().with_context(unusable)?, options)
}

fn check(found: &Verification, fail_below: &FailBelow) -> Result<()> {
    let share = units::percent(found.same, found.compared);
    fail_below.check(found.same_share, &format!("{share} of the cost ran in the shipped code"))
}
