//! Draws the hottest own lines, both for `callsite lines` and for the summary at the end of a recording.

use super::breakdown::{BLOCKED, GIL, Part, RUNNABLE, RUNNING, SYSTEM};
use super::page;
use super::page::Page;
use super::paths;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PATH, PLAIN, Text};
use crate::highlight::expand_tabs;
use callsite_analysis::Report;
use callsite_analysis::reports::lines::{Line, Lines};
use callsite_profile::text::units;

/// If long source text would get fewer columns than this beside its row, it goes below the row instead.
const MIN_SOURCE_WIDTH: usize = 56;
/// The number of columns between the numbers and the source.
const COLUMNS_BEFORE_SOURCE: usize = 2;
const MODULES_SHOWN: usize = 5;

pub fn lines(page: &mut Page, report: &Report<Lines>) {
    body(page, report, "--limit");
    page.warnings(&report.warnings);
}

/// Draws the summary of a profile that has just been made.
pub fn summary(page: &mut Page, report: &Report<Lines>) {
    page.start_with_blank_line();
    if report.event.samples > 0 {
        body(page, report, "`callsite lines`");
    }
    page.warnings(&report.warnings);
    page.blank();
}

/// Says where the profile was saved, and suggests running callsite with these arguments, if there are any.
pub fn next_step(page: &mut Page, saved: &str, arguments: &[String]) {
    page.paragraph(Text::plain(format!("Saved {saved}.")));
    if let Ok(arguments) = shlex::try_join(arguments.iter().map(String::as_str))
        && !arguments.is_empty()
    {
        page.uncut(Text::plain("Next: ").and(BOLD, format!("callsite {arguments}")));
    }
}

/// Draws the report without its warnings. `for_more` is the flag or the command that shows more rows.
fn body(page: &mut Page, report: &Report<Lines>, for_more: &str) {
    let (event, lines) = (&report.event, &report.body.lines);
    let by_symbol = !lines.is_empty() && lines.iter().all(|line| line.at.file.is_none());
    page.heading(if by_symbol { "Hottest symbols" } else { "Hottest own lines" }, report);
    modules(page, report);
    page.choose_base_dir(lines.iter().filter_map(|line| line.at.file.as_deref()));
    if !lines.is_empty() {
        rows(page, report);
        page.blank();
    }
    if let Some(Line { caller: Some(caller), cost, function, .. }) = lines.first()
        && caller.cost > cost / 2
    {
        let how_much = if caller.cost == *cost { "is" } else { "is mostly" };
        let first = if by_symbol { function.clone() } else { format!("The first line, in {function},") };
        let reached = Text::plain(format!("{first} {how_much} reached from "));
        let place = match caller.at.file {
            Some(_) => reached.then(page.position(&caller.at)).and(PLAIN, " in "),
            None => reached,
        };
        page.paragraph(place.and(PLAIN, &caller.function));
        if caller.text.is_some() {
            page.line(Text::plain("    ").then(source(caller)));
        }
        page.blank();
    }
    page.note_base_dir();
    page.omitted(report.body.omitted, if by_symbol { "symbol" } else { "line" }, event, for_more);
    if report.body.outside_own_code > 0 {
        let outside = page::amount(report.body.outside_own_code, event);
        page.note(format!("{outside} has no own code in its stack. `callsite top` shows all code."));
    }
    page.missing_source(&report.body.missing_source);
    page.assumed_own(report.body.assumed_own.as_deref());
}

/// Says that the profile has no own source, if that is so, and shows where the cost is instead.
fn modules(page: &mut Page, report: &Report<Lines>) {
    let (event, modules) = (&report.event, &report.body.modules);
    if modules.is_empty() {
        return;
    }
    page.paragraph(Text::plain(
        "This profile has no source of your own, so the cost is shown by module and function.",
    ));
    page.blank();
    let mut table = Table::new([
        Column::Number("share".into()),
        Column::Number("cost".into()),
        Column::KeepEnd("module".into()),
    ]);
    for module in modules.iter().take(MODULES_SHOWN) {
        let path = Text::new(PATH, paths::short(&module.path, &page.base_dir));
        table.row([page::share(module.cost, event), Text::plain(units::cost(module.cost, event.unit)), path]);
    }
    page.table(table);
    if modules.len() > MODULES_SHOWN {
        page.note(format!("`callsite top --by module` shows all {} modules.", modules.len()));
    }
    page.blank();
}

