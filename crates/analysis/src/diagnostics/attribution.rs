//! Warnings about cost that a report may show on the wrong function or line.

use super::thresholds::{MAX_NAMES, reaches};
use crate::queries::select::Selection;
use crate::queries::symbols;
use crate::queries::tally::Tally;
use callsite_profile::names::{Name, file_name};
use callsite_profile::text::units::{listed, percent};
use callsite_profile::{LocationId, ModuleId, Source, SymbolId, Table};

/// Warns about hot functions of own code whose machine code is also that of other functions. A linker or compiler can
/// keep a single copy of functions that compile to the same instructions.
pub fn identical_code_folding(selection: &Selection) -> Vec<String> {
    let (profile, tables) = (selection.profile, &selection.profile.tables);
    let has_aliases = |location: LocationId| {
        let symbol = tables.resolved[location].symbol;
        let is_own = || {
            tables
                .chain(location)
                .last()
                .is_some_and(|outermost| selection.ownership.is_own(tables, &outermost))
        };
        (!tables.symbols[symbol].aliases.is_empty() && is_own()).then_some(symbol)
    };
    let folded: Table<LocationId, _> = profile.recording.locations.keys().map(has_aliases).collect();
    if folded.iter().all(Option::is_none) {
        return Vec::new();
    }
    let (totals, whole) = (
        selection.call_tree().totals(tables.symbols.len(), |location| folded[location]),
        selection.amount().total,
    );
    let hot = tables
        .symbols
        .keys()
        .zip(totals)
        .filter(|(_, cost)| reaches(*cost, 1, whole))
        .map(|(symbol, _)| symbol);
    let warning = |symbol: SymbolId| {
        let symbol = &tables.symbols[symbol];
        let shown = &symbols::root(tables, symbol).name;
        let names = symbols::linkage_names(symbol).map(|name| Name::of_symbol(name).short);
        let mut others: Vec<String> = names.filter(|name| name != shown).collect();
        others.dedup();
        let others = listed(others, MAX_NAMES)?;
        Some(format!(
            "{shown} shares its machine code with {others}, and shows the cost of all of them. \
             `callsite tree --callers` shows which callers the cost comes from."
        ))
    };
    hot.filter_map(warning).collect()
}

/// Warns if the criterion library's statistics were sampled. They run under the user's own line, where they look like
/// the cost of the benchmark.
pub fn criterion_statistics(selection: &Selection) -> Option<String> {
    let functions = &selection.profile.tables.functions;
    let is_statistics =
        |name: &str| ["criterion::stats::", "criterion::plot::"].iter().any(|start| name.starts_with(start));
    if !functions.iter().any(|function| is_statistics(&function.name)) {
        return None;
    }
    let in_statistics = selection.stacks.iter().filter(|weighted| {
        selection.profile.frames(weighted.stack).any(|frame| is_statistics(&functions[frame.function].name))
    });
    let (cost, whole) = (in_statistics.map(|weighted| weighted.amount.total).sum(), selection.amount().total);
    reaches(cost, 1, whole).then(|| {
        format!(
            "{} of the cost is criterion's own statistics. Give the benchmark `--profile-time 5`, which skips them.",
            percent(cost, whole)
        )
    })
}

/// Warns about own source files that were edited after the binary was built.
pub fn changed_source(selection: &Selection) -> Option<String> {
    let files = selection.profile.tables.files.iter_enumerated();
    let changed = files.filter(|(id, file)| {
        matches!(file.source, Source::Text { has_changed: true, .. }) && selection.ownership.is_own_file(*id)
    });
    let names = listed(changed.map(|(_, file)| file_name(&file.path)), MAX_NAMES)?;
    Some(format!(
        "Source changed after the build ({names}), so its text may not match the line numbers. Rebuild and \
         record again."
    ))
}

/// Warns about costly shared libraries that may be the user's, but count as library code because their source is missing.
pub fn libraries_without_source(selection: &Selection) -> Option<String> {
    let (profile, ownership) = (selection.profile, &selection.ownership);
    let modules = &profile.recording.modules;
    if !modules.keys().any(|module| ownership.is_library_for_lack_of_source(module)) {
        return None;
    }
    let mut totals = Tally::<ModuleId>::default();
    for weighted in &selection.stacks {
        let below_own_code =
            profile.frames(weighted.stack).take_while(|frame| !ownership.is_own(&profile.tables, frame));
        for frame in below_own_code.filter(|frame| ownership.is_library_for_lack_of_source(frame.module)) {
            totals.add(frame.module, weighted);
        }
    }
    let whole = selection.amount().total;
    let costly = modules.iter_enumerated().filter(|(id, _)| reaches(totals.get(id), 5, whole));
    let names = listed(costly.map(|(_, module)| module.file_name()), MAX_NAMES)?;
    Some(format!(
        "The source of {names} is not on this machine, so its cost goes to the lines that call it. If that code is \
         yours, give its source with --source-dir, or name the binary with --own."
    ))
}

/// Warns about each `--own` or `--library` path that matches nothing.
pub fn unused_corrections(selection: &Selection) -> impl Iterator<Item = String> {
    selection.ownership.unmatched.iter().filter_map(|correction| {
        let flag = if correction.is_own { "--own" } else { "--library" };
        let path = correction.spellings.last()?.display();
        Some(format!(
            "{flag} {path} fits no source file or binary of the profile. `callsite top --by file` and \
             `callsite top --by module` list their paths."
        ))
    })
}
