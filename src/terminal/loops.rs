//! Draws the report of `callsite loops`, and the rows that mark a loop in other listings.

use super::page::Page;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PLAIN, Text};
use super::{branches, page};
use crate::highlight::expand_tabs;
use anstyle::{AnsiColor, Style};
use callsite_analysis::reports::loops::{LoopList, SourceLoop};
use callsite_analysis::{EventTotal, Report};
use callsite_profile::text::units;

pub const STYLE: Style = AnsiColor::Magenta.on_default();
const CALLS_NAMED: usize = 3;
const INDENT: usize = 8;
/// Loops that are nested more deeply than this are not indented any further.
const MAX_INDENTED_DEPTH: usize = 8;

/// Formats the width of the vectors that a loop uses. Scalar code has a width of 0.
pub fn vector_width(bits: u32, is_scalable: bool) -> String {
    match bits {
        0 => "scalar".to_owned(),
        _ if is_scalable => "scalable (SVE)".to_owned(),
        _ => format!("{bits}-bit"),
    }
}

/// Formats a trip count as the end of a list of a loop's properties.
pub fn iterations(trip_count: Option<f64>) -> String {
    trip_count.map(|count| format!(", {} iterations", branches::trip_count(count))).unwrap_or_default()
}

pub fn loops(page: &mut Page, report: &Report<LoopList>) {
    let list = &report.body;
    page.heading(
        &list.function.as_ref().map_or_else(|| "Hottest loops".to_owned(), |name| format!("Loops of {name}")),
        report,
    );
    let event = &page.shares_of(&report.event, list.scope_total);
    page.choose_base_dir(list.loops.iter().filter_map(|source_loop| source_loop.at.file.as_deref()));
    let has_trip_counts = list.loops.iter().any(|source_loop| source_loop.trip_count.is_some());
    let numbers =
        ["self", "total", "depth", "width", "copies"].into_iter().chain(has_trip_counts.then_some("trips"));
    let texts = ["line", "function"].map(|title| Column::KeepEnd(title.into()));
    let mut table =
        Table::new(Vec::from_iter(numbers.map(|title| Column::Number(title.into())).chain(texts)));
    for source_loop in &list.loops {
        let position = if source_loop.at.file.is_some() {
            page.position(&source_loop.at)
        } else {
            Text::new(DIM, format!("{:#x}", source_loop.copies[0].address))
        };
        let [depth, copies] =
            [source_loop.depth, source_loop.copies.len()].map(|number| Text::plain(number.to_string()));
        let name = Text::new(if source_loop.own { BOLD } else { PLAIN }, &source_loop.function);
        let trips = has_trip_counts
            .then(|| Text::plain(source_loop.trip_count.map(branches::trip_count).unwrap_or_default()));
        let numbers = [
            page::share(source_loop.self_cost, event),
            page::share(source_loop.total, event),
            depth,
            Text::plain(vector_width(source_loop.vector_bits, source_loop.is_scalable)),
            copies,
        ];
        table.row(Vec::from_iter(numbers.into_iter().chain(trips).chain([position, name])));
    }
    if list.loops.is_empty() && list.missing_code.is_none() {
        page.note("No loops were found. The compiler may have unrolled them, or made them into calls.");
    } else if !list.loops.is_empty() {
        page.table_with_details(table, &list.loops, |page, source_loop| {
            let level = if list.function.is_some() { source_loop.depth.min(MAX_INDENTED_DEPTH) } else { 1 };
            let indent = || Text::spaces(INDENT + 2 * level);
            if let Some(text) = &source_loop.text {
                page.line(indent().and(PLAIN, expand_tabs(text).trim_start()));
            }
            if let Some(calls) = calls(source_loop, event) {
                page.line(indent().and(DIM, format!("calls {calls}")));
            }
        });
    }
    page.blank();
    page.note_base_dir();
    page.omitted(list.omitted, "loop", event, "--limit");
    if has_trip_counts {
        page.note("trips is the average number of iterations of the costliest copy. An unrolled or vectorised copy makes fewer than its source.");
    }
    if let Some(missing_code) = &list.missing_code {
        page.note(missing_code);
    }
    if !list.incomplete.is_empty() {
        page.note(format!(
            "Not all jumps could be followed in {}, so there may be more loops.",
            list.incomplete.join(", ")
        ));
    }
    page.warnings(&report.warnings);
}

/// Names the first few functions that are called inside a loop, with their shares.
fn calls(source_loop: &SourceLoop, event: &EventTotal) -> Option<String> {
    let named = source_loop.calls.iter().map(|call| match call.total {
        0 => call.name.clone(),
        total => format!("{} {}", call.name, units::percent(total, event.total)),
    });
    units::listed(named, CALLS_NAMED)
}

/// Formats the row that goes above the first line of a loop in a source listing.
pub fn header(source_loop: &SourceLoop, event: &EventTotal) -> Text {
    let copies = if source_loop.copies.len() > 1 {
        format!(", {} copies", source_loop.copies.len())
    } else {
        String::new()
    };
    Text::new(
        STYLE,
        format!(
            "↻ loop {}, depth {}, {}{}{copies}",
            units::percent(source_loop.total, event.total),
            source_loop.depth,
            vector_width(source_loop.vector_bits, source_loop.is_scalable),
            iterations(source_loop.trip_count)
        ),
    )
}
