//! Draws a function's instructions with their costs, grouped under the source lines that they belong to.

use super::arrows;
use super::arrows::Jump;
use super::page;
use super::page::Page;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PATH, PLAIN, Text};
use super::{branches, folds, loops};
use crate::highlight::expand_tabs;
use callsite_analysis::reports::annotate::Annotation;
use callsite_analysis::reports::assembly::{Instruction, Step};
use callsite_analysis::{EventTotal, Position};
use callsite_profile::text::units;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The number of instructions shown on each side of a hot one.
const CONTEXT_INSTRUCTIONS: usize = 4;
/// A listing or a hot loop with at most this many instructions is shown whole.
const MAX_UNFOLDED: usize = 60;
/// The width to which an instruction's text is padded, so that the inline chains after it line up.
const TEXT_WIDTH: usize = 40;

/// One row of the listing. A row without an instruction is a heading, a source line or the note on a fold.
#[derive(Default)]
struct Row<'a> {
    instruction: Option<&'a Instruction>,
    text: Text,
}

/// Draws the assembly listing. `fold` hides its cold stretches.
///
/// `events` has the reported event first and then the profile's other events, each with the total that shares are
/// relative to.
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
    let fold = fold && instructions.len() > MAX_UNFOLDED;
    let function = &annotation.function.costs;
    let is_hot = |instruction: &Instruction| {
        folds::is_hot(instruction.cost, function.reported.self_cost.max(function.reported.inlined))
            || folds::is_hot(instruction.calls, function.reported.total)
            || instruction
                .other_costs
                .iter()
                .zip(&function.other_costs)
                .any(|(cost, whole)| folds::is_hot(*cost, whole.total))
    };
    let mut cold_symbols = 0;
    // Each symbol that the function was inlined into has its own copy of the instructions.
    for (index, copy) in instructions.chunk_by(|a, b| a.symbol_id == b.symbol_id).enumerate() {
        if fold && index > 0 && !copy.iter().any(is_hot) {
            cold_symbols += 1;
            continue;
        }
        let visible = if fold { visible_instructions(copy, is_hot) } else { vec![true; copy.len()] };
        let rows = rows(annotation, copy, &visible, &events[0], TEXT_WIDTH.min(page.width / 4));
        let margins = arrows::margins(&jumps(&rows));
        for (row, margin) in rows.into_iter().zip(margins) {
            let mut cells = vec![Text::default(); events.len() + 2];
            if let Some(instruction) = row.instruction {
                cells = vec![
                    page::share(instruction.cost, &events[0]),
                    page::share(instruction.calls, &events[0]),
                ];
                cells.extend(
                    instruction
                        .other_costs
                        .iter()
                        .zip(&events[1..])
                        .map(|(cost, event)| page::share(*cost, event)),
                );
                cells.push(Text::new(DIM, format!("{:x}", instruction.address)));
            }
            cells.push(Text::new(PATH, margin + " ").then(row.text));
            table.row(cells);
        }
    }
    page.table(table);
    page.blank();
    if cold_symbols > 0 {
        page.note(format!(
            "The function is also in {}, where it is cold. --all shows them.",
            units::count(cold_symbols, "more symbol")
        ));
    }
    page.note("A sample often lands on the instruction just after the slow one.");
}

/// Returns where each row jumps to.
fn jumps(rows: &[Row]) -> Vec<Jump> {
    let row_by_address: FxHashMap<u64, usize> =
        rows.iter().enumerate().filter_map(|(index, row)| Some((row.instruction?.address, index))).collect();
    let jump = |row: &Row| {
        let Some(&Instruction { address, jumps_to: Some(target), .. }) = row.instruction else {
            return Jump::None;
        };
        match row_by_address.get(&target) {
            Some(row) => Jump::ToRow(*row),
            None if target < address => Jump::Up,
            None => Jump::Down,
        }
    };
    rows.iter().map(jump).collect()
}

