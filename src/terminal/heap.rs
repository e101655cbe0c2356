//! Draws the report of `callsite heap`, which is also the summary at the end of a recording of the heap.

use super::lines::line_table;
use super::page::{self, Page};
use super::text::{BOLD, PLAIN, Text};
use callsite_analysis::reports::heap::{Allocating, Heap, Totals};
use callsite_analysis::reports::lines::Line;
use callsite_analysis::{EventTotal, Report};
use callsite_profile::Unit;
use callsite_profile::text::units;

pub fn heap(page: &mut Page, report: &Report<Heap>) {
    body(page, report);
    page.warnings(&report.warnings);
}

/// Draws the summary of a profile that has just been made. `other_event` is the one that was sampled beside the heap.
pub fn heap_summary(page: &mut Page, report: &Report<Heap>, other_event: Option<&str>) {
    page.start_with_blank_line();
    body(page, report);
    if let Some(other) = other_event {
        page.note(format!("Every report takes --event allocated, allocations, peak, unfreed or {other}."));
    }
    page.warnings(&report.warnings);
    page.blank();
}

fn bytes(bytes: u64) -> String {
    units::cost(bytes, Unit::Bytes)
}

fn body(page: &mut Page, report: &Report<Heap>) {
    let Heap { totals, allocating, peak, unfreed, temporary, growing, outside_own_code, .. } = &report.body;
    // A warning says why nothing was seen.
    if totals.allocations == 0 {
        return;
    }
    heading(page, report);
    let share = |cost, total| page::share(cost, &EventTotal { total, ..report.event.clone() });
    let allocating_table = |page: &mut Page, title: &str, advice: &str, rows: &[Allocating]| {
        let cells = |Allocating { line, allocations }: &Allocating| {
            let [size, count] = [bytes(line.cost), units::grouped(*allocations)].map(Text::plain);
            vec![share(line.cost, totals.allocated), size, share(*allocations, totals.allocations), count]
        };
        let rows = Vec::from_iter(rows.iter().map(|row| (cells(row), &row.line)));
        section(
            page,
            Text::new(BOLD, title).and(PLAIN, advice),
            &["share", "bytes", "share", "allocations"],
            &rows,
        );
    };
    let holding_table = |page: &mut Page, title: &str, total: u64, lines: &[Line]| {
        let cells = |line: &Line| vec![share(line.cost, total), Text::plain(bytes(line.cost))];
        let rows = Vec::from_iter(lines.iter().map(|line| (cells(line), line)));
        section(page, Text::new(BOLD, title), &["share", "bytes"], &rows);
    };
    let all_lines = allocating.iter().map(|row| &row.line).chain(peak);
    page.choose_base_dir(all_lines.filter_map(|line| line.at.file.as_deref()));
    allocating_table(page, "Allocating the most", "", allocating);
    holding_table(page, "Holding the most at the peak", totals.peak, peak);
    if totals.has_notable_unfreed() {
        holding_table(page, "Unfreed", totals.unfreed, unfreed);
    }
    allocating_table(
        page,
        "Freed almost at once.",
        " Reuse one buffer, or keep the data on the stack.",
        temporary,
    );
    allocating_table(page, "Grown by realloc.", " Reserve the full size at the start.", growing);
    page.note_base_dir();
    if allocating.iter().map(|row| &row.line).chain(peak).any(|line| line.sampling_error > Some(0)) {
        page.note(format!(
            "The totals are counted, and the lines are estimated from {}. `callsite lines` shows their errors.",
            units::count(report.event.samples, "sample")
        ));
    }
    if *outside_own_code > totals.allocated / 100 {
        page.note(format!(
            "{} ({}) was allocated with no own code in the stack. `callsite tree` shows all code.",
            bytes(*outside_own_code),
            units::percent(*outside_own_code, totals.allocated)
        ));
    }
}

fn heading(page: &mut Page, report: &Report<Heap>) {
    let Totals { allocated, allocations, peak, unfreed, peak_seconds, unfreed_seconds } = report.body.totals;
    let at = |seconds: f64| format!(" at {}", units::duration((seconds * 1e9) as u64));
    let mut text = format!(
        ": {} in {}. The peak was {}{}, and {} was unfreed{}.",
        bytes(allocated),
        units::count(allocations, "allocation"),
        bytes(peak),
        peak_seconds.map(at).unwrap_or_default(),
        bytes(unfreed),
        unfreed_seconds.map_or(" at the end".to_owned(), at),
    );
    if report.summed_runs > 1 {
        text += &format!(" All costs are the means of {} runs.", report.summed_runs);
    }
    if report.selected.samples != report.event.samples {
        text += " The tables have only what the filters keep, and shares are of the whole.";
    }
    page.paragraph(Text::new(BOLD, "Heap").and(PLAIN, text));
    page.blank();
}

fn section(page: &mut Page, title: Text, titles: &[&'static str], rows: &[(Vec<Text>, &Line)]) {
    if !rows.is_empty() {
        page.paragraph(title);
        line_table(page, titles, rows);
        page.blank();
    }
}
