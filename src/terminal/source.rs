//! Draws a function's source with the cost of each line, its loops and the compiler's remarks.

use super::breakdown::{BLOCKED, GIL, Part, RUNNABLE, SYSTEM};
use super::highlight::coloured;
use super::page;
use super::page::Page;
use super::table::{Column, GAP, Table};
use super::text::{BOLD, DIM, PATH, PLAIN, Text};
use super::{folds, loops, paths, remarks};
use crate::highlight::{Highlighter, tab_expander};
use callsite_analysis::EventTotal;
use callsite_analysis::reports::annotate::{AllCosts, Annotation, Line};
use callsite_analysis::reports::loops::SourceLoop;
use callsite_analysis::reports::remarks::Remark;
use callsite_profile::text::units;

/// The number of lines shown on each side of a hot line.
const CONTEXT_LINES: usize = 2;
const CALLEES_NAMED: usize = 3;
const REMARKS_SHOWN: usize = 3;
/// The width of the four columns of shares and the column of line numbers.
const COSTS_WIDTH: usize = 40;
const REMARK_INDENT: usize = 4;
const MIN_REMARK_WIDTH: usize = 20;

/// Draws the source listing. `fold` hides its cold stretches.
///
/// `events` has the reported event first and then the profile's other events, each with the total that shares are
/// relative to.
pub fn listing(
    page: &mut Page,
    annotation: &Annotation,
    events: &[EventTotal],
    fold: bool,
    every_remark: bool,
) {
    let function = &annotation.function.costs;
    // The time spent running has no column, since it is the rest of the total and the source needs the room.
    let mut parts = vec![RUNNABLE, BLOCKED, GIL, SYSTEM];
    parts.retain(|part| part.is_notable(&function.reported.breakdown, function.reported.total));
    let extra_titles =
        || parts.iter().map(|part| part.title).chain(events[1..].iter().map(|event| event.name.as_str()));
    let mut titles = vec!["self", "inlined", "calls", "total"];
    titles.extend(extra_titles());
    if function.instructions_per_cycle.is_some() {
        titles.push("IPC");
    }
    titles.push("line");
    let mut columns = Vec::from_iter(titles.into_iter().map(|title| Column::Number(title.to_owned().into())));
    columns.push(Column::KeepStart("".into()));
    let extra_width: usize = extra_titles().map(|title| title.len().max(page::SHARE_WIDTH) + GAP.len()).sum();
    let text_width = page.width.saturating_sub(COSTS_WIDTH + extra_width);
    let mut listing =
        Listing { table: Table::new(columns), annotation, events, parts, fold, every_remark, text_width };
    listing.add_row(function, None, Text::new(BOLD, "the whole function"));
    let is_same_section =
        |a: &Line, b: &Line| a.at.file == b.at.file && a.at.line.is_some() == b.at.line.is_some();
    for lines in annotation.lines.chunk_by(is_same_section) {
        listing.add_section(page, lines);
    }
    page.table(listing.table);
    page.blank();
}

/// The table of a source listing while it is being filled.
struct Listing<'a> {
    table: Table,
    annotation: &'a Annotation,
    events: &'a [EventTotal],
    /// The parts of the total that have a column.
    parts: Vec<Part>,
    fold: bool,
    /// Whether to show all the remarks on a line, and not just the most useful ones on hot lines.
    every_remark: bool,
    /// The width that is left for source text beside the costs.
    text_width: usize,
}

impl<'a> Listing<'a> {
    fn add_row(&mut self, costs: &AllCosts, number: Option<u32>, text: Text) {
        let reported = costs.reported;
        let mut cells = Vec::from_iter(
            [reported.self_cost, reported.inlined, reported.calls, reported.total]
                .map(|cost| page::share(cost, &self.events[0])),
        );
        cells
            .extend(self.parts.iter().map(|part| page::share(part.of(&reported.breakdown), &self.events[0])));
        cells.extend(self.events[1..].iter().enumerate().map(|(index, event)| {
            page::share(costs.other_costs.get(index).map_or(0, |costs| costs.total), event)
        }));
        if self.annotation.function.costs.instructions_per_cycle.is_some() {
            let ratio = costs.instructions_per_cycle.map(|ratio| format!("{ratio:.2}"));
            cells.push(Text::plain(ratio.unwrap_or_default()));
        }
        cells.extend([Text::new(DIM, number.map(|number| number.to_string()).unwrap_or_default()), text]);
        self.table.row(cells);
    }

    /// Adds a row that has text but no costs.
    fn add_note(&mut self, text: Text) {
        self.add_row(&AllCosts::default(), None, text);
    }

    /// Returns whether the line is hot in any event.
    fn is_hot(&self, line: &Line) -> bool {
        let function = &self.annotation.function.costs;
        let others = line.costs.other_costs.iter().zip(&function.other_costs);
        others.chain([(&line.costs.reported, &function.reported)]).any(|(costs, whole)| {
            folds::is_hot(costs.total, whole.total)
                || folds::is_hot(costs.self_cost.max(costs.inlined), whole.self_cost.max(whole.inlined))
        })
    }

