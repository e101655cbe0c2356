//! The table of loops.

use super::page;
use super::page::Page;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PLAIN, Text};
use crate::highlight::untabbed;
use anstyle::{AnsiColor, Style};
use callsite_analysis::reports::loops::{LoopList, SourceLoop};
use callsite_analysis::{EventTotal, Report};
use callsite_profile::text::units;

pub const STYLE: Style = AnsiColor::Magenta.on_default();
const CALLS_NAMED: usize = 3;
const INDENT: usize = 8;
const DEEPEST_INDENTED: usize = 8;

pub fn width(bits: u32) -> String {
    if bits == 0 { "scalar".to_owned() } else { format!("{bits}-bit") }
}

pub fn loops(page: &mut Page, report: &Report<LoopList>) {
    let list = &report.body;
    page.heading(
        &list.function.as_ref().map_or_else(|| "Hottest loops".to_owned(), |name| format!("Loops of {name}")),
        report,
    );
    let event = &page.shares_of(&report.event, list.scope_total);
    page.move_to_files(list.loops.iter().filter_map(|each| each.at.file.as_deref()));
    let numbers = ["self", "total", "depth", "width", "copies"].map(|title| Column::Number(title.into()));
    let mut table = Table::new(
        [&numbers[..], &[Column::KeepEnd("line".into()), Column::KeepEnd("function".into())]].concat(),
    );
    for each in &list.loops {
        let place = if each.at.file.is_some() {
            page.position(&each.at)
        } else {
            Text::new(DIM, format!("{:#x}", each.copies[0].address))
        };
        let [depth, copies] = [each.depth, each.copies.len()].map(|number| Text::plain(number.to_string()));
        let name = Text::new(if each.own { BOLD } else { PLAIN }, &each.function);
        table.row([
            page::share(each.self_cost, event),
            page::share(each.total, event),
            depth,
            Text::plain(width(each.vector_bits)),
            copies,
            place,
            name,
        ]);
    }
    if !list.has_code {
        page.note("Loops are found in machine code, and this profile has none. `callsite record` keeps it.");
    } else if list.loops.is_empty() {
        page.note("No loops were found. The compiler may have unrolled them, or made them into calls.");
    } else {
        page.table_with(table, &list.loops, |page, each| {
            let level = if list.function.is_some() { each.depth.min(DEEPEST_INDENTED) } else { 1 };
            let indent = || Text::spaces(INDENT + 2 * level);
            if let Some(text) = &each.text {
                page.line(indent().and(PLAIN, untabbed(text).trim_start()));
            }
            if let Some(calls) = calls(each, event) {
                page.line(indent().and(DIM, format!("calls {calls}")));
            }
        });
    }
    page.blank();
    page.say_where_files_are();
    page.omitted(list.omitted, "loop", event, "--limit");
    if !list.incomplete.is_empty() {
        page.note(format!(
            "Not all jumps could be followed in {}, so there may be more loops.",
            list.incomplete.join(", ")
        ));
    }
    page.warnings(&report.warnings);
}

fn calls(each: &SourceLoop, event: &EventTotal) -> Option<String> {
    let named = each.calls.iter().map(|call| match call.total {
        0 => call.name.clone(),
        total => format!("{} {}", call.name, units::percent(total, event.total)),
    });
    units::listed(named, CALLS_NAMED)
}

/// For the line of a loop in a listing.
pub fn mark(each: &SourceLoop, event: &EventTotal) -> Text {
    let copies =
        if each.copies.len() > 1 { format!(", {} copies", each.copies.len()) } else { String::new() };
    Text::new(
        STYLE,
        format!(
            "↻ loop {}, depth {}, {}{copies}",
            units::percent(each.total, event.total),
            each.depth,
            width(each.vector_bits)
        ),
    )
}
