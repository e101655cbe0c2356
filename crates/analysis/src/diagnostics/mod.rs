//! All that limits trust in a report, in words, each with what would mend it.

pub(crate) mod modules;

use crate::queries::ownership::Owner;
use crate::queries::select::Selection;
use crate::queries::symbols;
use crate::queries::tally::Tally;
use callsite_profile::names::Name;
use callsite_profile::text::units::{cost, count, duration, listed, percent};
use callsite_profile::{
    DebugInfoStatus, EventKind, Module, ModuleId, ModuleKind, Source, StackEnd, SymbolId, Synthetic,
    Truncation, Unit, UnwindError, WALL_CLOCK,
};
use std::collections::BTreeMap;

/// With fewer, a share is uncertain by ten points.
const FEW_SAMPLES: u64 = 100;
/// The kernel's accounts go in ticks of up to 10 ms, and starting a program takes a few.
const NEGLIGIBLE_NANOSECONDS: u64 = 50_000_000;
const MAX_NAMED: usize = 3;
/// A record of the kernel's holds under 64 KB, so a copy of the stack cannot be much larger than this.
const LARGE_STACK_COPY: u32 = 63 << 10;

pub fn warnings(selection: &Selection) -> Vec<String> {
    let mut warnings = selection.profile.recording.metadata.notes.clone();
    warnings.extend(scarcity(selection));
    warnings.extend(signed_change(selection));
    warnings.extend(losses(selection));
    warnings.extend(unseen_time(selection));
    warnings.extend(incomplete_stacks(selection));
    warnings.extend(missing_names(selection));
    warnings.extend(folded_functions(selection));
    warnings.extend(benchmark_statistics(selection));
    warnings.extend(changed_source(selection));
    warnings.extend(idle_corrections(selection));
    warnings
}

/// Whether `cost` is at least this percentage of `whole`.
fn reaches(cost: u64, percentage: u64, whole: u64) -> bool {
    cost > 0 && u128::from(cost) * 100 >= u128::from(whole) * u128::from(percentage)
}

fn scarcity(selection: &Selection) -> Option<String> {
    let (event, selected) = (selection.event(), selection.amount().samples);
    let usage = selection.profile.recording.metadata.usage();
    if selection.profile.recording.metadata.format.is_some() {
        return (selected < FEW_SAMPLES && event.has_sample_counts).then(|| {
            format!(
                "There {} {}, so the shares are rough.",
                if selected == 1 { "is only" } else { "are only" },
                count(selected, "sample")
            )
        });
    }
    let advice = match event.unit {
        Unit::Nanoseconds => "Give the program more work, or sample more often with -F.",
        _ => "Give the program more work, or sample more often with -c.",
    };
    match (event.samples, selected) {
        (0, _) if event.unit == Unit::Occurrences => {
            Some(format!("No samples of {} were taken. {advice}", event.name))
        }
        (0, _) if usage.user_nanoseconds.max(usage.system_nanoseconds) >= NEGLIGIBLE_NANOSECONDS => {
            Some("No samples were taken.".to_owned())
        }
        (0, _) => Some(format!(
            "No samples: the run was too short, with {} on the CPU. {advice}",
            duration(usage.user_nanoseconds + usage.system_nanoseconds)
        )),
        (_, 0) => Some("The filters leave no samples.".to_owned()),
        (..FEW_SAMPLES, _) => Some(format!(
            "{} for more than rough shares: {}. {advice}",
            match usage.system_nanoseconds > event.total.max(NEGLIGIBLE_NANOSECONDS) {
                true => "Too little of the run was outside the kernel",
                false => "The run was too short",
            },
            count(selected, "sample")
        )),
        (_, ..FEW_SAMPLES) => {
            Some(format!("The filters leave only {}, so the shares are rough.", count(selected, "sample")))
        }
        _ => None,
    }
}