    fn loop_at(&self, line: &Line) -> Option<&'a SourceLoop> {
        self.annotation.loops.iter().find(|source_loop| source_loop.at == line.at && line.at.line.is_some())
    }

    /// Returns, for each line, whether it is shown and not hidden in a fold.
    fn shown(&self, lines: &[Line]) -> Vec<bool> {
        let whole = self.annotation.function.costs.reported.total;
        folds::shown(lines.len(), |row| {
            let line = &lines[row];
            if self.is_hot(line) {
                // Without source text, the surrounding lines would be empty rows.
                return Some(if line.text.is_some() { CONTEXT_LINES } else { 0 });
            }
            let starts_hot_loop =
                || self.loop_at(line).is_some_and(|source_loop| folds::is_hot(source_loop.total, whole));
            (!self.fold || row == 0 || starts_hot_loop()).then_some(0)
        })
    }

    /// Adds the lines of one file under its path, or else the rows that have no line number.
    fn add_section(&mut self, page: &Page, lines: &[Line]) {
        self.add_note(Text::default());
        let path = lines[0].at.file.as_deref().filter(|_| lines[0].at.line.is_some());
        if let Some(path) = path {
            let title = Text::new(PATH.bold(), paths::short(path, &page.base_dir));
            self.add_note(title.tail(page.width.saturating_sub(COSTS_WIDTH)));
        }
        let mut highlighter = path.filter(|_| page.coloured).and_then(Highlighter::for_file);
        let expand_tabs = tab_expander(lines.iter().filter_map(|line| line.text.as_deref()));
        let indent = common_indent(lines, expand_tabs);
        let source = |line: &Line| {
            Some(expand_tabs(line.text.as_deref()?).get(indent..).unwrap_or_default().to_owned())
        };
        let rows = Vec::from_iter(lines.iter().zip(self.shown(lines)));
        for stretch in rows.chunk_by(|a, b| a.1 == b.1) {
            let is_shown = stretch[0].1;
            let stretch = stretch.iter().map(|(line, _)| *line);
            if is_shown {
                for line in stretch {
                    self.add_line(line, source(line), highlighter.as_mut());
                }
                continue;
            }
            // The highlighter must see hidden lines too, since a comment or a string may start in them.
            if let Some(highlighter) = &mut highlighter {
                for text in stretch.clone().filter_map(source) {
                    highlighter.skip(&text);
                }
            }
            let hottest = stretch.clone().map(|line| line.costs.reported.total).max().unwrap_or(0);
            self.add_note(Text::new(DIM, folds::note(stretch.len(), "line", hottest, self.events[0].total)));
        }
    }

    /// Adds one line. If a loop starts there, a row above it describes the loop. Remarks go below it.
    fn add_line(&mut self, line: &Line, source: Option<String>, highlighter: Option<&mut Highlighter>) {
        let margin = source.as_ref().map_or(0, |text| text.len() - text.trim_start().len());
        let source_loop = self.loop_at(line);
        if let Some(source_loop) = source_loop {
            self.add_note(Text::spaces(margin).then(loops::header(source_loop, &self.events[0])));
        }
        let text = match (source, highlighter) {
            (Some(text), Some(highlighter)) => coloured(highlighter.line(&text)),
            (Some(text), None) => Text::plain(text),
            (None, _) => describe_without_source(line, &self.events[0]),
        };
        self.add_row(&line.costs, line.at.line, text);
        if !(self.every_remark || self.is_hot(line) || source_loop.is_some()) {
            return;
        }
        let text_width = self.text_width.saturating_sub(margin + REMARK_INDENT).max(MIN_REMARK_WIDTH);
        for remark in remarks_on(line, self.every_remark) {
            for (index, part) in remark.wrapped(text_width).into_iter().enumerate() {
                let mark = format!("{:REMARK_INDENT$}", if index == 0 { "  ↳" } else { "" });
                self.add_note(Text::spaces(margin).and(DIM, mark).then(part));
            }
        }
    }
}

/// Formats the remarks on a line. Unless all are wanted, these are the ones on remaining calls and on vectorisation.
fn remarks_on(line: &Line, every_remark: bool) -> Vec<Text> {
    let matters = |remark: &&Remark| {
        every_remark || remark.bears_on_call() && line.costs.reported.calls > 0 || remark.bears_on_vectors()
    };
    line.remarks
        .iter()
        .filter(matters)
        .take(if every_remark { usize::MAX } else { REMARKS_SHOWN })
        .map(remarks::text)
        .collect()
}

/// Returns the number of spaces with which every non-empty line starts.
fn common_indent(lines: &[Line], expand_tabs: fn(&str) -> String) -> usize {
    let texts =
        lines.iter().filter_map(|line| line.text.as_deref().map(expand_tabs)).filter(|text| !text.is_empty());
    texts.map(|text| text.len() - text.trim_start_matches(' ').len()).min().unwrap_or(0)
}

/// Describes a line that has no source text by naming the functions that it calls.
fn describe_without_source(line: &Line, event: &EventTotal) -> Text {
    let reason = match (&line.at.file, line.at.line) {
        (_, Some(_)) => "",
        (Some(_), None) => "(code that the compiler gave no line) ",
        (None, None) => "(no debug information) ",
    };
    let callees = line.callees.iter().take(CALLEES_NAMED);
    let callees: Vec<_> = callees
        .map(|callee| format!("{} {}", callee.name, units::percent(callee.total, event.total)))
        .collect();
    Text::new(DIM, reason).and(DIM, if callees.is_empty() { "" } else { "→ " }).and(PLAIN, callees.join(", "))
}
