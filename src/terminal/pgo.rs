//! Prints the reports of `pgo stats`, `pgo train`, `pgo merge`, `pgo fetch`, `pgo build` and `pgo bolt`.

use super::page::Page;
use super::paths;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PATH, PLAIN, Text};
use callsite_optimize::pgo::bolt::BoltReport;
use callsite_optimize::pgo::building::BuildReport;
use callsite_optimize::pgo::building::profile_use::{Applied, ProfileUse, Unmatched};
use callsite_optimize::pgo::counts::Cutoff;
use callsite_optimize::pgo::go::MergeReport;
use callsite_optimize::pgo::stats::{Detail, HotEdges, Stats};
use callsite_profile::text::units::{count, duration, grouped, listed, percent};
use std::path::Path;

/// A list of functions that the profile does not fit names at most this many.
const MAX_NAMED_FUNCTIONS: usize = 4;

fn number(number: u64) -> Text {
    Text::plain(grouped(number))
}

/// Prints the report of `pgo stats`, with which `pgo train` also ends.
pub fn pgo_stats(page: &mut Page, stats: &Stats) {
    let (functions, run) = (count(stats.functions as u64, "function"), stats.functions_run as u64);
    let (title, totals, count_heading) = match &stats.detail {
        Detail::Llvm { .. } | Detail::Gcc { .. } => (
            format!("{functions} instrumented"),
            format!(
                ", of which {} ran ({}), with {} in all",
                grouped(run),
                percent(run, stats.functions as u64),
                count(stats.total, "count")
            ),
            "top count",
        ),
        Detail::Go { nanoseconds, .. } => (
            functions,
            format!(", with {} of CPU time in {}", duration(*nanoseconds), count(stats.total, "sample")),
            "samples",
        ),
    };
    page.paragraph(Text::new(BOLD, title).and(PLAIN, totals));
    page.blank();
    let mut table = Table::new([
        Column::Number(count_heading.into()),
        Column::KeepEnd("function".into()),
        Column::Aside("".into()),
    ]);
    for hot in &stats.hottest {
        table.row([
            number(hot.count),
            Text::plain(&hot.name),
            Text::new(PATH, hot.file.as_deref().unwrap_or_default()),
        ]);
    }
    page.table(table);
    page.blank();
    match &stats.detail {
        Detail::Llvm { cutoffs } => cutoff_table(page, cutoffs),
        Detail::Gcc { hot_threshold } => page.note(format!(
            "Without LTO, gcc treats a block as hot if it ran at least {}.",
            count(*hot_threshold, "time")
        )),
        Detail::Go { edges, .. } => hot_edges(page, edges),
    }
    page.warnings(&stats.warnings);
}

fn cutoff_table(page: &mut Page, cutoffs: &[Cutoff]) {
    let titles =
        ["of the counts", "lie in blocks", "that ran at least"].map(|title| Column::Number(title.into()));
    let mut table = Table::new([&titles[..], &[Column::KeepStart("".into())]].concat());
    for cutoff in cutoffs {
        // A cutoff is a whole number of millionths. Rounding to those removes the floating-point error.
        let share = Text::plain(format!("{}%", (cutoff.share * 1e6).round() / 1e4));
        let note = Text::new(DIM, if cutoff.is_hot_threshold { "hot up to here" } else { "" });
        table.row([share, number(cutoff.blocks as u64), number(cutoff.min_count), note]);
    }
    page.table(table);
}

fn hot_edges(page: &mut Page, edges: &HotEdges) {
    let summary = format!(
        ": {} of {}, up to 99% of their weight",
        grouped(edges.hot_count as u64),
        grouped(edges.count as u64)
    );
    page.paragraph(Text::new(BOLD, "Hot edges").and(PLAIN, summary));
    page.blank();
    let mut table = Table::new([
        Column::Number("share".into()),
        Column::Number("weight".into()),
        Column::KeepEnd("caller+line".into()),
        Column::KeepBothEnds("callee".into()),
    ]);
    for edge in &edges.hot {
        let caller = Text::plain(&edge.caller).and(DIM, format!("{:+}", edge.offset));
        table.row([
            Text::plain(percent(edge.weight, edges.total)),
            number(edge.weight),
            caller,
            Text::plain(&edge.callee),
        ]);
    }
    page.table(table);
    if edges.hot.len() < edges.hot_count {
        page.blank();
        page.note(format!(
            "{}. --limit shows more.",
            count((edges.hot_count - edges.hot.len()) as u64, "more hot edge")
        ));
    }
}

