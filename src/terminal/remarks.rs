//! The compiler's reasons: for hot calls, for hot loops, and all the rest by cost.

use super::page::{self, Page};
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PLAIN, Text};
use crate::analysis::Report;
use crate::analysis::remarks::{Remark, Remarks};
use crate::highlight::untabbed;
use crate::profile::RemarkKind;
use anstyle::AnsiColor;

const REASONS_SHOWN: usize = 3;
const INDENT: usize = 8;

pub fn remarks(page: &mut Page, report: &Report<Remarks>) {
    let (event, body) = (&report.event, &report.body);
    page.heading("The compiler's reasons", report);
    let calls = body.calls_not_inlined.iter().map(|call| &call.at);
    page.move_to_files(
        calls
            .chain(body.loops_not_vectorised.iter().map(|each| &each.source_loop.at))
            .filter_map(|at| at.file.as_deref()),
    );
    let unexplained = |page: &mut Page, reasons: &[String]| {
        if reasons.is_empty() && body.has_records {
            indented(page, Text::new(DIM, "the records give no reason"));
        }
    };

    let mut table = columns(["callee", "total"], "call");
    for call in &body.calls_not_inlined {
        let what = Text::plain(format!("{} → ", call.function)).and(BOLD, &call.callee);
        table.row([
            page::share(call.self_cost, event),
            page::share(call.total, event),
            page.position(&call.at),
            what,
        ]);
    }
    section(page, "Hot calls that were not inlined", table, &body.calls_not_inlined, |page, call| {
        reasons(page, &call.reasons, "");
        match call.in_another_module && call.reasons.is_empty() {
            true => indented(page, Text::new(DIM, "it is in another library")),
            false if call.indirect && call.reasons.is_empty() => {
                indented(page, Text::new(DIM, "it is called through a pointer"))
            }
            false => unexplained(page, &call.reasons),
        }
    });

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
        each.source_loop
            .text
            .iter()
            .for_each(|text| page.line(Text::plain(" ".repeat(INDENT) + untabbed(text).trim_start())));
        reasons(page, &each.reasons, "");
        reasons(page, &each.possible_reasons, "possibly: ");
        unexplained(page, &[&each.reasons[..], &each.possible_reasons].concat());
    });

    if body.has_records {
        let mut table = Table::new([
            Column::Number("cost".into()),
            Column::KeepEnd("line".into()),
            Column::KeepStart("remark".into()),
        ]);
        body.remarks.iter().for_each(|ranked| {
            table.row([page::share(ranked.cost, event), page.position(&ranked.at), text(&ranked.remark)])
        });
        section(page, "Remarks, by cost", table, &body.remarks, |_, _| {});
        if body.omitted.rows > 0 {
            page.note(format!(
                "{}. --limit shows more.",
                crate::units::count(body.omitted.rows as u64, "more remark")
            ));
        }
    } else {
        page.paragraph(Text::plain(body.advice().unwrap_or_default()));
    }
    page.say_where_files_are();
    page.warnings(&report.warnings);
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
    let mut lines = table.lines(page.width).into_iter();
    lines.next().filter(|_| !rows.is_empty()).into_iter().for_each(|titles| page.line(titles));
    for (line, row) in lines.zip(rows) {
        page.line(line);
        under(page, row);
    }
    page.blank();
}

fn indented(page: &mut Page, text: Text) {
    for line in text.wrapped(page.width.saturating_sub(INDENT)) {
        page.line(Text::plain(" ".repeat(INDENT)).then(line));
    }
}

fn reasons(page: &mut Page, reasons: &[String], prefix: &str) {
    for reason in reasons.iter().take(REASONS_SHOWN) {
        indented(page, Text::new(DIM, prefix).and(AnsiColor::Yellow.on_default(), reason));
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
