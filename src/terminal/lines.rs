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
/// The number of columns before the source, apart from those that break the cost down.
const COLUMNS_BEFORE_SOURCE: usize = 4;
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

/// Says where the profile was saved, and suggests a command to run next. `flags` make that command read this profile.
pub fn next_step(page: &mut Page, report: &Report<Lines>, saved: &str, flags: &[String]) {
    page.paragraph(Text::plain(format!("Saved {saved}.")));
    let command = match &report.body.hottest_function {
        Some(function) => vec!["callsite", "annotate", function],
        None => vec!["callsite", "tree"],
    };
    if let Ok(command) = shlex::try_join(command.into_iter().chain(flags.iter().map(String::as_str)))
        && report.event.samples > 0
    {
        page.uncut(Text::plain("Next: ").and(BOLD, command));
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
        rows(page, report, by_symbol);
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

/// Draws the table. `by_symbol` means that no row has a source file, so modules are shown instead of lines.
fn rows(page: &mut Page, report: &Report<Lines>, by_symbol: bool) {
    let (event, lines) = (&report.event, &report.body.lines);
    let parts = parts(report);
    let source_column = COLUMNS_BEFORE_SOURCE + parts.len();
    let table = |with_source: bool| {
        let mut columns = vec![Column::Number("share".into()), Column::Number("cost".into())];
        columns.extend(parts.iter().map(|part| Column::Number(part.title.into())));
        if by_symbol {
            columns.extend([Column::KeepEnd("function".into()), Column::Aside("module".into())]);
        } else {
            columns.extend([Column::KeepEnd("line".into()), Column::KeepEnd("function".into())]);
        }
        if with_source {
            columns.push(Column::KeepStart("source".into()));
        }
        let mut table = Table::new(columns);
        for line in lines {
            let mut cells =
                vec![page::share(line.cost, event), Text::plain(units::cost(line.cost, event.unit))];
            cells.extend(parts.iter().map(|part| page::cost(part.of(&line.breakdown), event)));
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
    let source_width = lines.iter().map(|line| source(line).width()).max().unwrap_or(0);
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
        page.table_with_details(without_source, lines, |page, line| {
            let source = source(line);
            if source.width() > 0 {
                page.line(Text::spaces(indent).then(source));
            }
        });
    }
}
