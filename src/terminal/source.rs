//! A function's source with its costs, its loops and the compiler's remarks, and its cold stretches folded.

use super::highlight::coloured;
use super::page::{self, Page};
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PATH, PLAIN, Text};
use super::{folds, loops, paths, remarks};
use crate::analysis::EventTotal;
use crate::analysis::annotate::{AllCosts, Annotation, Line};
use crate::highlight::Highlighter;
use crate::highlight::untabbed;
use crate::units;

const CONTEXT: usize = 2;
const CALLEES_NAMED: usize = 3;
const REMARKS_SHOWN: usize = 3;
/// The four shares and the line number.
const ROOM_FOR_COSTS: usize = 40;

struct Listing<'a> {
    table: Table,
    events: &'a [EventTotal],
    has_ratio: bool,
}

impl Listing<'_> {
    fn add(&mut self, costs: &AllCosts, number: Option<u32>, text: Text) {
        let own = costs.reported;
        let mut cells = Vec::from_iter(
            [own.self_cost, own.inlined, own.calls, own.total].map(|cost| page::share(cost, &self.events[0])),
        );
        cells.extend(self.events[1..].iter().enumerate().map(|(index, event)| {
            page::share(costs.other_costs.get(index).map_or(0, |costs| costs.total), event)
        }));
        cells.extend(self.has_ratio.then(|| {
            Text::plain(costs.instructions_per_cycle.map(|ratio| format!("{ratio:.2}")).unwrap_or_default())
        }));
        cells.extend([Text::new(DIM, number.map(|number| number.to_string()).unwrap_or_default()), text]);
        self.table.row(cells);
    }

    fn note(&mut self, text: Text) {
        self.add(&AllCosts::default(), None, text);
    }
}

/// `events` are the reported one and the others, each with the cost that shares are of.
pub fn listing(
    page: &mut Page,
    annotation: &Annotation,
    events: &[EventTotal],
    fold: bool,
    every_remark: bool,
) {
    let function = &annotation.function.costs;
    let has_ratio = function.instructions_per_cycle.is_some();
    let titles = ["self", "inlined", "calls", "total"]
        .into_iter()
        .chain(events[1..].iter().map(|event| event.name.as_str()));
    let titles = titles.chain(has_ratio.then_some("IPC")).chain(["line"]);
    let columns = Vec::from_iter(
        titles.map(|title| Column::Number(title.to_owned().into())).chain([Column::KeepStart("".into())]),
    );
    let other_columns: usize = events[1..].iter().map(|event| event.name.len().max(6) + 2).sum();
    let mut listing = Listing { table: Table::new(columns), events, has_ratio };
    listing.add(function, None, Text::new(BOLD, "the whole function"));

    let is_hot = |line: &Line| {
        let others = line.costs.other_costs.iter().zip(&function.other_costs);
        others.chain([(&line.costs.reported, &function.reported)]).any(|(costs, whole)| {
            folds::is_hot(costs.total, whole.total)
                || folds::is_hot(costs.self_cost.max(costs.inlined), whole.self_cost.max(whole.inlined))
        })
    };
    let loop_at =
        |line: &Line| annotation.loops.iter().find(|each| each.at == line.at && line.at.line.is_some());
    for lines in annotation
        .lines
        .chunk_by(|a, b| (&a.at.file, a.at.line.is_some()) == (&b.at.file, b.at.line.is_some()))
    {
        listing.note(Text::default());
        let path = lines[0].at.file.as_deref().filter(|_| lines[0].at.line.is_some());
        if let Some(path) = path {
            listing.note(
                Text::new(PATH.bold(), paths::short(path, &page.here))
                    .tail(page.width.saturating_sub(ROOM_FOR_COSTS)),
            );
        }
        let mut highlighter = path.filter(|_| page.coloured).and_then(Highlighter::for_file);
        let indent = common_indent(lines);
        let shown = folds::shown(lines.len(), |row| match &lines[row] {
            // Without source, the lines around say nothing.
            line if is_hot(line) && line.text.is_some() => Some(CONTEXT),
            line => (!fold
                || row == 0
                || is_hot(line)
                || loop_at(line).is_some_and(|each| folds::is_hot(each.total, function.reported.total)))
            .then_some(0),
        });
        for stretch in Vec::from_iter(lines.iter().zip(shown)).chunk_by(|a, b| a.1 == b.1) {
            for &(line, is_shown) in stretch {
                let text = line
                    .text
                    .as_deref()
                    .map(|text| untabbed(text).get(indent..).unwrap_or_default().to_owned());
                let margin = Text::plain(
                    " ".repeat(text.as_ref().map_or(0, |text| text.len() - text.trim_start().len())),
                );
                let text = match (text, &mut highlighter) {
                    (Some(text), Some(highlighter)) if is_shown => coloured(highlighter.line(&text)),
                    (Some(text), Some(highlighter)) => {
                        highlighter.skip(&text);
                        Text::default()
                    }
                    (Some(text), None) => Text::plain(text),
                    (None, _) => in_place_of_source(line, &events[0]),
                };
                if is_shown {
                    loop_at(line)
                        .into_iter()
                        .for_each(|each| listing.note(margin.clone().then(loops::mark(each, &events[0]))));
                    listing.add(&line.costs, line.at.line, text);
                    let is_worth_it = is_hot(line) || loop_at(line).is_some();
                    let said =
                        if every_remark || is_worth_it { remarks_on(line, every_remark) } else { Vec::new() };
                    let room = page
                        .width
                        .saturating_sub(ROOM_FOR_COSTS + other_columns + margin.width() + 4)
                        .max(20);
                    for (index, part) in
                        said.into_iter().flat_map(|remark| remark.wrapped(room).into_iter().enumerate())
                    {
                        listing.note(
                            margin.clone().and(DIM, if index == 0 { "  ↳ " } else { "    " }).then(part),
                        );
                    }
                }
            }
            if !stretch[0].1 {
                let hottest = stretch.iter().map(|(line, _)| line.costs.reported.total).max().unwrap_or(0);
                listing.note(Text::new(DIM, folds::note(stretch.len(), "line", hottest, events[0].total)));
            }
        }
    }
    page.table(listing.table);
    page.blank();
}

/// Among the lines of a function, only what bears on calls that are left and on vectors.
fn remarks_on(line: &Line, every_remark: bool) -> Vec<Text> {
    let matters = |remark: &&crate::analysis::remarks::Remark| {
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