/// Returns, for each instruction, whether it is hot, near a hot one, or in a short loop that contains a hot one.
fn visible_instructions(copy: &[Instruction], is_hot: impl Fn(&Instruction) -> bool) -> Vec<bool> {
    let mut context =
        Vec::from_iter(copy.iter().map(|instruction| is_hot(instruction).then_some(CONTEXT_INSTRUCTIONS)));
    for (end, instruction) in copy.iter().enumerate() {
        let Some(target) = instruction.jumps_to else { continue };
        // A jump backwards closes a loop that starts at its target.
        if let Some(start) =
            (end.saturating_sub(MAX_UNFOLDED)..=end).find(|start| copy[*start].address == target)
            && copy[start..=end].iter().any(&is_hot)
        {
            for context in &mut context[start..=end] {
                context.get_or_insert(0);
            }
        }
    }
    folds::shown(copy.len(), |row| context[row])
}

/// Lays out the instructions of one symbol, with rows between them for source lines, loop headers and folds.
fn rows<'a>(
    annotation: &Annotation,
    copy: &'a [Instruction],
    visible: &[bool],
    event: &EventTotal,
    text_width: usize,
) -> Vec<Row<'a>> {
    let source: BTreeMap<&Position, &str> =
        annotation.lines.iter().filter_map(|line| Some((&line.at, line.text.as_deref()?))).collect();
    let mut loop_headers = FxHashMap::default();
    for source_loop in &annotation.loops {
        for machine_loop in &source_loop.copies {
            if machine_loop.symbol == copy[0].symbol_id {
                loop_headers.insert(machine_loop.address, (source_loop, machine_loop));
            }
        }
    }
    let note = |text| Row { instruction: None, text };
    let mut rows = vec![Row::default(), note(Text::new(BOLD, format!("in {}", copy[0].symbol)))];
    let mut last_line = None;
    let mut is_in_cold_part = false;
    for stretch in Vec::from_iter(copy.iter().zip(visible)).chunk_by(|a, b| a.1 == b.1) {
        if !stretch[0].1 {
            let hottest = stretch
                .iter()
                .map(|(instruction, _)| instruction.cost.max(instruction.calls))
                .max()
                .unwrap_or(0);
            rows.push(note(Text::new(DIM, folds::note(stretch.len(), "instruction", hottest, event.total))));
            last_line = None;
            continue;
        }
        for (index, (instruction, _)) in stretch.iter().enumerate() {
            if instruction.cold && !is_in_cold_part {
                is_in_cold_part = true;
                rows.push(note(Text::new(BOLD, format!("in the cold part of {}", instruction.symbol))));
            } else if instruction.after_gap && index > 0 {
                rows.push(note(Text::new(DIM, "⋯")));
            }
            if let Some((source_loop, machine_loop)) = loop_headers.get(&instruction.address) {
                let header = format!(
                    "↻ loop at depth {}, {}{}: ",
                    source_loop.depth,
                    loops::vector_width(machine_loop.vector_bits, machine_loop.is_scalable),
                    loops::iterations(machine_loop.trip_count)
                );
                rows.push(note(Text::new(loops::STYLE, header).then(brief(&source_loop.at))));
            }
            let at = &instruction.chain[instruction.owner].at;
            if let Some(number) = at.line
                && last_line != Some(at)
            {
                last_line = Some(at);
                let text = source.get(at);
                let is_in_own_file = text.is_some() && at.file == annotation.function.declared.file;
                let label = if is_in_own_file { Text::new(PATH, number.to_string()) } else { brief(at) };
                let text = expand_tabs(text.unwrap_or(&""));
                rows.push(note(label.and(PATH, ": ").and(PLAIN.italic(), text.trim_start())));
            }
            let outcomes = instruction.outcomes.as_ref().map(|outcomes| branches::outcomes(outcomes) + "  ");
            rows.push(Row {
                instruction: Some(instruction),
                text: Text::plain(format!("  {:text_width$} ", instruction.text))
                    .and(loops::STYLE, outcomes.unwrap_or_default())
                    .and(DIM, inlined_from(instruction)),
            });
        }
    }
    rows
}

/// Lists the inlined calls between an instruction and the line that it is shown under, innermost first.
fn inlined_from(instruction: &Instruction) -> String {
    let step = |step: &Step| {
        // A closure is named after the function that contains it.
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

/// Formats a position with only the name of its file. The source listing shows the whole paths.
fn brief(at: &Position) -> Text {
    Text::new(PATH, at.brief())
}
