//! The branch records of one binary, by its ELF addresses, as BOLT takes them.

use crate::queries::select::Selection;
use crate::reports::Report;
use crate::reports::branches::BranchSummary;
use anyhow::{Context, Result, ensure};
use callsite_profile::text::units;
use callsite_profile::{BranchRange, Executions, Module, ModuleId, ModuleKind};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MAX_NAMED_MODULES: usize = 8;

pub struct BinaryBranches<'p> {
    pub module: &'p Module,
    /// The count of each taken branch, by its source and its target. An end in another module is `None`.
    pub branches: BTreeMap<(Option<u64>, Option<u64>), u64>,
    /// The count of each range that ran without a taken branch, by its first and its last instruction.
    pub fall_throughs: BTreeMap<(u64, u64), u64>,
}

/// Among the modules that `is_wanted` accepts, this takes the one with the most records. It prefers one that the user
/// may have built.
pub fn binary_branches<'p>(
    selection: &Selection<'p>,
    is_wanted: impl Fn(&Module) -> bool,
) -> Result<Report<BinaryBranches<'p>>> {
    let recording = &selection.profile.recording;
    ensure!(!selection.hides_branches(), "{}", super::FILTERED_BRANCHES);
    let index = selection.branches().context("the profile has no branch records. Record with --branches")?;
    let module = choose_module(selection, is_wanted)?;
    let (mut branches, mut fall_throughs) =
        (BTreeMap::<_, Executions>::new(), BTreeMap::<_, Executions>::new());
    for (range, executions) in recording.branches.iter() {
        let BranchRange { start, branch, target } = range.map(|end| {
            let location = recording.locations[end];
            location.address.elf().filter(|_| location.module == module).map(|address| address.0)
        });
        if branch.or(target).is_some() {
            *branches.entry((branch, target)).or_default() += executions;
        }
        if let Some(ends) = start.zip(branch) {
            *fall_throughs.entry(ends).or_default() += executions;
        }
    }
    let module = &recording.modules[module];
    ensure!(!branches.is_empty(), "{} could not be read, so its addresses are unknown", module.path);
    let body = BinaryBranches {
        module,
        branches: branches.into_iter().map(|(ends, count)| (ends, index.count(count))).collect(),
        fall_throughs: fall_throughs.into_iter().map(|(ends, count)| (ends, index.count(count))).collect(),
    };
    let mut report = Report::new(selection, body);
    report.warnings.extend(BranchSummary::of(recording).and_then(|summary| summary.advice()));
    Ok(report)
}

fn choose_module(selection: &Selection, is_wanted: impl Fn(&Module) -> bool) -> Result<ModuleId> {
    let recording = &selection.profile.recording;
    let mut totals = BTreeMap::<ModuleId, Executions>::new();
    for (range, executions) in recording.branches.iter() {
        *totals.entry(recording.locations[range.branch].module).or_default() += executions;
    }
    let mut modules =
        Vec::from_iter(totals.keys().copied().filter(|id| recording.modules[*id].kind == ModuleKind::File));
    modules.sort_by_key(|id| (recording.modules[*id].is_installed(), Reverse(totals[id].weight)));
    modules.iter().copied().find(|id| is_wanted(&recording.modules[*id])).with_context(|| {
        let paths = modules.iter().map(|id| recording.modules[*id].path.as_str());
        match units::listed(paths, MAX_NAMED_MODULES) {
            Some(paths) => {
                format!("the profile has no branch records of that binary, or only of another build of it. It has those of {paths}")
            }
            None => "the profile has no branch records of any binary".to_owned(),
        }
    })
}