/// Prints the report of `pgo merge` and `pgo fetch`.
pub fn pgo_merge(page: &mut Page, MergeReport { output, inputs, renamed, stats }: &MergeReport) {
    let Detail::Go { nanoseconds, edges } = &stats.detail else { return };
    let title = format!("Merged {} into {}", count(inputs.len() as u64, "profile"), output.display());
    page.paragraph(
        Text::new(BOLD, title).and(PLAIN, format!(": {:.2} s of CPU time", *nanoseconds as f64 / 1e9)),
    );
    page.blank();
    let mut table = Table::new([
        Column::Number("time".into()),
        Column::Number("samples".into()),
        Column::KeepEnd("profile".into()),
    ]);
    for input in inputs {
        table.row([
            Text::plain(duration(input.weight.nanoseconds)),
            number(input.weight.samples),
            Text::new(PATH, &input.name),
        ]);
    }
    page.table(table);
    page.blank();
    for function in renamed {
        let share = percent(function.weight, edges.total);
        page.paragraph(
            Text::plain("Renamed ")
                .and(BOLD, &function.name)
                .and(PLAIN, format!(" where it is called, in {share} of the weight.")),
        );
    }
    if !renamed.is_empty() {
        page.note("A function that is small enough for ordinary inlining is inlined regardless.");
        page.blank();
    }
    hot_edges(page, edges);
}

/// Prints the report of `pgo build`. For a recording, `export` is the command that writes the file which CI needs.
pub fn pgo_build(page: &mut Page, report: &BuildReport, export: Option<&str>) {
    let BuildReport { program, profile_use, ci_command, .. } = report;
    if profile_use.is_ignored {
        unmatched_functions(page, profile_use);
        return;
    }
    let extent = match profile_use.applied {
        Applied::Branches(1) => "1 branch".to_owned(),
        Applied::Branches(branches) => format!("{} branches", grouped(branches)),
        Applied::Files { with_profile, all } => {
            format!("{with_profile} of {}", count(all as u64, "source file"))
        }
        Applied::Lines { lines, sum } => {
            format!("{}, which have {} of its counts", count(lines, "line"), percent(sum, profile_use.total))
        }
    };
    page.paragraph(Text::new(BOLD, "The compiler used the profile").and(PLAIN, format!(" for {extent}.")));
    let ProfileUse { stale, renamed, missing, .. } = profile_use;
    let is_complete = match profile_use.applied {
        Applied::Branches(_) => true,
        Applied::Files { with_profile, all } => with_profile == all,
        // The compiler cannot tell whether a function has changed since a recording.
        Applied::Lines { .. } => false,
    };
    if is_complete && [stale, renamed, missing].iter().all(|group| group.functions.is_empty()) {
        page.paragraph(Text::plain("The profile fits every function."));
    }
    unmatched_functions(page, profile_use);
    if matches!(profile_use.applied, Applied::Lines { sum, .. } if sum < profile_use.total / 2) {
        page.note(
            "That is less than half. The compiler cannot apply the counts of code that has changed since the recording, or \
             that this build does not compile. Nor does it count those of a function that only LTO inlines.",
        );
    }
    if let Some(program) = program {
        let path = program.get_program().to_string_lossy();
        page.uncut(Text::plain("Built ").and(PATH, paths::short(&path, &page.base_dir)));
    }
    page.blank();
    if let Some(export) = export {
        page.note("This saves the profile for the compiler:");
        page.uncut(Text::plain(export));
    }
    page.note(match profile_use.applied {
        Applied::Files { .. } => "In CI, this does the same from a clean checkout that has the same path:",
        _ => "In CI, this does the same from a clean checkout:",
    });
    page.uncut(Text::plain(ci_command));
}

/// Prints the report of `pgo bolt`.
pub fn pgo_bolt(page: &mut Page, report: &BoltReport, [binary, output]: [&Path; 2]) {
    let mut details = String::new();
    if let Some((with_profile, all)) = report.functions {
        details += &format!(" {} of its {} have a profile.", grouped(with_profile), count(all, "function"));
    }
    if let Some(change) = report.taken_branches_change.filter(|change| *change != 0.0) {
        let direction = if change < 0.0 { "fewer" } else { "more" };
        details += &format!(" It expects {:.1}% {direction} taken branches.", change.abs());
    }
    page.paragraph(Text::new(BOLD, format!("BOLT rewrote {}.", binary.display())).and(PLAIN, details));
    page.uncut(Text::plain("Saved ").and(PATH, output.display().to_string()));
    page.warnings(&report.warnings);
}

/// Prints a paragraph for each group of functions that the profile does not fit.
fn unmatched_functions(page: &mut Page, profile_use: &ProfileUse) {
    let groups = [
        ("stale", "changed since the training", &profile_use.stale),
        ("renamed", "trained under another hash or path", &profile_use.renamed),
        ("missing", "not in the profile", &profile_use.missing),
    ];
    for (kind, meaning, Unmatched { functions, lost }) in groups {
        if functions.is_empty() {
            continue;
        }
        let lost = match *lost {
            0 => String::new(),
            lost => format!(", with {} of the counts", percent(lost, profile_use.total)),
        };
        let names = listed(functions, MAX_NAMED_FUNCTIONS).unwrap_or_default();
        let title = count(functions.len() as u64, &format!("{kind} function"));
        page.paragraph(Text::new(BOLD, title).and(PLAIN, format!(", {meaning}{lost}: {names}.")));
    }
}
