//! Writing a comparison as a comment for a pull request, in GitHub's Markdown.

use super::{CostFormatter, MOVED_ALIKE, NO_CHANGE, OWN_LINES_TITLE, TOTAL_TITLES, renamed_from};
use callsite_analysis::comparisons::diff::Delta;
use callsite_analysis::comparisons::diff::functions::{Change, Differences, Row};
use callsite_analysis::comparisons::diff::lines::{Edit, LineByLine};
use callsite_analysis::{Position, Report};
use callsite_profile::text::sanitize::sanitize;
use callsite_profile::text::units;
use std::io::{Result, Write};

/// The most compiler changes that are listed for one function. A comment holds only 65,536 characters.
const MAX_CHANGES: usize = 3;
const PUNCTUATION: [char; 4] = [',', '.', ':', ';'];

/// Puts text in a code span, where nothing is markup, a link or a mention. A bar would still end a table's cell, so it
/// is escaped.
fn code_span(text: &str) -> String {
    let text = sanitize(text.trim());
    let longest_backtick_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, pad) =
        ("`".repeat(longest_backtick_run + 1), if longest_backtick_run > 0 { " " } else { "" });
    if text.is_empty() { text } else { format!("{fence}{pad}{}{pad}{fence}", text.replace('|', "\\|")) }
}

/// Formats a sentence that may have names in it. A command that the sentence quotes in backticks becomes one code span.
fn prose(text: &str) -> String {
    let [before, command, after] = Vec::from_iter(text.splitn(3, '`'))[..] else {
        return words_with_names(text);
    };
    let space = |is_needed: bool| if is_needed { " " } else { "" };
    // Two code spans that touched would merge their fences.
    let (before, after, ends_clause) =
        (words_with_names(before), prose(after), after.starts_with(PUNCTUATION));
    let space_before = space(!before.is_empty());
    let space_after = space(!after.is_empty() && (!ends_clause || after.starts_with('`')));
    format!("{before}{space_before}{}{space_after}{after}", code_span(command))
}

/// Puts any word that could be taken for markup in a code span.
fn words_with_names(text: &str) -> String {
    let is_plain = |word: &str| {
        !word.contains("www.")
            && word.trim_end_matches(':').chars().all(|c| c.is_alphanumeric() || ",.%()+-→'\"".contains(c))
    };
    let words = Vec::from_iter(text.split_whitespace());
    let runs = words.chunk_by(|a, b| is_plain(a) == is_plain(b));
    Vec::from_iter(runs.map(|words| if is_plain(words[0]) { words.join(" ") } else { name_list(words) }))
        .join(" ")
}

/// Puts each name of a list in a code span, and leaves the sentence's punctuation outside.
fn name_list(words: &[&str]) -> String {
    let (mut spans, mut start, mut open_brackets) = (Vec::new(), 0, 0);
    for (index, word) in words.iter().enumerate() {
        open_brackets += word.matches(['<', '(', '[']).count();
        open_brackets = open_brackets.saturating_sub(word.matches(['>', ')', ']']).count());
        if open_brackets == 0 && word.ends_with(PUNCTUATION) || index + 1 == words.len() {
            let text = words[start..=index].join(" ");
            let (name, punctuation) = text.split_at(text.trim_end_matches(PUNCTUATION).len());
            spans.push(code_span(name) + punctuation);
            start = index + 1;
        }
    }
    spans.join(" ")
}

fn difference(delta: Delta, wording: &CostFormatter) -> String {
    if delta.significant {
        format!("**{}** ({})", wording.difference(delta), CostFormatter::ratio(delta))
    } else {
        "≈".to_owned()
    }
}

/// Formats the table cells `before`, `after` and `change`.
fn cells(delta: Delta, wording: &CostFormatter) -> String {
    format!(
        "{} | {} | {}",
        prose(&wording.cost(delta.before)),
        prose(&wording.cost(delta.after)),
        difference(delta, wording)
    )
}

