//! A function's instructions, under the lines that own them.

use super::arrows;
use super::arrows::Jump;
use super::page;
use super::page::Page;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PATH, PLAIN, Text};
use super::{folds, loops};
use crate::highlight::untabbed;
use callsite_analysis::reports::annotate::Annotation;
use callsite_analysis::reports::assembly::{Instruction, Step};
use callsite_analysis::{EventTotal, Position};
use callsite_profile::text::units;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

const CONTEXT: usize = 4;
/// A listing or a loop up to this long is best read whole.
const SHORT: usize = 60;
const TEXT_WIDTH: usize = 40;

/// One row of the listing.
#[derive(Default)]
struct Row<'a> {
    instruction: Option<&'a Instruction>,
    text: Text,
}

/// `events` are the reported one and the others, each with the cost that shares are of.
pub fn listing(
    page: &mut Page,
    annotation: &Annotation,
    instructions: &[Instruction],
    events: &[EventTotal],
    fold: bool,
) {
    let mut columns = vec![Column::Number("cost".into()), Column::Number("calls".into())];
    columns.extend(events[1..].iter().map(|event| Column::Number(event.name.clone().into())));
    columns.extend([Column::Number("address".into()), Column::KeepStart("".into())]);
    let mut table = Table::new(columns);
    let fold = fold && instructions.len() > SHORT;
    let function = &annotation.function.costs;
    let is_hot = |each: &Instruction| {
        folds::is_hot(each.cost, function.reported.self_cost.max(function.reported.inlined))
            || folds::is_hot(each.calls, function.reported.total)
            || each
                .other_costs
                .iter()
                .zip(&function.other_costs)
                .any(|(cost, whole)| folds::is_hot(*cost, whole.total))
    };
    let (shown, cold): (Vec<_>, Vec<_>) = instructions
        .chunk_by(|a, b| a.symbol_id == b.symbol_id)
        .enumerate()
        .partition(|(number, copy)| !fold || *number == 0 || copy.iter().any(is_hot));
    for (_, copy) in shown {
        let visible = if fold { worth_showing(copy, is_hot) } else { vec![true; copy.len()] };
        let rows = rows(annotation, copy, &visible, &events[0], TEXT_WIDTH.min(page.width / 4));
        let margins = arrows::margins(&jumps(&rows));
        for (row, margin) in rows.into_iter().zip(margins) {
            let mut cells = vec![Text::default(); events.len() + 2];
            if let Some(each) = row.instruction {
                cells = vec![page::share(each.cost, &events[0]), page::share(each.calls, &events[0])];
                cells.extend(
                    each.other_costs.iter().zip(&events[1..]).map(|(cost, event)| page::share(*cost, event)),
                );
                cells.push(Text::new(DIM, format!("{:x}", each.address)));
            }
            cells.push(Text::new(PATH, margin + " ").then(row.text));
            table.row(cells);
        }
    }
    page.table(table);
    page.blank();
    if !cold.is_empty() {
        page.note(format!(
            "It is also in {}, where it is cold. --all shows them.",
            units::count(cold.len() as u64, "more symbol")
        ));
    }
    page.note("A sample often lands on the instruction just after the slow one.");
}

fn jumps(rows: &[Row]) -> Vec<Jump> {
    let row_of: FxHashMap<u64, usize> = rows
        .iter()
        .enumerate()
        .filter_map(|(number, row)| Some((row.instruction?.address, number)))
        .collect();
    let jump = |row: &Row| match row.instruction.and_then(|each| Some((each.address, each.jumps_to?))) {
        Some((from, to)) => {
            row_of.get(&to).map_or(if to < from { Jump::Up } else { Jump::Down }, |row| Jump::ToRow(*row))
        }
        None => Jump::None,
    };
    rows.iter().map(jump).collect()
}

