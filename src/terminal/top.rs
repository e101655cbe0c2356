//! Draws the report of `callsite top`, which is a table of functions, symbols, instantiations, files, modules, processes
//! or threads.

use super::page;
use super::page::Page;
use super::paths;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PLAIN, Text};
use callsite_analysis::Report;
use callsite_analysis::reports::top::{By, Row, Top};

pub fn top(page: &mut Page, report: &Report<Top>) {
    let (event, by) = (&report.event, report.body.by);
    let (title, noun) = match by {
        By::Function => ("Functions", "function"),
        By::Symbol => ("Symbols", "symbol"),
        By::Instantiation => ("Instantiations", "instantiation"),
        By::File => ("Files", "file"),
        By::Module => ("Modules", "module"),
        By::Process => return tasks(page, report, "Processes", "process"),
        By::Thread => return tasks(page, report, "Threads", "thread"),
    };
    page.heading(title, report);
    let is_path = matches!(by, By::File | By::Module);
    let mut columns = vec![
        Column::Number("self".into()),
        Column::Number("".into()),
        Column::Number("total".into()),
        Column::Number("".into()),
    ];
    columns.push(if by == By::Instantiation {
        Column::KeepBothEnds(noun.into())
    } else {
        Column::KeepEnd(noun.into())
    });
    if !is_path {
        columns.push(Column::Aside("declared".into()));
    }
    let mut table = Table::new(columns);
    for row in &report.body.functions {
        let name = if is_path { paths::short(&row.name, &page.base_dir) } else { row.name.clone() };
        let name = Text::new(if row.own { BOLD } else { PLAIN }, name).and(DIM, inlining_mark(row));
        let declared = match row.at.file {
            Some(_) => page.position(&row.at),
            None => Text::new(DIM, callsite_profile::names::file_name(&row.module)),
        };
        let [self_cost, total] =
            [row.self_cost, row.total].map(|cost| [page::share(cost, event), page::cost(cost, event)]);
        table.row(Vec::from_iter(self_cost.into_iter().chain(total).chain([name, declared])));
    }
    if !report.body.functions.is_empty() {
        page.table(table);
        page.blank();
    }
    if report.body.functions.iter().any(|row| row.inlined_total > 0) {
        page.note("[i] marks code that always ran inlined, and [i~] code that sometimes did.");
    }
    page.omitted(report.body.omitted, noun, event, "--limit");
    page.warnings(&report.warnings);
}

fn tasks(page: &mut Page, report: &Report<Top>, title: &str, noun: &str) {
    let (event, rows) = (&report.event, &report.body.functions);
    page.heading(title, report);
    let ids: &[&str] = if report.body.by == By::Thread { &["pid", "tid"] } else { &["pid"] };
    let numbers = ["share", "cost"].iter().chain(ids).map(|&heading| Column::Number(heading.into()));
    let mut table = Table::new(Vec::from_iter(numbers.chain([Column::KeepEnd(noun.to_owned().into())])));
    for row in rows {
        let mut cells = vec![page::share(row.total, event), page::cost(row.total, event)];
        cells.extend(row.pid.iter().chain(&row.tid).map(|id| Text::plain(id.to_string())));
        cells.push(Text::new(BOLD, &row.name));
        table.row(cells);
    }
    if !rows.is_empty() {
        page.table(table);
        page.blank();
    }
    page.omitted(report.body.omitted, "row", event, "--limit");
    page.warnings(&report.warnings);
}

fn inlining_mark(row: &Row) -> &'static str {
    match row.inlined_total {
        0 => "",
        inlined if inlined == row.total => " [i]",
        _ => " [i~]",
    }
}