fn name(row: &Row) -> String {
    let earlier = row.before_name.as_deref().map(|name| format!(", {}", renamed_from(&code_span(name))));
    code_span(&row.name) + &earlier.unwrap_or_default()
}

fn position(at: &Position) -> String {
    let file = at.file.as_deref().map(callsite_profile::names::file_name);
    file.zip(at.line).map(|(file, line)| code_span(&format!("{file}:{line}"))).unwrap_or_default()
}

fn change_list(changes: &[Change]) -> String {
    let mut items = Vec::from_iter(changes.iter().take(MAX_CHANGES).map(|change| prose(&change.text)));
    if changes.len() > MAX_CHANGES {
        items.push(format!("and {} more", changes.len() - MAX_CHANGES));
    }
    items.join("<br>")
}

fn write_warnings(warnings: &[String], out: &mut dyn Write) -> Result<()> {
    for warning in warnings {
        writeln!(out, "\n> {}", prose(warning))?;
    }
    Ok(())
}

fn write_verdict(wording: &CostFormatter, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "### {}\n\n{}\n", wording.verdict(), prose(&wording.details()))
}

/// Writes the table of the functions that changed.
pub fn functions(report: &Report<Differences>, out: &mut dyn Write) -> Result<()> {
    let (body, wording) =
        (&report.body, CostFormatter { event: &report.event, overall: report.body.overall });
    write_verdict(&wording, out)?;
    if !wording.has_table() {
        return write_warnings(&report.warnings, out);
    }
    if body.functions.is_empty() && body.omitted.rows == 0 {
        writeln!(out, "{NO_CHANGE}")?;
    } else {
        writeln!(
            out,
            "| function | declared | {OWN_LINES_TITLE} | {} | compiler |",
            TOTAL_TITLES.join(" | ")
        )?;
        writeln!(out, "|:--|:--|--:|--:|--:|--:|:--|")?;
        for row in &body.functions {
            let here = if row.here.significant { wording.difference(row.here) } else { "≈".to_owned() };
            writeln!(
                out,
                "| {} | {} | {here} | {} | {} |",
                name(row),
                position(&row.at),
                cells(row.total, &wording),
                change_list(&row.changes)
            )?;
        }
        writeln!(out, "\n≈ is within the noise.")?;
    }
    if body.omitted.rows > 0 {
        writeln!(out, "{} changed.", units::count(body.omitted.rows as u64, "more function"))?;
    }
    if body.moved_alike {
        writeln!(out, "\n{MOVED_ALIKE}")?;
    }
    write_warnings(&report.warnings, out)
}

/// Writes the comparison of one function, with only the lines that have a cost or were edited.
pub fn lines(report: &Report<LineByLine>, out: &mut dyn Write) -> Result<()> {
    let LineByLine { overall, function, lines, .. } = &report.body;
    let wording = CostFormatter { event: &report.event, overall: *overall };
    write_verdict(&wording, out)?;
    if !wording.has_table() {
        return write_warnings(&report.warnings, out);
    }
    writeln!(out, "#### {}\n\n{}.\n", name(function), prose(&wording.describe(function.total)))?;
    for change in &function.changes {
        writeln!(out, "- {}", prose(&change.text))?;
    }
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
            position(&at),
            cells(line.total, &wording),
            code_span(line.text.as_deref().unwrap_or_default())
        )?;
    }
    write_warnings(&report.warnings, out)
}

#[test]
fn a_name_is_never_markup() {
    assert_eq!(code_span("operator|"), r"`operator\|`");
    assert_eq!(code_span("a`b``\n"), "``` a`b`` ```");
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

#[test]
fn a_quoted_command_is_one_code_span() {
    let sentence = "Run `callsite record --sampler ptrace` on it, or `ulimit -l`.";
    assert_eq!(prose(sentence), sentence);
    assert_eq!(prose("a*b`<c>`@d"), "`a*b` `<c>` `@d`");
}
