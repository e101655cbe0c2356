//! Draws the reports of `callsite diff`, which compare two profiles by function or by line.

use super::folds;
use super::page::Page;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, ERROR, PLAIN, Text};
use crate::highlight::tab_expander;
use anstyle::{AnsiColor, Style};
use callsite_analysis::comparisons::diff::Delta;
use callsite_analysis::comparisons::diff::functions::{Differences, Row};
use callsite_analysis::comparisons::diff::lines::{ChangedLine, Edit, LineByLine};
use callsite_analysis::comparisons::diff::verdict::Verdict;
use callsite_analysis::{Position, Report};
use callsite_formats::diff_text::{CostFormatter, MOVED_ALIKE, NO_CHANGE, renamed_from};
use callsite_profile::text::units;

const OWN_LINES: &str = "its lines";
const WITH_CALLS: &str = "with all that it calls";
const CHANGES_SHOWN: usize = 3;
/// The number of lines shown on each side of a line that is hot or was edited.
const CONTEXT_LINES: usize = 2;
/// The titles of the columns that [`cells`] fills. The last column holds the ratio.
const DELTA_TITLES: [&str; 4] = ["before", "after", "change", ""];

fn style(delta: Delta) -> Style {
    if delta.after > delta.before { AnsiColor::Red } else { AnsiColor::Blue }.on_default().bold()
}

/// Formats the difference between the two costs. A change within the noise is shown as `~`, without a number.
fn difference(delta: Delta, wording: &CostFormatter) -> Text {
    if delta.significant {
        Text::new(style(delta), wording.difference(delta))
    } else {
        Text::new(DIM, if delta == Delta::default() { "" } else { "~" })
    }
}

fn cells(delta: Delta, wording: &CostFormatter) -> Vec<Text> {
    let cost = |cost| Text::plain(if delta == Delta::default() { String::new() } else { wording.cost(cost) });
    let ratio =
        Text::new(style(delta), if delta.significant { CostFormatter::ratio(delta) } else { String::new() });
    vec![cost(delta.before), cost(delta.after), difference(delta, wording), ratio]
}

/// Creates a table with the columns that [`cells`] fills, followed by `more`.
fn table_of_deltas(more: impl IntoIterator<Item = Column>) -> Table {
    Table::new(Vec::from_iter(DELTA_TITLES.map(|title| Column::Number(title.into())).into_iter().chain(more)))
}

/// Lists what the compiler did differently in a function, after its earlier name if it was renamed. A line is indented less
/// if it would not fit otherwise.
fn changes(page: &mut Page, indent: usize, Row { before_name, changes, .. }: &Row, max_shown: usize) {
    let mut texts = Vec::from_iter(before_name.as_deref().map(renamed_from));
    texts.extend(changes.iter().take(max_shown).map(|change| change.text.clone()));
    if changes.len() > max_shown {
        let more = units::count((changes.len() - max_shown) as u64, "more change");
        texts.push(format!("and {more}, which --annotate lists"));
    }
    for text in texts {
        let text = Text::new(AnsiColor::Magenta.on_default(), format!("↳ {text}"));
        let indent = indent.min(page.width.saturating_sub(text.width()));
        page.line(Text::spaces(indent).then(text.ends(page.width)));
    }
}

fn verdict(page: &mut Page, wording: &CostFormatter) {
    let style = match wording.overall.judgement.verdict {
        Verdict::Faster | Verdict::Slower => style(wording.overall.cost),
        Verdict::Invalid => ERROR,
        Verdict::Same | Verdict::Unclear => BOLD,
    };
    page.uncut(Text::new(style, wording.verdict()));
    page.paragraph(Text::plain(wording.details()));
    page.blank();
}

/// Draws the table of the functions whose cost changed.
pub fn functions(page: &mut Page, report: &Report<Differences>) {
    let (body, wording) =
        (&report.body, CostFormatter { event: &report.event, overall: report.body.overall });
    verdict(page, &wording);
    if !wording.has_table() {
        return page.warnings(&report.warnings);
    }
    // A line above the titles says which cost they refer to. Longer titles would leave no room for the names.
    let own_change = format!("{:>1$}", "change", OWN_LINES.len());
    let numbers = [own_change.into()].into_iter().chain(DELTA_TITLES.map(Into::into)).map(Column::Number);
    let names = [Column::KeepEnd("function".into()), Column::Aside("declared".into())];
    let mut table = Table::new(Vec::from_iter(numbers.chain(names)));
    for row in &body.functions {
        let position = page.position(&row.at);
        let name = Text::new(if row.own { BOLD } else { PLAIN }, &row.name);
        table.row(
            [vec![difference(row.here, &wording)], cells(row.total, &wording), vec![name, position]].concat(),
        );
    }
    if !body.functions.is_empty() {
        let name_column = DELTA_TITLES.len() + 1;
        let indent = table.start_of(name_column);
        page.line(Text::new(DIM, format!("{OWN_LINES:0$}{WITH_CALLS}", table.start_of(1))));
        page.table_with_details(table, &body.functions, |page, row| {
            changes(page, indent, row, CHANGES_SHOWN)
        });
        page.blank();
        let is_noise = |delta: Delta| !delta.significant && delta != Delta::default();
        if body.functions.iter().any(|row| is_noise(row.total) || is_noise(row.here)) {
            page.note("~ is within the noise.");
        }
    }
    if body.omitted.rows > 0 {
        page.note(format!(
            "{} changed. --limit shows more.",
            units::count(body.omitted.rows as u64, "more function")
        ));
    } else if body.functions.iter().all(|row| !row.total.significant && !row.here.significant) {
        page.paragraph(Text::plain(NO_CHANGE));
    }
    if body.moved_alike {
        page.note(MOVED_ALIKE);
    }
    page.warnings(&report.warnings);
}