/// Costs are never negative, so a difference of two profiles is two events. A report shows only one of them.
fn signed_change(selection: &Selection) -> Option<String> {
    let event = selection.event();
    let name =
        event.name.strip_suffix(EventKind::INCREASE).or(event.name.strip_suffix(EventKind::DECREASE))?;
    let total = |suffix| {
        let side = selection.events.iter().find(|event| event.name.strip_suffix(suffix) == Some(name));
        side.map_or(0, |event| event.total)
    };
    let (increase, decrease) = (total(EventKind::INCREASE), total(EventKind::DECREASE));
    let amount = |total| cost(total, event.unit);
    let net =
        format!("{}{}", if decrease > increase { "-" } else { "+" }, amount(increase.abs_diff(decrease)));
    let (shown, others, suffix, other_total) = match event.name.ends_with(EventKind::INCREASE) {
        true => ("grew", "shrank", EventKind::DECREASE, decrease),
        false => ("shrank", "grew", EventKind::INCREASE, increase),
    };
    let rest = match other_total {
        0 => String::new(),
        _ => format!(" Others {others} by {}, which `--event {name}{suffix}` shows.", amount(other_total)),
    };
    Some(format!(
        "This file is a difference of two profiles, in which {name} changed by {net}. These are the stacks that {shown}.{rest}"
    ))
}

fn losses(selection: &Selection) -> Vec<String> {
    let recording = &selection.profile.recording;
    let losses = recording.metadata.losses;
    let taken =
        losses.samples.saturating_add(losses.unwritten).saturating_add(recording.samples.len() as u64);
    let mut warnings = Vec::new();
    // From one in a thousand.
    if reaches(losses.samples.saturating_mul(10), 1, taken) {
        warnings.push(format!(
            "{} of the samples ({}) were lost, so costs are too low. \
             {}",
            percent(losses.samples, taken),
            losses.samples,
            if recording.metadata.format.is_some() {
                "Give perf a lower -F, or a higher -m."
            } else {
                "Lower -F or --stack-size, or raise `ulimit -l`."
            }
        ));
    }
    if losses.unwritten > 0 {
        warnings.push(format!(
            "{} of the samples ({}) are missing from the profile's file, so costs are too low.",
            percent(losses.unwritten, taken),
            callsite_profile::text::units::grouped(losses.unwritten)
        ));
    }
    if losses.side_band > 0 {
        let records = count(losses.side_band, "record");
        warnings.push(format!(
            "The kernel dropped {records} of mappings and threads, so some names may be missing or wrong."
        ));
    }
    if losses.throttles > 0 {
        let times = count(losses.throttles, "time");
        warnings.push(format!("The kernel paused sampling {times} because the rate was too high, so costs are too low. Lower -F."));
    }
    warnings
}

/// With perf events, a clock samples only the time that a thread runs outside the kernel.
fn unseen_time(selection: &Selection) -> Vec<String> {
    let mut warnings = Vec::new();
    let (event, metadata) = (selection.event(), &selection.profile.recording.metadata);
    let usage = metadata.usage();
    let (wall, system) = (usage.wall_nanoseconds, metadata.unsampled_system_nanoseconds());
    let sampled = usage.user_nanoseconds.saturating_add(usage.system_nanoseconds - system);
    let cpu = sampled.max(event.total).saturating_add(system);
    if event.unit != Unit::Nanoseconds || metadata.format.is_some() || event.name == WALL_CLOCK {
        return warnings;
    }
    // If samples could not be written, the CPU time is too low, and the gap says nothing about waiting.
    if metadata.losses.unwritten == 0 && wall / 2 > cpu && wall - cpu > 4 * NEGLIGIBLE_NANOSECONDS {
        // The recording may be shorter than the program's run, so this does not say how long the program ran.
        warnings.push(format!(
            "The recording covers {}, and the program was on the CPU for {}. Time spent waiting is not in the \
             profile. `callsite record --wall` shows it.",
            duration(wall),
            duration(cpu)
        ));
    }
    if system >= NEGLIGIBLE_NANOSECONDS && reaches(system, 10, cpu) {
        warnings.push(format!(
            "{} of system time, {} of the CPU time, was not sampled. Lines that make system calls or touch \
             new memory cost more than they show.",
            duration(system),
            percent(system, cpu)
        ));
    }
    // The split between user and system time is itself an estimate, from the timer's ticks.
    let unexplained = sampled.saturating_sub(event.total);
    let has_lost = metadata.losses.samples > 0 || metadata.losses.unwritten > 0;
    if !has_lost && unexplained >= 2 * NEGLIGIBLE_NANOSECONDS && reaches(unexplained, 20, cpu) {
        warnings.push(format!(
            "The samples cover {} of {} of {} time. They miss processes and threads that are shorter than \
             the time between two samples, and programs that raise their privileges.",
            duration(event.total),
            duration(sampled),
            if metadata.is_traced { "CPU" } else { "user" }
        ));
    }
    warnings
}

