//! Splitting each line of folded stacks into its stack and its counts.

use crate::import::lines::numbered_lines;
use anyhow::{Result, ensure};
use callsite_profile::Unit;
use callsite_profile::text::units;
use rustc_hash::{FxHashMap, FxHashSet};

/// A count that is written as a decimal number.
#[derive(Clone, Copy, PartialEq)]
pub enum Count {
    Whole(u64),
    Fractional(f64),
}

impl Count {
    fn parse(text: &str) -> Option<Self> {
        if let Ok(whole) = text.parse() {
            return Some(Self::Whole(whole));
        }
        let number = text.parse().ok().filter(|number| (0.0..u64::MAX as f64).contains(number))?;
        // Some tools write `30.0`.
        Some(if f64::fract(number) == 0.0 { Self::Whole(number as u64) } else { Self::Fractional(number) })
    }

    /// Returns the count as a weight in `unit`, or `None` if that overflows.
    pub fn in_unit(self, unit: Unit) -> Option<u64> {
        match self {
            Self::Whole(count) if unit == Unit::Millionths => count.checked_mul(Unit::MILLION),
            Self::Whole(count) => Some(count),
            Self::Fractional(count) => Some((count * Unit::MILLION as f64).round() as u64),
        }
    }
}

pub struct Line<'t> {
    pub number: usize,
    pub stack: &'t str,
    /// One count for each event.
    pub counts: Vec<Count>,
}

/// Returns the text before the count at the end of a line, and that count.
fn split_count(line: &str) -> Option<(&str, Count)> {
    let (stack, count) = line.rsplit_once(char::is_whitespace).unwrap_or(("", line));
    Some((stack.trim_end(), Count::parse(count)?))
}

/// Returns the lines that are neither blank nor a comment, with their numbers.
fn stack_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_comment =
        |line: &str| line.starts_with("# ") || line.starts_with('#') && split_count(line).is_none();
    let lines = numbered_lines(text).map(|(number, line)| (number, line.trim()));
    lines.filter(move |(_, line)| !line.is_empty() && !is_comment(line))
}

/// Whether the text starts as folded stacks do.
pub fn fits(text: &str) -> bool {
    stack_lines(text).take(3).any(|(_, line)| {
        line.rsplit_once(char::is_whitespace).is_some_and(|(_, count)| count.parse::<f64>().is_ok())
    })
}

/// Parses the lines, which all get the same number of counts: one, or two for a before and an after.
pub fn parse_lines<'t>(text: &'t str, warnings: &mut Vec<String>) -> Result<Vec<Line<'t>>> {
    let mut parsed = Vec::new();
    let mut lines = stack_lines(text).peekable();
    while let Some((number, line)) = lines.next() {
        if let Some((stack, count)) = split_count(line) {
            parsed.push(Line { number, stack, counts: vec![count] });
            continue;
        }
        let is_cut_short = lines.peek().is_none() && !text.ends_with('\n') && !parsed.is_empty();
        ensure!(
            is_cut_short,
            "line {number} does not end in a number of samples that is 0 or more, as in `main;parse 30`"
        );
        warnings.push(format!(
            "The folded stacks are cut short in line {number}. The report covers the samples up to there."
        ));
    }
    warnings.extend(split_second_counts(&mut parsed));
    Ok(parsed)
}

/// Decides what a number before the last one on a line is, and returns a warning that says what was decided.
///
/// `difffolded.pl` writes `parse 30 60` for a count before and a count after, but `worker 1 30` is a name and one
/// count. That script writes two counts on every line, and writes each stack only once.
fn split_second_counts(lines: &mut [Line]) -> Option<String> {
    let splits = Vec::from_iter(lines.iter().map(|line| {
        // A number that is a whole frame, as in `main; 404`, is a name.
        split_count(line.stack).filter(|(stack, _)| !stack.is_empty() && !stack.ends_with(';'))
    }));
    if splits.iter().all(Option::is_none) {
        return None;
    }
    if splits.iter().any(Option::is_none) {
        let callers = FxHashSet::from_iter(lines.iter().flat_map(|line| line.stack.rsplit(';').skip(1)));
        // A name that is also a caller's is certain to be a name.
        let (line, _) = (lines.iter().zip(&splits))
            .find(|(line, split)| split.is_some() && !callers.contains(innermost_name(line)))?;
        return Some(name_warning(line, "other lines have only one"));
    }
    let mut first_counts = FxHashMap::default();
    for (line, (stack, count)) in lines.iter().zip(splits.iter().flatten()) {
        if *first_counts.entry(stack).or_insert(count) != count {
            return Some(name_warning(line, "its stack would otherwise repeat an earlier one"));
        }
    }
    for (line, (stack, count)) in lines.iter_mut().zip(splits.into_iter().flatten()) {
        line.stack = stack;
        line.counts.insert(0, count);
    }
    Some(
        "Each line of the folded stacks ends in two numbers, which were read as the events `before` and `after`. \
         `--event` picks one, and `callsite diff FILE` compares them. If the first number is part of a name, put a \
         semicolon after it, as in `worker 1; 30`."
            .to_owned(),
    )
}

fn innermost_name<'t>(line: &Line<'t>) -> &'t str {
    line.stack.rsplit_once(';').map_or(line.stack, |(_, name)| name)
}

fn name_warning(line: &Line, reason: &str) -> String {
    format!(
        "Line {} of the folded stacks ends in two numbers. The first was read as part of the name `{}`, because \
         {reason}. To compare a before and an after, give each stack one line with two counts.",
        line.number,
        innermost_name(line)
    )
}

/// Checks what is lost when fractional counts are rounded to millionths. Returns a warning if a stack vanishes or the
/// shares change visibly, and an error if nothing is left.
pub fn check_rounding(lines: &[Line]) -> Result<Option<String>> {
    /// Reports show shares to a tenth of a percent.
    const MAX_RELATIVE_ERROR: f64 = 0.001;
    const ADVICE: &str = "Multiply all the weights by the same factor, such as 1e9";

    let (mut total, mut error, mut vanished, mut kept) = (0.0, 0.0, 0, 0);
    for count in lines.iter().flat_map(|line| &line.counts) {
        let exact = match *count {
            Count::Whole(count) => count as f64,
            Count::Fractional(count) => count,
        } * Unit::MILLION as f64;
        total += exact;
        error += (exact - exact.round()).abs();
        if exact.round() > 0.0 {
            kept += 1;
        } else if exact > 0.0 {
            vanished += 1;
        }
    }
    ensure!(
        kept > 0 || vanished == 0,
        "all of its weights are 0 when rounded to six decimal places. {ADVICE}"
    );
    let effect = if vanished > 0 {
        format!("turned {} into 0", units::count(vanished, "weight"))
    } else if error > total * MAX_RELATIVE_ERROR {
        format!("changed them by {:.1}%", error * 100.0 / total)
    } else {
        return Ok(None);
    };
    Ok(Some(format!(
        "The weights of the folded stacks were rounded to six decimal places, which {effect}. {ADVICE}."
    )))
}