/// Draws the source of one function with both costs on each line. `fold` hides cold lines that were not edited.
pub fn lines(page: &mut Page, report: &Report<LineByLine>, fold: bool) {
    let LineByLine { overall, function, lines, missing_source } = &report.body;
    let wording = CostFormatter { event: &report.event, overall: *overall };
    verdict(page, &wording);
    if !wording.has_table() {
        return page.warnings(&report.warnings);
    }
    page.paragraph(
        Text::new(BOLD, &function.name).and(PLAIN, format!(": {}.", wording.describe(function.total))),
    );
    changes(page, 0, function, usize::MAX);
    page.blank();
    let whole = function.total.before.max(function.total.after);
    let larger_cost = |line: &ChangedLine| line.total.before.max(line.total.after);
    let matters =
        |line: &ChangedLine| !fold || line.edit.is_some() || folds::is_hot(larger_cost(line), whole);
    let shown =
        folds::shown(lines.len(), |index| (index == 0 || matters(&lines[index])).then_some(CONTEXT_LINES));
    let expand_tabs = tab_expander(lines.iter().filter_map(|line| line.text.as_deref()));
    let rows = Vec::from_iter(lines.iter().zip(shown));
    // A removed line has its path from the earlier profile, so it stays with its neighbours whatever that path is.
    let is_same_file = |a: &ChangedLine, b: &ChangedLine| {
        a.at.file == b.at.file || a.edit == Some(Edit::Removed) || b.edit == Some(Edit::Removed)
    };
    for file in rows.chunk_by(|(a, _), (b, _)| is_same_file(a, b)) {
        if file[0].0.at.file.is_some() {
            page.line(page.position(&Position { line: None, ..file[0].0.at.clone() }));
        }
        let mut table = table_of_deltas([
            Column::Number("was".into()),
            Column::Number("line".into()),
            Column::KeepStart("".into()),
        ]);
        // A stretch is either one line that is shown, or a run of hidden lines.
        for stretch in file.chunk_by(|(_, a_is_shown), (_, b_is_shown)| !a_is_shown && !b_is_shown) {
            let number =
                |line: Option<u32>| Text::new(DIM, line.map(|line| line.to_string()).unwrap_or_default());
            match stretch {
                [(line, true)] => {
                    let was = number(line.before_line.filter(|_| line.before_line != line.at.line));
                    table.row(
                        [
                            cells(line.total, &wording),
                            vec![was, number(line.at.line), source(line, expand_tabs)],
                        ]
                        .concat(),
                    );
                }
                _ => {
                    let hottest = stretch.iter().map(|(line, _)| larger_cost(line)).max().unwrap_or(0);
                    let note =
                        Text::new(DIM, format!("  {}", folds::note(stretch.len(), "line", hottest, whole)));
                    // The costs and the two line numbers stay blank.
                    table.row([vec![Text::default(); DELTA_TITLES.len() + 2], vec![note]].concat());
                }
            }
        }
        page.table(table);
        page.blank();
    }
    page.note("A line's cost includes all that it calls. ~ is within the noise.");
    if lines.iter().any(|line| line.edit.is_some()) {
        page.note("+ marks a new line, - one that is gone and ! one that was edited.");
    }
    page.missing_source(missing_source);
    page.warnings(&report.warnings);
}

/// Formats the text of a line after a mark that says how it was edited.
fn source(line: &ChangedLine, expand_tabs: fn(&str) -> String) -> Text {
    let mark = line.edit.map_or("  ", |edit| match edit {
        Edit::Added => "+ ",
        Edit::Removed => "- ",
        Edit::Changed => "! ",
    });
    match &line.text {
        Some(text) => Text::new(BOLD, mark)
            .and(if line.edit == Some(Edit::Removed) { DIM } else { PLAIN }, expand_tabs(text)),
        None if line.at.line.or(line.before_line).is_none() => Text::new(DIM, "  [no line]"),
        None => Text::default(),
    }
}