fn incomplete_stacks(selection: &Selection) -> Vec<String> {
    let recording = &selection.profile.recording;
    let mut ends = BTreeMap::<StackEnd, BTreeMap<ModuleId, u64>>::new();
    for weighted in selection.stacks.iter().filter(|weighted| weighted.end != StackEnd::Complete) {
        if let Some(outermost) = recording.locations_of(weighted.stack).last() {
            *ends
                .entry(weighted.end)
                .or_default()
                .entry(recording.locations[outermost].module)
                .or_default() += weighted.amount.total;
        }
    }
    let whole = selection.amount().total;
    let warning = |(end, modules): (StackEnd, BTreeMap<ModuleId, u64>)| {
        let cost = Some(modules.values().sum()).filter(|cost| reaches(*cost, 1, whole))?;
        let module = &recording.modules[*modules.iter().max_by_key(|(_, cost)| **cost)?.0];
        let (kind, place) = match end {
            StackEnd::Truncated(_) => ("truncated", String::new()),
            _ => ("broken", format!(", mostly in {}", module.file_name())),
        };
        let advice = match end {
            StackEnd::Truncated(_)
                if recording.metadata.format.is_some()
                    && recording.metadata.stack_size < LARGE_STACK_COPY =>
            {
                " `perf record --call-graph dwarf,65528` and `callsite record` get whole ones."
            }
            StackEnd::Truncated(Truncation::CopyLimit)
                if recording.metadata.stack_size < LARGE_STACK_COPY =>
            {
                " Raise --stack-size."
            }
            StackEnd::Broken(UnwindError::Skid) if recording.metadata.format.is_some() => {
                " That is the skid of a precise event. Give perf one without `:p` or `:P`, as in `-e cycles`, or use `callsite record`."
            }
            StackEnd::Broken(UnwindError::NoUnwindTable) if module.stamp.is_some() => {
                " Build it with -fasynchronous-unwind-tables."
            }
            _ => "",
        };
        Some(format!(
            "{} of the cost has {kind} stacks ({}{place}), so the totals of their callers are too low.{advice}",
            percent(cost, whole),
            end.reason()?
        ))
    };
    ends.into_iter().filter_map(warning).collect()
}

fn missing_names(selection: &Selection) -> Vec<String> {
    let (profile, ownership) = (selection.profile, &selection.ownership);
    let [mut totals, mut without_lines] = <[Tally<ModuleId>; 2]>::default();
    for weighted in &selection.stacks {
        for location in profile.recording.locations_of(weighted.stack) {
            totals.add(profile.recording.locations[location].module, weighted);
        }
        if let Some(innermost) = profile.frames(weighted.stack).next().filter(|frame| frame.at.file.is_none())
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
        let (name, total) = (module.file_name(), totals.get(&id));
        let share = percent(total, whole);
        if module.kind == ModuleKind::Synthetic(Synthetic::SkippedCaller) {
            if reaches(total, 1, whole) {
                warnings.push(format!(
                    "{share} of the cost has a {name}: the function under it keeps no frame pointer. \
                     `perf record --call-graph dwarf` and `callsite record` need none."
                ));
            }
        } else if let Some(problem) = modules::problem(module, debug_status) {
            if reaches(total, 1, whole) {
                by_problem.entry(problem).or_default().push((total, name));
            }
        } else if module.kind == ModuleKind::Jit
            && debug_status.symbol_file.is_none()
            && reaches(total, 5, whole)
        {
            let advice = modules::advice(module, debug_status);
            warnings.extend(
                advice.map(|advice| format!("{share} of the cost is in code made at run time. {advice}")),
            );
        } else {
            warnings.extend(missing_lines(module, debug_status, without_lines.get(&id), whole));
        }
    }
    warnings.dedup();
    warnings.extend(by_problem.into_iter().filter_map(|(problem, modules)| unreadable(&problem, modules)));
    warnings
}

