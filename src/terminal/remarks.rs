//! Draws the report of `callsite remarks`: hot calls that were not inlined, hot loops that were not vectorised, and
//! then all the compiler's remarks by cost.

use super::page::Page;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PLAIN, Text};
use super::{branches, page};
use crate::highlight::expand_tabs;
use anstyle::AnsiColor;
use callsite_analysis::reports::remarks::{Remark, Remarks};
use callsite_analysis::{EventTotal, Report};
use callsite_profile::RemarkKind;
use callsite_profile::text::units;

const REASONS_SHOWN: usize = 3;
const INDENT: usize = 8;
const NO_REASON: &str = "the records give no reason";

pub fn remarks(page: &mut Page, report: &Report<Remarks>) {
    let (event, body) = (&report.event, &report.body);
    page.heading("The compiler's reasons", report);
    let calls = body.calls_not_inlined.iter().map(|call| &call.at);
    page.choose_base_dir(
        calls
            .chain(body.loops_not_vectorised.iter().map(|scalar_loop| &scalar_loop.source_loop.at))
            .filter_map(|at| at.file.as_deref()),
    );
    calls_not_inlined(page, body, event);
    if !body.indirect_calls.is_empty() {
        indirect_calls(page, body, event);
    }
    // Without machine code, an empty list would not mean that there are none.
    if body.missing_code.is_none() || !body.loops_not_vectorised.is_empty() {
        loops_not_vectorised(page, body, event);
    }
    if body.has_records {
        by_cost(page, body, event);
    }
    if let Some(advice) = body.advice() {
        page.paragraph(Text::plain(advice));
    }
    page.note_base_dir();
    page.warnings(&report.warnings);
}

fn calls_not_inlined(page: &mut Page, body: &Remarks, event: &EventTotal) {
    let mut table = section_table(["callee", "total"], "call");
    for call in &body.calls_not_inlined {
        table.row([
            page::share(call.self_cost, event),
            page::share(call.total, event),
            page.position(&call.at),
            Text::plain(format!("{} → ", call.function)).and(BOLD, &call.callee),
        ]);
    }
    section(page, "Hot calls that were not inlined", table, &body.calls_not_inlined, |page, call| {
        if !call.reasons.is_empty() {
            reasons(page, &call.reasons, "");
        } else if call.in_another_module {
            page.indented(INDENT, Text::new(DIM, "it is in another library"));
        } else if call.indirect {
            page.indented(INDENT, Text::new(DIM, "it is called through a pointer"));
        } else if body.has_records {
            page.indented(INDENT, Text::new(DIM, NO_REASON));
        }
    });
}

fn indirect_calls(page: &mut Page, body: &Remarks, event: &EventTotal) {
    let mut table = section_table(["callee", "total"], "call");
    for call in &body.indirect_calls {
        table.row([
            page::share(call.self_cost, event),
            page::share(call.total, event),
            page.position(&call.at),
            Text::plain(format!("{} → ", call.function)).and(BOLD, &call.target),
        ]);
    }
    section(
        page,
        "Hot indirect calls that nearly always have one target",
        table,
        &body.indirect_calls,
        |page, call| {
            let share = branches::percent(call.share);
            page.indented(
                INDENT,
                Text::new(DIM, format!("{share} of the calls go there, so PGO can make it a direct call")),
            );
        },
    );
}

fn loops_not_vectorised(page: &mut Page, body: &Remarks, event: &EventTotal) {
    let mut table = section_table(["self", "total"], "function");
    for source_loop in body.loops_not_vectorised.iter().map(|scalar_loop| &scalar_loop.source_loop) {
        table.row([
            page::share(source_loop.self_cost, event),
            page::share(source_loop.total, event),
            page.position(&source_loop.at),
            Text::new(BOLD, &source_loop.function),
        ]);
    }
    section(
        page,
        "Hot loops that were not vectorised",
        table,
        &body.loops_not_vectorised,
        |page, scalar_loop| {
            if let Some(text) = &scalar_loop.source_loop.text {
                page.line(Text::spaces(INDENT).and(PLAIN, expand_tabs(text).trim_start()));
            }
            reasons(page, &scalar_loop.reasons, "");
            reasons(page, &scalar_loop.possible_reasons, "possibly: ");
            if body.has_records && scalar_loop.reasons.is_empty() && scalar_loop.possible_reasons.is_empty() {
                page.indented(INDENT, Text::new(DIM, NO_REASON));
            }
        },
    );
}

fn by_cost(page: &mut Page, body: &Remarks, event: &EventTotal) {
    let mut table = Table::new([
        Column::Number("cost".into()),
        Column::KeepEnd("line".into()),
        Column::KeepStart("remark".into()),
    ]);
    for ranked in &body.remarks {
        table.row([page::share(ranked.cost, event), page.position(&ranked.at), text(&ranked.remark)]);
    }
    section(page, "Remarks, by cost", table, &body.remarks, |_, _| {});
    if body.omitted.rows > 0 {
        page.note(format!("{}. --limit shows more.", units::count(body.omitted.rows as u64, "more remark")));
    }
}

/// Creates a table with two columns of costs, a position and a name.
fn section_table(cost_titles: [&'static str; 2], name_title: &'static str) -> Table {
    Table::new([
        Column::Number(cost_titles[0].into()),
        Column::Number(cost_titles[1].into()),
        Column::KeepEnd("line".into()),
        Column::KeepEnd(name_title.into()),
    ])
}

fn section<Row>(
    page: &mut Page,
    title: &str,
    table: Table,
    rows: &[Row],
    add_details: impl Fn(&mut Page, &Row),
) {
    page.line(Text::new(BOLD, title).and(PLAIN, if rows.is_empty() { ": none" } else { "" }));
    page.table_with_details(table, rows, add_details);
    page.blank();
}

fn reasons(page: &mut Page, reasons: &[String], prefix: &str) {
    for reason in reasons.iter().take(REASONS_SHOWN) {
        page.indented(INDENT, Text::new(DIM, prefix).and(AnsiColor::Yellow.on_default(), reason));
    }
}

/// Formats a remark with its pass, its outcome and the number of times that the compiler made it.
pub fn text(remark: &Remark) -> Text {
    let (word, colour) = match remark.kind {
        RemarkKind::Passed => ("done", AnsiColor::Green),
        RemarkKind::Missed => ("missed", AnsiColor::Yellow),
        RemarkKind::Analysis => ("note", AnsiColor::Blue),
    };
    let count = if remark.count > 1 { format!(" ×{}", remark.count) } else { String::new() };
    Text::new(colour.on_default(), format!("{} {word}{count}: ", remark.pass)).and(PLAIN, &remark.text)
}
