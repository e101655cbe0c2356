//! What a command that makes a profile ends with.

use super::input::{DEFAULT_PROFILE, OwnCode};
use super::output;
use crate::terminal;
use anyhow::Result;
use callsite_analysis::reports::lines::{Lines, lines};
use callsite_analysis::{Query, Report, Selection};
use callsite_profile::Profile;
use std::path::Path;

const LINES_SHOWN: usize = 8;

pub fn show(profile: &Profile, own_code: &OwnCode) -> Result<Report<Lines>> {
    let query = Query { corrections: own_code.corrections(), ..Query::default() };
    let report = lines(&Selection::new(profile, &query)?, Some(LINES_SHOWN));
    output::message(|page| terminal::summary(page, &report));
    Ok(report)
}

pub fn say_what_next(report: &Report<Lines>, saved: &Path, own_code: &OwnCode) {
    let saved = saved.display().to_string();
    let flags = if saved == DEFAULT_PROFILE { Vec::new() } else { vec!["-i".to_owned(), saved.clone()] };
    let flags = Vec::from_iter(flags.into_iter().chain(own_code.flags()));
    output::message(|page| terminal::next_step(page, report, &saved, &flags));
}