/// The hot instructions with those around them, and the whole of a short loop that has one.
fn worth_showing(copy: &[Instruction], is_hot: impl Fn(&Instruction) -> bool) -> Vec<bool> {
    let mut context = Vec::from_iter(copy.iter().map(|each| is_hot(each).then_some(CONTEXT)));
    for (end, jump) in copy.iter().enumerate().filter(|(_, each)| each.jumps_to.is_some()) {
        let start =
            (end.saturating_sub(SHORT)..=end).find(|start| Some(copy[*start].address) == jump.jumps_to);
        if let Some(start) = start.filter(|start| copy[*start..=end].iter().any(&is_hot)) {
            context[start..=end].iter_mut().for_each(|context| *context = context.or(Some(0)));
        }
    }
    folds::shown(copy.len(), |row| context[row])
}

fn rows<'a>(
    annotation: &Annotation,
    copy: &'a [Instruction],
    visible: &[bool],
    event: &EventTotal,
    text_width: usize,
) -> Vec<Row<'a>> {
    let source: BTreeMap<&Position, &str> =
        annotation.lines.iter().filter_map(|line| Some((&line.at, line.text.as_deref()?))).collect();
    let machine_loops =
        annotation.loops.iter().flat_map(|each| each.copies.iter().map(move |machine| (each, machine)));
    let headers: FxHashMap<u64, _> = machine_loops
        .filter(|(_, machine)| machine.symbol == copy[0].symbol_id)
        .map(|pair| (pair.1.address, pair))
        .collect();
    let note = |text| Row { instruction: None, text };
    let mut rows = vec![Row::default(), note(Text::new(BOLD, format!("in {}", copy[0].symbol)))];
    let (mut line, mut is_cold) = (None, false);
    for stretch in Vec::from_iter(copy.iter().zip(visible)).chunk_by(|a, b| a.1 == b.1) {
        if !stretch[0].1 {
            let hottest = stretch.iter().map(|(each, _)| each.cost.max(each.calls)).max().unwrap_or(0);
            rows.push(note(Text::new(DIM, folds::note(stretch.len(), "instruction", hottest, event.total))));
            line = None;
            continue;
        }
        for (index, (each, _)) in stretch.iter().enumerate() {
            if each.cold && !std::mem::replace(&mut is_cold, true) {
                rows.push(note(Text::new(BOLD, format!("in the cold part of {}", each.symbol))));
            } else if each.after_gap && index > 0 {
                rows.push(note(Text::new(DIM, "⋯")));
            }
            if let Some((source_loop, machine)) = headers.get(&each.address) {
                let about =
                    format!("↻ loop at depth {}, {}: ", source_loop.depth, loops::width(machine.vector_bits));
                rows.push(note(Text::new(loops::STYLE, about).then(brief(&source_loop.at))));
            }
            let at = &each.chain[each.owner].at;
            if at.line.is_some() && line.replace(at) != Some(at) {
                let place = match source.get(at).filter(|_| at.file == annotation.function.declared.file) {
                    Some(_) => Text::new(PATH, at.line.unwrap_or(0).to_string()),
                    None => brief(at),
                };
                rows.push(note(
                    place
                        .and(PATH, ": ")
                        .and(PLAIN.italic(), untabbed(source.get(at).unwrap_or(&"")).trim_start()),
                ));
            }
            rows.push(Row {
                instruction: Some(each),
                text: Text::plain(format!("  {:text_width$} ", each.text)).and(DIM, inlined_from(each)),
            });
        }
    }
    rows
}

/// The part of its chain inside the line that owns it, innermost first.
fn inlined_from(instruction: &Instruction) -> String {
    let step = |step: &Step| {
        let name = step.function.rsplit("::").find(|part| !part.starts_with('{')).unwrap_or(&step.function);
        step.at.line.map_or_else(|| name.to_owned(), |line| format!("{name}:{line}"))
    };
    match &instruction.chain[..instruction.owner] {
        [first, second, between @ .., last] if between.len() > 1 => {
            format!("{} ← {} ← ({} more) ← {}", step(first), step(second), between.len(), step(last))
        }
        all => Vec::from_iter(all.iter().map(step)).join(" ← "),
    }
}

/// The listing of the source gives the whole paths.
fn brief(at: &Position) -> Text {
    Text::new(PATH, at.brief())
}
