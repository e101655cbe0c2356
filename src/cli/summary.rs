//! The summary that `record`, `cargo` and `import` print to standard error once they have made a profile.

use super::input::DEFAULT_PROFILE;
use super::output;
use super::own_code::OwnCode;
use crate::terminal;
use anyhow::Result;
use callsite_analysis::reports::branches::BranchSummary;
use callsite_analysis::reports::heap::heap;
use callsite_analysis::reports::lines::lines;
use callsite_analysis::{EventTotal, Query, Selection, fold_interpreters};
use callsite_profile::Profile;
use std::borrow::Cow;
use std::path::Path;

const LINES_SHOWN: usize = 8;
/// Each table of the heap has this many.
const HEAP_LINES_SHOWN: usize = 5;

/// The words of the command that is the best next step. It is empty if there is nothing to look at.
pub struct NextCommand(Vec<String>);

impl NextCommand {
    fn new(event: &EventTotal, hottest_function: Option<String>) -> Self {
        Self(match hottest_function {
            _ if event.samples == 0 => Vec::new(),
            Some(function) => vec!["annotate".to_owned(), function],
            None => vec!["tree".to_owned()],
        })
    }
}

/// Prints the hottest own lines, or the summary of the heap if that was recorded.
pub fn show(profile: &Profile, own_code: &OwnCode) -> Result<NextCommand> {
    let query = Query { corrections: own_code.corrections(), ..Query::default() };
    let folded = fold_interpreters(Cow::Borrowed(profile), &query.corrections);
    let selection = Selection::new(&folded, &query)?;
    let next = if selection.heap_event().is_some() {
        let report = heap(&selection, Some(HEAP_LINES_SHOWN))?;
        let other_event = query.without_heap(profile).event;
        output::message(|page| terminal::heap_summary(page, &report, other_event.as_deref()));
        NextCommand::new(&report.event, report.body.hottest_function)
    } else {
        let report = lines(&selection, Some(LINES_SHOWN));
        output::message(|page| terminal::summary(page, &report));
        NextCommand::new(&report.event, report.body.hottest_function)
    };
    if let Some(branches) = BranchSummary::of(&profile.recording) {
        output::message(|page| terminal::branch_summary(page, &branches));
    }
    Ok(next)
}

/// Says where the profile was saved, and suggests a command to look at it.
pub fn suggest_next_command(NextCommand(mut words): NextCommand, saved: &Path, own_code: &OwnCode) {
    let saved = saved.display().to_string();
    if !words.is_empty() {
        if saved != DEFAULT_PROFILE {
            words.extend(["-i".to_owned(), saved.clone()]);
        }
        words.extend(own_code.flags());
    }
    output::message(|page| terminal::next_step(page, &saved, &words));
}
