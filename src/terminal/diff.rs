//! Two profiles, by function and by line.

use super::folds;
use super::page::Page;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PLAIN, Text};
use crate::highlight::untabbed;
use anstyle::{AnsiColor, Style};
use callsite_analysis::comparisons::diff::Delta;
use callsite_analysis::comparisons::diff::functions::{Change, Differences};
use callsite_analysis::comparisons::diff::lines::{ChangedLine, Edit, LineByLine};
use callsite_analysis::{Position, Report};
use callsite_formats::diff_text::{HERE, MOVED_ALIKE, NO_CHANGE, Wording};
use callsite_profile::text::units;

const CHANGES_SHOWN: usize = 3;
const CONTEXT: usize = 2;

fn style(shift: Delta) -> Style {
    if shift.after > shift.before { AnsiColor::Red } else { AnsiColor::Blue }.on_default().bold()
}

/// A change within the noise gets no figure.
fn difference(shift: Delta, wording: &Wording) -> Text {
    match shift.significant {
        true => Text::new(style(shift), wording.difference(shift)),
        false => Text::new(DIM, if shift == Delta::default() { "" } else { "~" }),
    }
}

fn cells(shift: Delta, wording: &Wording) -> Vec<Text> {
    let cost = |cost| Text::plain(if shift == Delta::default() { String::new() } else { wording.cost(cost) });
    let ratio =
        Text::new(style(shift), if shift.significant { Wording::ratio(shift) } else { String::new() });
    vec![cost(shift.before), cost(shift.after), difference(shift, wording), ratio]
}

/// With the columns of `cells`, and then these.
fn table_of_shifts(more: impl IntoIterator<Item = Column>) -> Table {
    Table::new(Vec::from_iter(
        ["before", "after", "change", ""].map(|title| Column::Number(title.into())).into_iter().chain(more),
    ))
}

fn changes(page: &mut Page, indent: usize, changes: &[Change], most: usize) {
    let more = (changes.len() > most).then(|| {
        format!("and {}, which --annotate lists", units::count((changes.len() - most) as u64, "more change"))
    });
    for text in changes.iter().take(most).map(|change| change.text.clone()).chain(more) {
        let text = Text::new(AnsiColor::Magenta.on_default(), format!("↳ {text}"));
        let indent = indent.min(page.width.saturating_sub(text.width()));
        page.line(Text::spaces(indent).then(text.ends(page.width)));
    }
}

pub fn functions(page: &mut Page, report: &Report<Differences>) {
    let (body, wording) = (&report.body, Wording { event: &report.event, overall: report.body.overall });
    page.paragraph(Text::new(BOLD, wording.headline()));
    page.blank();
    let mut table = table_of_shifts([
        Column::Number("here".into()),
        Column::KeepEnd("function".into()),
        Column::Aside("declared".into()),
    ]);
    for row in &body.functions {
        let place = page.position(&row.at);
        let name = Text::new(if row.own { BOLD } else { PLAIN }, &row.name);
        table.row([cells(row.total, &wording), vec![difference(row.here, &wording), name, place]].concat());
    }
    if !body.functions.is_empty() {
        let indent = table.start_of(5);
        page.table_with(table, &body.functions, |page, row| {
            changes(page, indent, &row.changes, CHANGES_SHOWN)
        });
        page.blank();
        page.note(format!("{HERE} ~ is within the noise."));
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

pub fn lines(page: &mut Page, report: &Report<LineByLine>, fold: bool) {
    let LineByLine { overall, function, lines, missing_source } = &report.body;
    let wording = Wording { event: &report.event, overall: *overall };
    page.paragraph(
        Text::new(BOLD, &function.name).and(PLAIN, format!(": {}.", wording.shift(function.total))),
    );
    changes(page, 0, &function.changes, usize::MAX);
    page.blank();
    let whole = function.total.before.max(function.total.after);
    let larger = |line: &ChangedLine| line.total.before.max(line.total.after);
    let matters = |line: &ChangedLine| !fold || line.edit.is_some() || folds::is_hot(larger(line), whole);
    let shown = folds::shown(lines.len(), |index| (index == 0 || matters(&lines[index])).then_some(CONTEXT));
    let rows = Vec::from_iter(lines.iter().zip(shown));
    for file in rows.chunk_by(|(a, _), (b, _)| {
        a.at.file == b.at.file || b.edit == Some(Edit::Removed) || a.edit == Some(Edit::Removed)
    }) {
        if file[0].0.at.file.is_some() {
            page.line(page.position(&Position { line: None, ..file[0].0.at.clone() }));
        }
        let mut table = table_of_shifts([
            Column::Number("was".into()),
            Column::Number("line".into()),
            Column::KeepStart("".into()),
        ]);
        for stretch in file.chunk_by(|a, b| !a.1 && !b.1) {
            let number =
                |line: Option<u32>| Text::new(DIM, line.map(|line| line.to_string()).unwrap_or_default());
            match stretch {
                [(line, true)] => {
                    let was = number(line.before_line.filter(|_| line.before_line != line.at.line));
                    table.row(
                        [cells(line.total, &wording), vec![was, number(line.at.line), source(line)]].concat(),
                    );
                }
                _ => {
                    let hottest = stretch.iter().map(|(line, _)| larger(line)).max().unwrap_or(0);
                    let note =
                        Text::new(DIM, format!("  {}", folds::note(stretch.len(), "line", hottest, whole)));
                    table.row([vec![Text::default(); 6], vec![note]].concat());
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

fn source(line: &ChangedLine) -> Text {
    let mark = line.edit.map_or("  ", |edit| match edit {
        Edit::Added => "+ ",
        Edit::Removed => "- ",
        Edit::Changed => "! ",
    });
    match &line.text {
        Some(text) => Text::new(BOLD, mark)
            .and(if line.edit == Some(Edit::Removed) { DIM } else { PLAIN }, untabbed(text)),
        None if line.at.line.or(line.before_line).is_none() => Text::new(DIM, "  [no line]"),
        None => Text::default(),
    }
}