fn source(line: &Line) -> Text {
    match (&line.text, &line.at.file, line.at.line) {
        (Some(text), ..) => Text::plain(expand_tabs(text).trim_start()),
        (None, Some(_), None) => Text::new(DIM, "(code that the compiler gave no line)"),
        _ => Text::default(),
    }
}

/// The parts of the cost that get a column: every known state of the wall clock, and each other part if a line has much.
fn parts(report: &Report<Lines>) -> Vec<Part> {
    let breakdowns = || report.body.lines.iter().map(|line| &line.breakdown);
    let mut parts = vec![RUNNING, RUNNABLE, BLOCKED];
    parts.retain(|part| breakdowns().any(|breakdown| part.is_known(breakdown)));
    let is_notable =
        |part: &Part| breakdowns().any(|breakdown| part.is_notable(breakdown, report.event.total));
    parts.extend([GIL, SYSTEM].into_iter().filter(is_notable));
    parts
}

fn rows(page: &mut Page, report: &Report<Lines>) {
    let (event, lines, parts) = (&report.event, &report.body.lines, parts(report));
    let has_errors = lines.iter().any(|line| line.sampling_error > Some(0));
    let mut titles = vec!["share", "cost"];
    titles.extend(has_errors.then_some("±"));
    titles.extend(parts.iter().map(|part| part.title));
    let row = |Line { cost, sampling_error, breakdown, .. }: &Line| {
        let mut cells = vec![page::share(*cost, event), Text::plain(units::cost(*cost, event.unit))];
        cells.extend(sampling_error.filter(|_| has_errors).map(|error| page::cost(error, event)));
        cells.extend(parts.iter().map(|part| page::cost(part.of(breakdown), event)));
        cells
    };
    line_table(page, &titles, &Vec::from_iter(lines.iter().map(|line| (row(line), line))));
}

/// Draws rows that consist of numbers under these titles, and then a line with its source. If no row has a source file,
/// modules are shown instead of lines.
pub(super) fn line_table(page: &mut Page, titles: &[&'static str], rows: &[(Vec<Text>, &Line)]) {
    let by_symbol = rows.iter().all(|(_, line)| line.at.file.is_none());
    let source_column = titles.len() + COLUMNS_BEFORE_SOURCE;
    let table = |with_source: bool| {
        let mut columns = Vec::from_iter(titles.iter().map(|title| Column::Number((*title).into())));
        if by_symbol {
            columns.extend([Column::KeepEnd("function".into()), Column::Aside("module".into())]);
        } else {
            columns.extend([Column::KeepEnd("line".into()), Column::KeepEnd("function".into())]);
        }
        if with_source {
            columns.push(Column::KeepStart("source".into()));
        }
        let mut table = Table::new(columns);
        for (numbers, line) in rows {
            let mut cells = numbers.clone();
            let function = Text::new(BOLD, &line.function);
            if by_symbol {
                cells.extend([function, Text::new(DIM, callsite_profile::names::file_name(&line.module))]);
            } else {
                cells.extend([page.position(&line.at), function]);
            }
            if with_source {
                cells.push(source(line));
            }
            table.row(cells);
        }
        table
    };
    let without_source = table(false);
    let source_width = rows.iter().map(|(_, line)| source(line).width()).max().unwrap_or(0);
    if source_width == 0 {
        page.table(without_source);
    } else if without_source.start_of(source_column).saturating_add(source_width.min(MIN_SOURCE_WIDTH))
        <= page.width
    {
        // No column is narrowed. The page truncates each row, which shortens only the source at its end.
        for line in table(true).lines(usize::MAX) {
            page.line(line);
        }
    } else {
        let indent = without_source.start_of(1) + 2;
        page.table_with_details(without_source, rows, |page, (_, line)| {
            let source = source(line);
            if source.width() > 0 {
                page.line(Text::spaces(indent).then(source));
            }
        });
    }
}
