//! The table of timed variants.

use super::page::Page;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, ERROR, PLAIN, Text, WARNING};
use anstyle::AnsiColor;
use callsite_analysis::comparisons::timings::Verdict;
use callsite_optimize::tune::report::{Row, Tuning};
use callsite_profile::Unit;
use callsite_profile::text::units;

/// With three digits or more.
fn seconds(seconds: f64) -> String {
    match seconds {
        ..0.00995 => format!("{:.2} ms", seconds * 1e3),
        ..0.0995 => format!("{:.1} ms", seconds * 1e3),
        _ => units::duration((seconds * 1e9) as u64),
    }
}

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
        row.ratio.filter(|_| row.index > 0).map(change),
        row.bytes.map(|bytes| units::cost(bytes, Unit::Bytes)),
        row.build_seconds.map(|time| units::duration((time * 1e9) as u64)),
    ];
    let output = match row.same_output.filter(|_| row.index > 0) {
        Some(false) => Text::new(WARNING, "differs"),
        same => Text::plain(same.map_or("", |_| "same")),
    };
    [
        vec![Text::new(BOLD, &row.name), verdict],
        figures.map(|text| Text::plain(text.unwrap_or_default())).into(),
        vec![output],
    ]
    .concat()
}

/// `training` are the commands for a winner with PGO.
pub fn tune(page: &mut Page, tuning: &Tuning, training: &[String]) {
    let numbers = ["time", "interval", "change", "size", "build"].map(|title| Column::Number(title.into()));
    let mut table = Table::new(
        [
            vec![Column::KeepBothEnds("variant".into()), Column::Number("verdict".into())],
            numbers.into(),
            vec![Column::Number("output".into())],
        ]
        .concat(),
    );
    tuning.variants.iter().for_each(|row| table.row(cells(row)));
    page.table(table);
    page.blank();
    for (row, reason) in tuning.variants.iter().filter_map(|row| Some((row, row.reason.as_ref()?))) {
        page.uncut(Text::new(BOLD, &row.name).and(PLAIN, format!(": {reason}")));
    }
    page.blank();
    if tuning.rounds > 0 {
        let rounds = units::count(tuning.rounds as u64, "round");
        page.note(match tuning.settled {
            true => format!("The intervals settled after {rounds}."),
            false => format!("The budget ran out after {rounds}. A larger --budget narrows the intervals."),
        });
    }
    outcome(page, tuning, training);
    page.warnings(&tuning.warnings);
    if let Some((explanation, best)) = tuning.explanation.as_ref().zip(tuning.best()) {
        page.blank();
        page.paragraph(Text::new(BOLD, format!("From {} to {}", tuning.variants[0].name, best.name)));
        super::diff::functions(page, explanation);
    }
}

fn outcome(page: &mut Page, tuning: &Tuning, training: &[String]) {
    match tuning.variants.iter().find(|row| Some(&row.name) == tuning.winner.as_ref()) {
        Some(winner) => {
            let rivals = (!tuning.as_fast.is_empty())
                .then(|| format!(" It cannot be told from {}.", tuning.as_fast.join(" or ")));
            let paste = if winner.settings.is_empty() { "" } else { " For Cargo.toml:" };
            page.paragraph(
                Text::new(BOLD, format!("{} is the fastest.", winner.name))
                    .and(PLAIN, rivals.unwrap_or_default() + paste),
            );
            to_paste(page, &winner.settings);
            if winner.pgo {
                page.paragraph(Text::plain("It was trained on the very work that was timed, so other work may gain less. To build it:"));
                to_paste(page, training);
            }
        }
        None if tuning.variants.len() == 1 && tuning.rounds > 0 => {
            page.note("Every variant equals the baseline, so there is nothing to compare.")
        }
        None if tuning.rounds > 0 => page.paragraph(Text::new(
            BOLD,
            "No variant is clearly faster than the baseline, with the same output.",
        )),
        None => {}
    }
}

/// Lines to copy, which are never cut.
fn to_paste(page: &mut Page, lines: &[String]) {
    page.blank();
    lines.iter().for_each(|line| page.uncut(Text::plain(format!("    {line}"))));
    page.blank();
}
