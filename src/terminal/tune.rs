//! Prints the report of `tune`: the table of variants, the winner, and how to build it.

use super::page::Page;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, ERROR, PLAIN, Text, WARNING};
use anstyle::AnsiColor;
use callsite_analysis::comparisons::timings::Verdict;
use callsite_optimize::tune::BASELINE;
use callsite_optimize::tune::report::{Row, TuneReport};
use callsite_profile::Unit;
use callsite_profile::text::units;

/// Formats a time with three significant digits, where the usual format of a duration would give fewer.
fn seconds(seconds: f64) -> String {
    match seconds {
        ..0.00995 => format!("{:.2} ms", seconds * 1e3),
        ..0.0995 => format!("{:.1} ms", seconds * 1e3),
        _ => units::duration((seconds * 1e9) as u64),
    }
}

/// Formats a ratio of times as a change in percent, or as a factor if it is 2 or more.
fn change(ratio: f64) -> String {
    if ratio >= 2.0 { format!("{ratio:.1}×") } else { format!("{:+.1}%", (ratio - 1.0) * 100.0) }
}

fn cells(row: &Row) -> Vec<Text> {
    let verdict = match row.verdict {
        Verdict::Baseline => Text::plain("baseline"),
        Verdict::Faster => Text::new(AnsiColor::Blue.on_default().bold(), "faster"),
        Verdict::Slower => Text::new(AnsiColor::Red.on_default(), "slower"),
        Verdict::Unclear => Text::new(DIM, "unclear"),
        Verdict::Failed => Text::new(ERROR, "failed"),
    };
    let figures = [
        row.seconds.map(seconds),
        row.low.zip(row.high).map(|(low, high)| format!("{} – {}", seconds(low), seconds(high))),
        row.ratio.filter(|_| row.index != BASELINE).map(change),
        row.bytes.map(|bytes| units::cost(bytes, Unit::Bytes)),
        row.build_seconds.map(|time| units::duration((time * 1e9) as u64)),
    ];
    let output = match row.same_output.filter(|_| row.index != BASELINE) {
        Some(false) => Text::new(WARNING, "differs"),
        Some(true) => Text::plain("same"),
        None => Text::plain(""),
    };
    let mut cells = vec![Text::new(BOLD, &row.name), verdict];
    cells.extend(figures.map(|text| Text::plain(text.unwrap_or_default())));
    cells.push(output);
    cells
}

pub fn tune(page: &mut Page, report: &TuneReport) {
    let titles = [
        "verdict",
        if report.cpu_time { "CPU time" } else { "time" },
        "interval",
        "change",
        "size",
        "build",
        "output",
    ];
    let mut columns = vec![Column::KeepBothEnds("variant".into())];
    columns.extend(titles.map(|title| Column::Number(title.into())));
    let mut table = Table::new(columns);
    for row in &report.variants {
        table.row(cells(row));
    }
    page.table(table);
    page.blank();
    for row in &report.variants {
        if let Some(reason) = &row.reason {
            page.uncut(Text::new(BOLD, &row.name).and(PLAIN, format!(": {reason}")));
        }
    }
    page.blank();
    if report.rounds > 0 {
        let rounds = units::count(report.rounds as u64, "round");
        page.note(match report.settled {
            true => format!("The intervals settled after {rounds}."),
            false => format!("The budget ran out after {rounds}. A larger --budget narrows the intervals."),
        });
    }
    conclusion(page, report);
    page.warnings(&report.warnings);
    if let Some((explanation, best)) = report.explanation.as_ref().zip(report.best()) {
        page.blank();
        page.paragraph(Text::new(BOLD, format!("From {} to {}", report.variants[BASELINE].name, best.name)));
        super::diff::functions(page, explanation);
    }
}

/// Names the winner and says how to build it, or says that there is none.
fn conclusion(page: &mut Page, report: &TuneReport) {
    match report.winner_row() {
        Some(winner) => {
            let mut details = String::new();
            if !report.as_fast.is_empty() {
                details += &format!(" It is not clearly faster than {}.", report.as_fast.join(" or "));
            }
            if !winner.settings.is_empty() {
                details += " For Cargo.toml:";
            }
            page.paragraph(Text::new(BOLD, format!("{} is the fastest.", winner.name)).and(PLAIN, details));
            lines_to_copy(page, &winner.settings);
            if winner.pgo {
                page.paragraph(Text::plain(
                    "It was trained on the same work that was timed, so other work may gain less. To build it:",
                ));
                lines_to_copy(page, &report.pgo_commands);
            }
        }
        None if report.variants.len() == 1 && report.rounds > 0 => {
            page.note("Every variant equals the baseline, so there is nothing to compare.")
        }
        None if report.rounds > 0 => page.paragraph(Text::new(
            BOLD,
            "No variant with the same output is clearly faster than the baseline.",
        )),
        None => {}
    }
}

/// Prints indented lines for the user to copy. They are never wrapped or shortened.
fn lines_to_copy(page: &mut Page, lines: &[String]) {
    page.blank();
    for line in lines {
        page.uncut(Text::plain(format!("    {line}")));
    }
    page.blank();
}
