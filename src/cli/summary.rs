//! The summary that `record`, `cargo` and `import` print to standard error once they have made a profile.

use super::input::DEFAULT_PROFILE;
use super::output;
use super::own_code::OwnCode;
use crate::terminal;
use anyhow::Result;
use callsite_analysis::reports::branches::BranchSummary;
use callsite_analysis::reports::lines::{Lines, lines};
use callsite_analysis::{Query, Report, Selection, fold_interpreters};
use callsite_profile::Profile;
use std::borrow::Cow;
use std::path::Path;

const LINES_SHOWN: usize = 8;

/// Prints the hottest own lines, and returns their report for [`suggest_next_command`].
pub fn show(profile: &Profile, own_code: &OwnCode) -> Result<Report<Lines>> {
    let query = Query { corrections: own_code.corrections(), ..Query::default() };
    let folded = fold_interpreters(Cow::Borrowed(profile), &query.corrections);
    let report = lines(&Selection::new(&folded, &query)?, Some(LINES_SHOWN));
    output::message(|page| terminal::summary(page, &report));
    if let Some(branches) = BranchSummary::of(&profile.recording) {
        output::message(|page| terminal::branch_summary(page, &branches));
    }
    Ok(report)
}

/// Says where the profile was saved, and suggests a command to look at it.
pub fn suggest_next_command(report: &Report<Lines>, saved: &Path, own_code: &OwnCode) {
    let saved = saved.display().to_string();
    let mut flags = if saved == DEFAULT_PROFILE { Vec::new() } else { vec!["-i".to_owned(), saved.clone()] };
    flags.extend(own_code.flags());
    output::message(|page| terminal::next_step(page, report, &saved, &flags));
}
