//! A function's source with its costs, and its cold stretches folded.

use super::highlight::Highlighter;
use super::page::{self, Page};
use super::paths;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PATH, PLAIN, Text, untabbed};
use crate::analysis::annotate::{Annotation, Costs, Line};
use crate::analysis::{EventTotal, Report};
use crate::units;

/// A line is cold under this fraction of its function's cost.
const COLD: u64 = 200;
const CONTEXT: usize = 2;
/// A fold takes a row itself, and a short function is best read whole.
const SHORTEST_FOLD: usize = 4;
const CALLEES_NAMED: usize = 3;

pub fn annotate(page: &mut Page, report: &Report<Annotation>, fold: bool) {
    let (event, function) = (&report.event, &report.body.function);
    page.heading(&function.name, report);
    let titles = ["self", "inlined", "calls", "total", "line"].map(Column::Number);
    let mut table = Table::new([&titles[..], &[Column::KeepStart("")]].concat());
    let mut add = |costs: Costs, number: Option<u32>, text: Text| {
        let mut cells = Vec::from_iter(
            [costs.self_cost, costs.inlined, costs.calls, costs.total].map(|cost| page::share(cost, event)),
        );
        cells.extend([Text::new(DIM, number.map(|number| number.to_string()).unwrap_or_default()), text]);
        table.row(cells);
    };
    add(function.costs, None, Text::new(BOLD, "the whole function"));
    let room = page.width.saturating_sub(ROOM_FOR_COSTS);
    for lines in report
        .body
        .lines
        .chunk_by(|a, b| (&a.at.file, a.at.line.is_some()) == (&b.at.file, b.at.line.is_some()))
    {
        add(Costs::default(), None, Text::default());
        let path = lines[0].at.file.as_deref().filter(|_| lines[0].at.line.is_some());
        if let Some(path) = path {
            add(Costs::default(), None, Text::new(PATH.bold(), paths::short(path, &page.here)).tail(room));
        }
        let mut highlighter = path.filter(|_| page.coloured).and_then(Highlighter::for_file);
        let indent = common_indent(lines);
        let shown = if fold { shown(lines, function.costs.total) } else { vec![true; lines.len()] };
        let rows: Vec<(&Line, bool)> = lines.iter().zip(shown).collect();
        for stretch in rows.chunk_by(|a, b| a.1 == b.1) {
            let is_shown = stretch[0].1;
            for (line, _) in stretch {
                let text = line
                    .text
                    .as_deref()
                    .map(|text| untabbed(text).get(indent..).unwrap_or_default().to_owned());
                let text = match (text, &mut highlighter) {
                    (Some(text), Some(highlighter)) if is_shown => highlighter.line(&text),
                    (Some(text), Some(highlighter)) => highlighter.skip(&text),
                    (Some(text), None) => Text::plain(text),
                    (None, _) => in_place_of_source(line, event),
                };
                if is_shown {
                    add(line.costs, line.at.line, text);
                }
            }
            if !is_shown {
                add(Costs::default(), None, folded(stretch, event));
            }
        }
    }
    page.table(table);
    page.blank();
    if !report.body.propagate {
        page.note("The cost of inlined code is left out. Without --no-propagate it shows on the lines that call it.");
    }
    page.omitted(report.body.omitted, "line", event, "A higher --limit");
    page.missing_source(&report.body.missing_source);
    page.warnings(&report.warnings);
}

/// The four shares and the line number.
const ROOM_FOR_COSTS: usize = 40;

fn common_indent(lines: &[Line]) -> usize {
    let texts =
        lines.iter().filter_map(|line| line.text.as_deref().map(untabbed)).filter(|text| !text.is_empty());
    texts.map(|text| text.len() - text.trim_start_matches(' ').len()).min().unwrap_or(0)
}

/// The first line, the hot ones, and those around them.
fn shown(lines: &[Line], function_total: u64) -> Vec<bool> {
    let mut shown = vec![false; lines.len()];
    shown[0] = true;
    for (index, line) in lines.iter().enumerate() {
        if line.costs.total > 0 && line.costs.total >= function_total / COLD {
            // Without source, the lines around say nothing.
            let context = if line.text.is_some() { CONTEXT } else { 0 };
            shown[index.saturating_sub(context)..(index + context + 1).min(lines.len())].fill(true);
        }
    }
    shown
        .chunk_by_mut(|a, b| a == b)
        .filter(|stretch| stretch.len() < SHORTEST_FOLD)
        .for_each(|stretch| stretch.fill(true));
    shown
}

fn folded(stretch: &[(&Line, bool)], event: &EventTotal) -> Text {
    let lines = units::count(stretch.len() as u64, "line");
    Text::new(
        DIM,
        match stretch.iter().map(|(line, _)| line.costs.total).max().unwrap_or(0) {
            0 => format!("⋮ {lines} with no samples"),
            hottest => format!("⋮ {lines}, the hottest {}", units::percent(hottest, event.total)),
        },
    )
}

fn in_place_of_source(line: &Line, event: &EventTotal) -> Text {
    let what = match (&line.at.file, line.at.line) {
        (_, Some(_)) => "",
        (Some(_), None) => "(code that the compiler gave no line) ",
        (None, None) => "(no debug information) ",
    };
    let callees = line.callees.iter().take(CALLEES_NAMED);
    let callees: Vec<_> = callees
        .map(|callee| format!("{} {}", callee.name, units::percent(callee.total, event.total)))
        .collect();
    Text::new(DIM, what).and(DIM, if callees.is_empty() { "" } else { "→ " }).and(PLAIN, callees.join(", "))
}
