//! Warnings about code that lacks names or line numbers.

use super::modules;
use super::thresholds::{MAX_NAMES, reaches};
use crate::queries::ownership::Owner;
use crate::queries::select::Selection;
use crate::queries::tally::Tally;
use callsite_profile::names::library_paths::HEAP_LIBRARY;
use callsite_profile::names::library_paths::is_packaged_extension;
use callsite_profile::text::units::{listed, percent};
use callsite_profile::{DebugInfoStatus, Module, ModuleId, ModuleKind, Recording, Synthetic};
use std::collections::BTreeMap;

/// Warns about each module that has a notable share of the cost and lacks names or line numbers.
pub fn missing_names(selection: &Selection) -> Vec<String> {
    let (profile, ownership) = (selection.profile, &selection.ownership);
    let Recording { modules, locations, .. } = &profile.recording;
    let totals = selection.call_tree().totals(modules.len(), |location| Some(locations[location].module));
    let mut without_lines = Tally::<ModuleId>::default();
    for weighted in &selection.stacks {
        // The innermost frame of an allocation is the allocator's first instruction, whose line would tell nothing.
        if let Some(innermost) = profile.frames(weighted.stack).next()
            && selection.heap_event().is_none()
            && innermost.at.file.is_none()
        {
            without_lines.add(innermost.module, weighted);
        }
        if let Owner::Symbol(owner) = ownership.owner(profile, weighted) {
            without_lines.add(owner.module, weighted);
        }
    }

    let whole = selection.amount().total;
    let mut warnings = Vec::new();
    let mut by_problem = BTreeMap::<String, Vec<(u64, &str)>>::new();
    for ((id, module), debug_status) in
        profile.recording.modules.iter_enumerated().zip(&profile.tables.modules)
    {
        let (name, total) = (module.file_name(), totals[usize::from(id)]);
        let share = percent(total, whole);
        if module.kind == ModuleKind::Synthetic(Synthetic::SkippedCaller) {
            if reaches(total, 1, whole) {
                warnings.push(format!(
                    "{share} of the cost has a {name}: the function under it keeps no frame pointer. \
                     `perf record --call-graph dwarf` and `callsite record` do not need frame pointers."
                ));
            }
        } else if let Some(problem) = modules::problem(module, debug_status) {
            if reaches(total, 1, whole) {
                by_problem.entry(problem).or_default().push((total, name));
            }
        } else if !ownership.is_host(id) && name != HEAP_LIBRARY {
            warnings.extend(missing_lines(module, debug_status, without_lines.get(&id), whole));
        }
    }
    warnings.dedup();
    warnings.extend(by_problem.into_iter().filter_map(|(problem, modules)| unreadable(&problem, modules)));
    warnings
}

/// Warns about a module that lacks debug information. `cost` is that of its code without line numbers.
fn missing_lines(module: &Module, debug_status: &DebugInfoStatus, cost: u64, whole: u64) -> Option<String> {
    let (name, is_own) = (module.file_name(), !module.is_installed());
    let min_percentage = if is_own { 5 } else { 20 };
    // No package has debug information for the vDSO, which the kernel provides.
    if module.stamp.is_none() || module.kind == ModuleKind::Vdso || !reaches(cost, min_percentage, whole) {
        return None;
    }
    let cause = match (&debug_status.debug_file, debug_status.symbol_table) {
        (Some(_), _) => format!(
            "{} of the cost is in parts of {name} that have no debug information, and is shown by symbol",
            percent(cost, whole)
        ),
        (None, true) => format!(
            "{name} has no debug information, so it is shown by symbol, without lines or inlined calls"
        ),
        (None, false) => format!(
            "{name} is stripped and has no debug information, so it is shown by address or exported symbol"
        ),
    };
    let advice = match is_own {
        true => modules::how_to_build(debug_status.compiler),
        false if is_packaged_extension(&module.path) => {
            "If it is your own extension, build it with debug information."
        }
        false => modules::HOW_TO_INSTALL,
    };
    let may_have_debug_file = is_own && !debug_status.symbol_table && module.build_id.is_some();
    let other_way = if may_have_debug_file {
        "If it has a debug file, give that file's folder with --debug-dir. "
    } else {
        ""
    };
    Some(format!("{cause}. {other_way}{advice}"))
}

/// Gives one warning for all the modules that have this problem. `modules` holds the cost and name of each.
fn unreadable(problem: &str, mut modules: Vec<(u64, &str)>) -> Option<String> {
    modules.sort_by_key(|(cost, _)| std::cmp::Reverse(*cost));
    let mut names = modules.into_iter().map(|(_, name)| name);
    let first = names.next()?;
    let others =
        listed(names, MAX_NAMES).map(|names| format!(" The same goes for {names}.")).unwrap_or_default();
    Some(format!(
        "Names in {first} are missing, because {problem}.{others} `callsite info` says what would help."
    ))
}
