//! A comparison as a comment for a pull request, in GitHub's Markdown.

use super::{HERE, MOVED_ALIKE, NO_CHANGE, Wording};
use callsite_analysis::comparisons::diff::Delta;
use callsite_analysis::comparisons::diff::functions::{Change, Differences};
use callsite_analysis::comparisons::diff::lines::{Edit, LineByLine};
use callsite_analysis::{Position, Report};
use callsite_profile::text::sanitize::sanitize;
use callsite_profile::text::units;
use std::io::{Result, Write};

/// For each function. They are few, since a comment holds only 65,536 characters.
const CHANGES_SHOWN: usize = 3;
const PUNCTUATION: [char; 4] = [',', '.', ':', ';'];

/// In a code span nothing is markup, a link or a mention. A table's bar still is.
fn code(text: &str) -> String {
    let text = sanitize(text.trim());
    let longest = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let (fence, pad) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    if text.is_empty() { text } else { format!("{fence}{pad}{}{pad}{fence}", text.replace('|', "\\|")) }
}

/// A sentence that may have names in it.
fn prose(text: &str) -> String {
    let is_plain = |word: &str| {
        !word.contains("www.")
            && word
                .trim_end_matches(':')
                .chars()
                .all(|letter| letter.is_alphanumeric() || ",.%()+-→'\"".contains(letter))
    };
    let words = Vec::from_iter(text.split_whitespace());
    let stretches = words.chunk_by(|a, b| is_plain(a) == is_plain(b));
    Vec::from_iter(stretches.map(|words| if is_plain(words[0]) { words.join(" ") } else { names(words) }))
        .join(" ")
}

/// A code span for each name of a list, with the sentence's punctuation outside.
fn names(words: &[&str]) -> String {
    let (mut spans, mut start, mut open_brackets) = (Vec::new(), 0, 0);
    for (at, word) in words.iter().enumerate() {
        open_brackets += word.matches(['<', '(', '[']).count();
        open_brackets = open_brackets.saturating_sub(word.matches(['>', ')', ']']).count());
        if open_brackets == 0 && word.ends_with(PUNCTUATION) || at + 1 == words.len() {
            let text = words[start..=at].join(" ");
            let (name, punctuation) = text.split_at(text.trim_end_matches(PUNCTUATION).len());
            spans.push(code(name) + punctuation);
            start = at + 1;
        }
    }
    spans.join(" ")
}

fn difference(shift: Delta, wording: &Wording) -> String {
    if shift.significant {
        format!("**{}** ({})", wording.difference(shift), Wording::ratio(shift))
    } else {
        "≈".to_owned()
    }
}

fn cells(shift: Delta, wording: &Wording) -> String {
    format!(
        "{} | {} | {}",
        prose(&wording.cost(shift.before)),
        prose(&wording.cost(shift.after)),
        difference(shift, wording)
    )
}

fn place(at: &Position) -> String {
    let file = at.file.as_deref().map(callsite_profile::names::file_name);
    file.zip(at.line).map(|(file, line)| code(&format!("{file}:{line}"))).unwrap_or_default()
}

fn changes(changes: &[Change]) -> String {
    let more = (changes.len() > CHANGES_SHOWN).then(|| format!("and {} more", changes.len() - CHANGES_SHOWN));
    Vec::from_iter(changes.iter().take(CHANGES_SHOWN).map(|change| prose(&change.text)).chain(more))
        .join("<br>")
}

fn warnings(warnings: &[String], out: &mut dyn Write) -> Result<()> {
    warnings.iter().try_for_each(|warning| writeln!(out, "\n> {}", prose(warning)))
}

pub fn functions(report: &Report<Differences>, out: &mut dyn Write) -> Result<()> {
    let (body, wording) = (&report.body, Wording { event: &report.event, overall: report.body.overall });
    writeln!(out, "### Profile comparison\n\n{}\n", prose(&wording.headline()))?;
    if body.functions.is_empty() && body.omitted.rows == 0 {
        writeln!(out, "{NO_CHANGE}")?;
    } else {
        writeln!(
            out,
            "| function | declared | before | after | change | here | compiler |\n|:--|:--|--:|--:|--:|--:|:--|"
        )?;
        for row in &body.functions {
            let here = if row.here.significant { wording.difference(row.here) } else { "≈".to_owned() };
            writeln!(
                out,
                "| {} | {} | {} | {here} | {} |",
                code(&row.name),
                place(&row.at),
                cells(row.total, &wording),
                changes(&row.changes)
            )?;
        }
        writeln!(out, "\n{HERE} ≈ is within the noise.")?;
    }
    if body.omitted.rows > 0 {
        writeln!(out, "{} changed.", units::count(body.omitted.rows as u64, "more function"))?;
    }
    if body.moved_alike {
        writeln!(out, "\n{MOVED_ALIKE}")?;
    }
    warnings(&report.warnings, out)
}

/// Only the lines that have a cost or were edited.
pub fn lines(report: &Report<LineByLine>, out: &mut dyn Write) -> Result<()> {
    let LineByLine { overall, function, lines, .. } = &report.body;
    let wording = Wording { event: &report.event, overall: *overall };
    writeln!(out, "### {}\n\n{}.\n", code(&function.name), prose(&wording.shift(function.total)))?;
    function.changes.iter().try_for_each(|change| writeln!(out, "- {}", prose(&change.text)))?;
    writeln!(out, "\n| line | before | after | change | source |\n|:--|--:|--:|--:|:--|")?;
    for line in lines.iter().filter(|line| line.total != Delta::default() || line.edit.is_some()) {
        let edit = line.edit.map_or("", |edit| match edit {
            Edit::Added => " (new)",
            Edit::Removed => " (gone)",
            Edit::Changed => " (edited)",
        });
        let at = Position { line: line.at.line.or(line.before_line), ..line.at.clone() };
        writeln!(
            out,
            "| {}{edit} | {} | {} |",
            place(&at),
            cells(line.total, &wording),
            code(line.text.as_deref().unwrap_or_default())
        )?;
    }
    warnings(&report.warnings, out)
}

#[test]
fn a_name_is_never_markup() {
    assert_eq!(code("operator|"), r"`operator\|`");
    assert_eq!(code("a`b``\n"), "``` a`b`` ```");
    assert_eq!(
        prose("now inlines <T as Ord>::cmp at a.rs:3, @team #1"),
        "now inlines `<T` as `Ord>::cmp` at `a.rs:3`, `@team #1`"
    );
}

#[test]
fn only_the_commas_of_a_name_are_in_its_code_span() {
    assert_eq!(
        prose("inlines a::b, c::d, and Map<K, V>::get."),
        "inlines `a::b`, `c::d`, and `Map<K, V>::get`."
    );
}
