//! A function's source with its costs, its loops and the compiler's remarks, and its cold stretches folded.

use super::highlight::coloured;
use super::page;
use super::page::Page;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PATH, PLAIN, Text};
use super::{folds, loops, paths, remarks};
use crate::highlight::{Highlighter, untabbed};
use callsite_analysis::EventTotal;
use callsite_analysis::reports::annotate::{AllCosts, Annotation, Line};
use callsite_analysis::reports::loops::SourceLoop;
use callsite_analysis::reports::remarks::Remark;
use callsite_profile::text::units;

const CONTEXT: usize = 2;
const CALLEES_NAMED: usize = 3;
const REMARKS_SHOWN: usize = 3;
/// The four shares and the line number.
const ROOM_FOR_COSTS: usize = 40;
const REMARK_INDENT: usize = 4;
const NARROWEST_REMARK: usize = 20;

/// `events` are the reported one and the others, each with the cost that shares are of.
pub fn listing(
    page: &mut Page,
    annotation: &Annotation,
    events: &[EventTotal],
    fold: bool,
    every_remark: bool,
) {
    let function = &annotation.function.costs;
    let others = || events[1..].iter().map(|event| event.name.as_str());
    let titles = ["self", "inlined", "calls", "total"].into_iter().chain(others());
    let titles = titles.chain(function.instructions_per_cycle.map(|_| "IPC")).chain(["line"]);
    let columns = Vec::from_iter(
        titles.map(|title| Column::Number(title.to_owned().into())).chain([Column::KeepStart("".into())]),
    );
    let other_columns: usize = others().map(|name| name.len().max(6) + 2).sum();
    let room = page.width.saturating_sub(ROOM_FOR_COSTS + other_columns);
    let mut listing = Listing { table: Table::new(columns), annotation, events, fold, every_remark, room };
    listing.add(function, None, Text::new(BOLD, "the whole function"));
    let is_one_part =
        |a: &Line, b: &Line| a.at.file == b.at.file && a.at.line.is_some() == b.at.line.is_some();
    for lines in annotation.lines.chunk_by(is_one_part) {
        listing.file(page, lines);
    }
    page.table(listing.table);
    page.blank();
}

struct Listing<'a> {
    table: Table,
    annotation: &'a Annotation,
    events: &'a [EventTotal],
    fold: bool,
    every_remark: bool,
    /// The width beside the costs.
    room: usize,
}

impl<'a> Listing<'a> {
    fn add(&mut self, costs: &AllCosts, number: Option<u32>, text: Text) {
        let own = costs.reported;
        let mut cells = Vec::from_iter(
            [own.self_cost, own.inlined, own.calls, own.total].map(|cost| page::share(cost, &self.events[0])),
        );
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

    fn note(&mut self, text: Text) {
        self.add(&AllCosts::default(), None, text);
    }

    /// In any event.
    fn is_hot(&self, line: &Line) -> bool {
        let function = &self.annotation.function.costs;
        let others = line.costs.other_costs.iter().zip(&function.other_costs);
        others.chain([(&line.costs.reported, &function.reported)]).any(|(costs, whole)| {
            folds::is_hot(costs.total, whole.total)
                || folds::is_hot(costs.self_cost.max(costs.inlined), whole.self_cost.max(whole.inlined))
        })
    }

    fn loop_at(&self, line: &Line) -> Option<&'a SourceLoop> {
        self.annotation.loops.iter().find(|each| each.at == line.at && line.at.line.is_some())
    }

    /// For each line, whether it is outside the folds.
    fn shown(&self, lines: &[Line]) -> Vec<bool> {
        let whole = self.annotation.function.costs.reported.total;
        folds::shown(lines.len(), |row| {
            let line = &lines[row];
            if self.is_hot(line) {
                // Without source, the lines around say nothing.
                return Some(if line.text.is_some() { CONTEXT } else { 0 });
            }
            let starts_hot_loop = || self.loop_at(line).is_some_and(|each| folds::is_hot(each.total, whole));
            (!self.fold || row == 0 || starts_hot_loop()).then_some(0)
        })
    }

    /// The lines of one file, or those that have no number.
    fn file(&mut self, page: &Page, lines: &[Line]) {
        self.note(Text::default());
        let path = lines[0].at.file.as_deref().filter(|_| lines[0].at.line.is_some());
        if let Some(path) = path {
            let title = Text::new(PATH.bold(), paths::short(path, &page.here));
            self.note(title.tail(page.width.saturating_sub(ROOM_FOR_COSTS)));
        }
        let mut highlighter = path.filter(|_| page.coloured).and_then(Highlighter::for_file);
        let indent = common_indent(lines);
        let source =
            |line: &Line| Some(untabbed(line.text.as_deref()?).get(indent..).unwrap_or_default().to_owned());
        let rows = Vec::from_iter(lines.iter().zip(self.shown(lines)));
        for stretch in rows.chunk_by(|a, b| a.1 == b.1) {
            let is_shown = stretch[0].1;
            let stretch = stretch.iter().map(|(line, _)| *line);
            if is_shown {
                stretch.for_each(|line| self.line(line, source(line), highlighter.as_mut()));
                continue;
            }
            if let Some(highlighter) = &mut highlighter {
                stretch.clone().filter_map(source).for_each(|text| highlighter.skip(&text));
            }
            let hottest = stretch.clone().map(|line| line.costs.reported.total).max().unwrap_or(0);
            self.note(Text::new(DIM, folds::note(stretch.len(), "line", hottest, self.events[0].total)));
        }
    }

    /// One line, with the mark of its loop above it and its remarks under it.
    fn line(&mut self, line: &Line, source: Option<String>, highlighter: Option<&mut Highlighter>) {
        let margin = source.as_ref().map_or(0, |text| text.len() - text.trim_start().len());
        let source_loop = self.loop_at(line);
        if let Some(each) = source_loop {
            self.note(Text::spaces(margin).then(loops::mark(each, &self.events[0])));
        }
        let text = match (source, highlighter) {
            (Some(text), Some(highlighter)) => coloured(highlighter.line(&text)),
            (Some(text), None) => Text::plain(text),
            (None, _) => in_place_of_source(line, &self.events[0]),
        };
        self.add(&line.costs, line.at.line, text);
        if !(self.every_remark || self.is_hot(line) || source_loop.is_some()) {
            return;
        }
        let room = self.room.saturating_sub(margin + REMARK_INDENT).max(NARROWEST_REMARK);
        for remark in remarks_on(line, self.every_remark) {
            for (index, part) in remark.wrapped(room).into_iter().enumerate() {
                let mark = format!("{:REMARK_INDENT$}", if index == 0 { "  ↳" } else { "" });
                self.note(Text::spaces(margin).and(DIM, mark).then(part));
            }
        }
    }
}

/// Among the lines of a function, only what bears on calls that are left and on vectors.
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

fn common_indent(lines: &[Line]) -> usize {
    let texts =
        lines.iter().filter_map(|line| line.text.as_deref().map(untabbed)).filter(|text| !text.is_empty());
    texts.map(|text| text.len() - text.trim_start_matches(' ').len()).min().unwrap_or(0)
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
