//! The `callsite verify` command, which checks that the profiled code is also in the shipped binary.

use super::fail_below;
use super::fail_below::FailBelow;
use super::input::Input;
use super::output;
use super::presentation::Presentation;
use crate::terminal;
use anyhow::{Context, Result, bail};
use callsite_analysis::comparisons::verify::{Options, Verification, verify};
use callsite_analysis::{Query, Report, Selection};
use callsite_binary::{Binary, Elf, SearchContext};
use callsite_profile::Profile;
use callsite_profile::text::units;
use std::path::{Path, PathBuf};

/// The default of `--fail-below`.
pub const MIN_SAME_PERCENT: &str = "95";
const SYMBOLS_SHOWN: usize = 15;

/// Check that the code that was profiled is the code that you ship
#[derive(clap::Args)]
#[command(mut_arg(fail_below::ID, |arg| arg
    .default_value(MIN_SAME_PERCENT)
    .help("Exit with status 1 if less than this share of the cost ran in the shipped code")))]
pub struct Args {
    /// Compare with this binary. It may be stripped, and linked in another order
    shipped_binary: PathBuf,
    /// Compare this binary of the profile [default: the one that matches best]
    #[arg(long, value_name = "PATH")]
    module: Option<PathBuf>,
    #[command(flatten)]
    fail_below: FailBelow,
    /// Count code that differs only in registers, stack slots and the order within a block towards --fail-below
    #[arg(long)]
    allow_equivalent: bool,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    input: Input,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let Self { shipped_binary, module, fail_below, allow_equivalent, presentation, input } = self;
        let options = Options {
            module: module.as_deref(),
            limit: presentation.limit_or(SYMBOLS_SHOWN),
            lists_same: presentation.json,
        };
        input.select_unfolded(|selection| {
            let report = compare(selection, &shipped_binary, &options)?;
            presentation.show(&report, terminal::verify)?;
            check(&report.body, &fail_below, allow_equivalent)
        })
    }
}

/// Verifies a profile that has just been recorded, for `callsite cargo --verify`. The report goes to standard error.
pub fn after_recording(profile: &Profile, shipped: &Path, fail_below: &FailBelow) -> Result<()> {
    let options = Options { module: None, limit: Some(SYMBOLS_SHOWN), lists_same: false };
    let report =
        compare(&Selection::new(profile, &Query::default().without_heap(profile))?, shipped, &options)?;
    output::lines(&[String::new()]);
    // The summary of the recording has already shown the warnings.
    let report = Report { warnings: Vec::new(), ..report };
    output::message(|page| terminal::verify(page, &report));
    check(&report.body, fail_below, false)
}

fn compare(selection: &Selection, shipped: &Path, options: &Options) -> Result<Report<Verification>> {
    let context = || format!("cannot compare with {}", shipped.display());
    let binary =
        Binary::new(Elf::open(shipped, shipped).with_context(context)?.into(), SearchContext::default());
    verify(selection, &binary.inventory().with_context(context)?, options)
}

fn check(verification: &Verification, fail_below: &FailBelow, allows_equivalent: bool) -> Result<()> {
    let finding = |cost: u64| {
        format!("{} of the cost ran in the shipped code", units::percent(cost, verification.compared))
    };
    let with_equivalent = fail_below
        .check(verification.equivalent_share, &(finding(verification.equivalent) + " or its equivalent"));
    match fail_below.check(verification.same_share, &finding(verification.same)) {
        _ if allows_equivalent => with_equivalent,
        Err(error) if with_equivalent.is_ok() => {
            bail!("{error}. `callsite verify --allow-equivalent` counts the equivalent code too, and passes")
        }
        strict => strict,
    }
}
