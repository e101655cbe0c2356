//! What a compiler will make of a profile, and what it made of it.

use super::page::Page;
use super::paths;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PATH, PLAIN, Text};
use callsite_optimize::pgo::go::Merged;
use callsite_optimize::pgo::llvm::CutOff;
use callsite_optimize::pgo::llvm::applied::Unmatched;
use callsite_optimize::pgo::llvm::builder::Optimised;
use callsite_optimize::pgo::stats::{Detail, HotEdges, Stats};
use callsite_profile::text::units::{count, duration, grouped, listed, percent};
use std::path::Path;

const NAMED: usize = 4;

fn number(number: u64) -> Text {
    Text::plain(grouped(number))
}

pub fn stats(page: &mut Page, stats: &Stats) {
    let (functions, run) = (count(stats.functions as u64, "function"), stats.functions_run as u64);
    let (title, rest, measure) = match &stats.detail {
        Detail::Llvm { .. } => (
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
    page.paragraph(Text::new(BOLD, title).and(PLAIN, rest));
    page.blank();
    let mut table = Table::new([
        Column::Number(measure.into()),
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
        Detail::Llvm { cutoffs } => cut_offs(page, cutoffs),
        Detail::Go { edges, .. } => hot_edges(page, edges),
    }
    page.warnings(&stats.warnings);
}

fn cut_offs(page: &mut Page, cut_offs: &[CutOff]) {
    let titles =
        ["of the counts", "lie in blocks", "that ran at least"].map(|title| Column::Number(title.into()));
    let mut table = Table::new([&titles[..], &[Column::KeepStart("".into())]].concat());
    for cut_off in cut_offs {
        let share = Text::plain(format!("{}%", (cut_off.share * 1e6).round() / 1e4));
        let note = Text::new(DIM, if cut_off.is_hot_threshold { "hot up to here" } else { "" });
        table.row([share, number(cut_off.blocks as u64), number(cut_off.min_count), note]);
    }
    page.table(table);
}

fn hot_edges(page: &mut Page, edges: &HotEdges) {
    let of = format!(
        ": {} of {}, up to 99% of their weight",
        grouped(edges.hot_count as u64),
        grouped(edges.count as u64)
    );
    page.paragraph(Text::new(BOLD, "Hot edges").and(PLAIN, of));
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

pub fn merged(page: &mut Page, Merged { inputs, renamed, stats }: &Merged, path: &Path) {
    let Detail::Go { nanoseconds, edges } = &stats.detail else { return };
    let title = format!("Merged {} into {}", count(inputs.len() as u64, "profile"), path.display());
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
    for blocked in renamed {
        let share = percent(blocked.weight, edges.total);
        page.paragraph(
            Text::plain("Renamed ")
                .and(BOLD, &blocked.name)
                .and(PLAIN, format!(" where it is called, in {share} of the weight.")),
        );
    }
    if !renamed.is_empty() {
        page.note("A function that is small enough for ordinary inlining is inlined regardless.");
        page.blank();
    }
    hot_edges(page, edges);
}

pub fn optimised(page: &mut Page, Optimised { program, applied, plain_command }: &Optimised) {
    if !applied.is_ignored {
        let branches = if applied.branches == 1 {
            "1 branch".to_owned()
        } else {
            format!("{} branches", grouped(applied.branches))
        };
        page.paragraph(
            Text::new(BOLD, "The compiler used the profile").and(PLAIN, format!(" for {branches}.")),
        );
    }
    let kinds = [
        ("stale", "changed since the training", &applied.stale),
        ("renamed", "trained under another hash or path", &applied.renamed),
        ("missing", "not in the profile", &applied.missing),
    ];
    for (kind, meaning, Unmatched { functions, lost }) in
        kinds.iter().filter(|(.., each)| !each.functions.is_empty())
    {
        let lost = if *lost > 0 {
            format!(", with {} of the counts", percent(*lost, applied.total))
        } else {
            String::new()
        };
        let names = listed(functions, NAMED).unwrap_or_default();
        let title = count(functions.len() as u64, &format!("{kind} function"));
        page.paragraph(Text::new(BOLD, title).and(PLAIN, format!(", {meaning}{lost}: {names}.")));
    }
    if applied.is_ignored {
        return;
    }
    if kinds.iter().all(|(.., each)| each.functions.is_empty()) {
        page.paragraph(Text::plain("The profile fits every function."));
    }
    if let Some(program) = program {
        page.uncut(
            Text::plain("Built ")
                .and(PATH, paths::short(&program.get_program().to_string_lossy(), &page.here)),
        );
    }
    page.blank();
    page.note("In CI, this does the same from a clean checkout:");
    page.uncut(Text::plain(plain_command));
}
