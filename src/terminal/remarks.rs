//! The compiler's reasons: for hot calls, for hot loops, and all the rest by cost.

use super::page;
use super::page::Page;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PLAIN, Text};
use crate::highlight::untabbed;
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
    page.move_to_files(
        calls
            .chain(body.loops_not_vectorised.iter().map(|each| &each.source_loop.at))
            .filter_map(|at| at.file.as_deref()),
    );
    calls_not_inlined(page, body, event);
    loops_not_vectorised(page, body, event);
    match body.advice() {
        Some(advice) => page.paragraph(Text::plain(advice)),
        None => by_cost(page, body, event),
    }
    page.say_where_files_are();
    page.warnings(&report.warnings);
}

fn calls_not_inlined(page: &mut Page, body: &Remarks, event: &EventTotal) {
    let mut table = columns(["callee", "total"], "call");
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

fn loops_not_vectorised(page: &mut Page, body: &Remarks, event: &EventTotal) {
    let mut table = columns(["self", "total"], "function");
    for each in body.loops_not_vectorised.iter().map(|each| &each.source_loop) {
        table.row([
            page::share(each.self_cost, event),
            page::share(each.total, event),
            page.position(&each.at),
            Text::new(BOLD, &each.function),
        ]);
    }
    section(page, "Hot loops that were not vectorised", table, &body.loops_not_vectorised, |page, each| {
        if let Some(text) = &each.source_loop.text {
            page.line(Text::spaces(INDENT).and(PLAIN, untabbed(text).trim_start()));
        }
        reasons(page, &each.reasons, "");
        reasons(page, &each.possible_reasons, "possibly: ");
        if body.has_records && each.reasons.is_empty() && each.possible_reasons.is_empty() {
            page.indented(INDENT, Text::new(DIM, NO_REASON));
        }
    });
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

fn columns(numbers: [&'static str; 2], last: &'static str) -> Table {
    Table::new([
        Column::Number(numbers[0].into()),
        Column::Number(numbers[1].into()),
        Column::KeepEnd("line".into()),
        Column::KeepEnd(last.into()),
    ])
}

fn section<Row>(page: &mut Page, title: &str, table: Table, rows: &[Row], under: impl Fn(&mut Page, &Row)) {
    page.line(Text::new(BOLD, title).and(PLAIN, if rows.is_empty() { ": none" } else { "" }));
    page.table_with(table, rows, under);
    page.blank();
}

fn reasons(page: &mut Page, reasons: &[String], prefix: &str) {
    for reason in reasons.iter().take(REASONS_SHOWN) {
        page.indented(INDENT, Text::new(DIM, prefix).and(AnsiColor::Yellow.on_default(), reason));
    }
}

pub fn text(remark: &Remark) -> Text {
    let (word, colour) = match remark.kind {
        RemarkKind::Passed => ("done", AnsiColor::Green),
        RemarkKind::Missed => ("missed", AnsiColor::Yellow),
        RemarkKind::Analysis => ("note", AnsiColor::Blue),
    };
    let count = if remark.count > 1 { format!(" ×{}", remark.count) } else { String::new() };
    Text::new(colour.on_default(), format!("{} {word}{count}: ", remark.pass)).and(PLAIN, &remark.text)
}