/// `cost` is that of the module's code that has no lines.
fn missing_lines(module: &Module, debug_status: &DebugInfoStatus, cost: u64, whole: u64) -> Option<String> {
    let (name, is_own) = (module.file_name(), !module.is_installed());
    if module.stamp.is_none() || !reaches(cost, if is_own { 5 } else { 20 }, whole) {
        return None;
    }
    let lack = match (&debug_status.debug_file, debug_status.symbol_table) {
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
    let advice = if is_own { modules::how_to_build(debug_status.compiler) } else { modules::HOW_TO_INSTALL };
    Some(format!("{lack}. {advice}"))
}

/// One warning for all the modules, by their cost and name, that have this problem.
fn unreadable(problem: &str, mut modules: Vec<(u64, &str)>) -> Option<String> {
    modules.sort_by_key(|(cost, _)| std::cmp::Reverse(*cost));
    let mut names = modules.into_iter().map(|(_, name)| name);
    let first = names.next()?;
    let others =
        listed(names, MAX_NAMED).map(|names| format!(" The same goes for {names}.")).unwrap_or_default();
    Some(format!(
        "Names in {first} are missing, because {problem}.{others} `callsite info` says what would help."
    ))
}

/// A linker or compiler can keep one copy of several functions that have the same code.
fn folded_functions(selection: &Selection) -> Vec<String> {
    let (profile, tables) = (selection.profile, &selection.profile.tables);
    let mut totals = Tally::<SymbolId>::default();
    for weighted in &selection.stacks {
        for location in profile.recording.locations_of(weighted.stack) {
            let symbol = tables.resolved[location].symbol;
            let is_own = |frame| {
                !tables.symbols[symbol].aliases.is_empty() && selection.ownership.is_own(tables, &frame)
            };
            if tables.chain(location).last().is_some_and(is_own) {
                totals.add(symbol, weighted);
            }
        }
    }
    let whole = selection.amount().total;
    let mut costly: Vec<_> =
        totals.iter().filter(|(_, cost)| reaches(*cost, 1, whole)).map(|(symbol, _)| *symbol).collect();
    costly.sort_unstable();
    let warning = |symbol: SymbolId| {
        let symbol = &tables.symbols[symbol];
        let shown = &symbols::root(tables, symbol).name;
        let names = symbols::linkage_names(symbol).map(|name| Name::of_symbol(name).short);
        let mut others: Vec<String> = names.filter(|name| name != shown).collect();
        others.dedup();
        let others = listed(others, MAX_NAMED)?;
        Some(format!("{shown} shares its machine code with {others}, and shows the cost of all of them."))
    };
    costly.into_iter().filter_map(warning).collect()
}

/// criterion resamples its measurements under the caller's own line, where that looks like the cost of the benchmark.
fn benchmark_statistics(selection: &Selection) -> Option<String> {
    let functions = &selection.profile.tables.functions;
    let is_statistics =
        |name: &str| ["criterion::stats::", "criterion::plot::"].iter().any(|start| name.starts_with(start));
    functions.iter().find(|function| is_statistics(&function.name))?;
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

fn changed_source(selection: &Selection) -> Option<String> {
    let files = selection.profile.tables.files.iter_enumerated();
    let changed = files.filter(|(id, file)| {
        matches!(file.source, Source::Text { has_changed: true, .. }) && selection.ownership.is_own_file(*id)
    });
    let names = listed(changed.map(|(_, file)| callsite_profile::names::file_name(&file.path)), MAX_NAMED)?;
    Some(format!(
        "Source changed after the build ({names}), so its text may not match the line numbers. Rebuild and record again."
    ))
}

fn idle_corrections(selection: &Selection) -> impl Iterator<Item = String> {
    selection.ownership.idle.iter().filter_map(|rule| {
        let flag = if rule.is_own { "--own" } else { "--library" };
        let path = rule.spellings.last()?.display();
        Some(format!("{flag} {path} fits no source file or binary of the profile."))
    })
}
