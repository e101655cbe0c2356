//! Draws the report of `callsite pgo audit`, which says how much of the real cost a PGO training covers.

use super::page;
use super::page::Page;
use super::table::{Column, Table};
use super::text::{BOLD, PLAIN, Text};
use callsite_analysis::comparisons::audit::{Audit, Heat};
use callsite_analysis::{EventTotal, Report};
use callsite_profile::text::units;

pub fn audit(page: &mut Page, report: &Report<Audit>) {
    let Audit { covered, instrumented, outside, untrained, omitted, .. } = &report.body;
    let event = &EventTotal { total: *instrumented, ..report.event.clone() };
    let detail = format!(
        " of the cost: {} of the {} of {} under instrumented code.",
        units::cost(*covered, event.unit),
        units::cost(*instrumented, event.unit),
        event.name
    );
    page.paragraph(
        Text::new(BOLD, format!("The training covers {}", units::percent(*covered, *instrumented)))
            .and(PLAIN, detail),
    );
    page.blank();
    let mut table = Table::new([
        Column::Number("share".into()),
        Column::Number("cost".into()),
        Column::Number("training".into()),
        Column::KeepEnd("function".into()),
        Column::Aside("declared".into()),
    ]);
    for row in untrained {
        let verdict = Text::plain(if row.verdict == Heat::Missed { "missed" } else { "cold" });
        table.row([
            page::share(row.cost, event),
            page::cost(row.cost, event),
            verdict,
            Text::new(BOLD, &row.name),
            page.position(&row.at),
        ]);
    }
    if !untrained.is_empty() {
        page.table(table);
        page.blank();
    }
    if untrained.iter().any(|row| row.verdict == Heat::Cold) {
        page.note(
            "A cold function counts as covered, but it ran too rarely for the compiler to treat it as hot.",
        );
    }
    page.omitted(*omitted, "function", event, "--limit");
    if *outside > 0 {
        page.note(format!(
            "Another {} has no instrumented code in its stack.",
            units::cost(*outside, event.unit)
        ));
    }
    page.warnings(&report.warnings);
}
