//! Draws the report of `callsite verify`, which says whether the profiled code is also the shipped code.

use super::page;
use super::page::Page;
use super::paths;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PATH, PLAIN, Text};
use callsite_analysis::comparisons::verify::{MIN_TRUSTED_SHARE, Row, Verdict, Verification};
use callsite_analysis::{EventTotal, Report};
use callsite_profile::text::units;

pub fn verify(page: &mut Page, report: &Report<Verification>) {
    let Verification { same, equivalent, compared, functions, .. } = &report.body;
    let event = &EventTotal { total: *compared, ..report.event.clone() };
    let [module, shipped] =
        [&report.body.module, &report.body.shipped].map(|path| paths::short(path, &page.base_dir));
    let conclusion = if report.body.trusted { "can" } else { "cannot" };
    page.paragraph(
        Text::new(BOLD, format!("The profile {conclusion} be trusted for "))
            .and(PATH, shipped.clone())
            .and(PLAIN, "."),
    );
    page.paragraph(
        Text::new(BOLD, format!("{} of the cost ran in the same code", units::percent(*same, *compared)))
            .and(PLAIN, " as ")
            .and(PATH, shipped)
            .and(
                PLAIN,
                format!(
                    " has: {} of the {} in ",
                    units::cost(*same, event.unit),
                    units::cost(*compared, event.unit)
                ),
            )
            .and(PATH, module)
            .and(PLAIN, "."),
    );
    if same < compared {
        let needed = if report.body.trusted {
            String::new()
        } else {
            format!(" Trust needs {}%.", MIN_TRUSTED_SHARE * 100.0)
        };
        page.paragraph(
            Text::new(
                BOLD,
                format!("{} ran in the same or equivalent code", units::percent(*equivalent, *compared)),
            )
            .and(
                PLAIN,
                format!(", which may differ in registers, stack slots and the order within a block.{needed}"),
            ),
        );
    }
    page.blank();
    let mut table = Table::new([
        Column::Number("share".into()),
        Column::Number("self".into()),
        Column::KeepStart("shipped".into()),
        Column::KeepEnd("symbol".into()),
        Column::Aside("declared".into()),
    ]);
    for row in functions {
        table.row([
            page::share(row.self_cost, event),
            page::cost(row.self_cost, event),
            verdict(row),
            Text::new(BOLD, &row.name),
            page.position(&row.at),
        ]);
    }
    if !functions.is_empty() {
        page.table(table);
        page.blank();
    }
    page.omitted(report.body.omitted, "symbol", event, "--limit");
    if !report.body.has_names && functions.iter().any(|row| row.verdict == Verdict::Missing) {
        page.note(
            "The shipped binary has no symbol table, so a symbol counts as missing if no code there resembles it.",
        );
    }
    if report.body.same_build_id && same < compared {
        page.note("The build IDs are equal, so one of the two was rewritten after linking.");
    }
    if report.body.in_other_modules > 0 {
        page.note(format!(
            "Another {} ran in other modules.",
            units::cost(report.body.in_other_modules, event.unit)
        ));
    }
    page.warnings(&report.warnings);
}

fn verdict(row: &Row) -> Text {
    let different = |detail: String| Text::plain("different").and(DIM, detail);
    match (&row.replaced_callee, row.likeness) {
        _ if row.verdict == Verdict::Missing => Text::plain("missing"),
        _ if row.equivalent == row.self_cost => different(", but equivalent".to_owned()),
        _ if row.equivalent > 0 => {
            different(format!(", {} equivalent", units::percent(row.equivalent, row.self_cost)))
        }
        (Some(callee), _) => different(format!(", replaces a call of {callee}")),
        // Code that differs must not be rounded up to 100%.
        (None, Some(likeness)) => different(format!(", {:.0}% alike", (likeness * 100.0).min(99.0))),
        (None, None) => Text::plain("different"),
    }
}
