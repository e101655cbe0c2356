//! From folded stacks to a profile.

use super::frames;
use crate::import::named_stacks::{NamedFrame, NamedStacks, named_module, numbered_lines};
use crate::import::{DEEPEST_STACK, KERNEL, NO_STACK, no_module};
use anyhow::{Context, Result, ensure};
use callsite_profile::*;

/// A count that is written as a decimal number.
#[derive(Clone, Copy)]
enum Count {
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

    fn in_unit(self, unit: Unit) -> Option<u64> {
        match self {
            Self::Whole(count) if unit == Unit::Millionths => count.checked_mul(Unit::MILLION),
            Self::Whole(count) => Some(count),
            Self::Fractional(count) => Some((count * Unit::MILLION as f64).round() as u64),
        }
    }
}

/// The text before the count at the end of a line, and that count.
fn split_count(line: &str) -> Option<(&str, Count)> {
    let (stack, count) = line.rsplit_once(char::is_whitespace).unwrap_or(("", line));
    Some((stack.trim_end(), Count::parse(count)?))
}

/// The lines that are neither blank nor a comment, with their numbers.
fn stack_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    numbered_lines(text).map(|(number, line)| (number, line.trim())).filter(|(_, line)| {
        !(line.is_empty() || line.starts_with("# ") || line.starts_with('#') && split_count(line).is_none())
    })
}

/// Whether the text starts as folded stacks do.
pub fn fits(text: &str) -> bool {
    stack_lines(text).take(3).any(|(_, line)| {
        line.rsplit_once(char::is_whitespace).is_some_and(|(_, count)| count.parse::<f64>().is_ok())
    })
}

struct Line<'t> {
    number: usize,
    stack: &'t str,
    /// One for each event.
    counts: Vec<Count>,
}

/// Each with its last count. Also returns a note if the text is cut short in its last line.
fn split_lines(text: &str) -> Result<(Vec<Line<'_>>, Option<String>)> {
    let mut parsed = Vec::new();
    let mut lines = stack_lines(text).peekable();
    while let Some((number, line)) = lines.next() {
        let Some((stack, count)) = split_count(line) else {
            let is_cut = lines.peek().is_none() && !text.ends_with('\n') && !parsed.is_empty();
            ensure!(
                is_cut,
                "line {number} does not end in a number of samples that is 0 or more, as in `main;parse 30`"
            );
            let note = format!(
                "The folded stacks are cut short in line {number}. These are the samples up to there."
            );
            return Ok((parsed, Some(note)));
        };
        parsed.push(Line { number, stack, counts: vec![count] });
    }
    Ok((parsed, None))
}

/// `difffolded.pl` writes a count from before and one from after. Returns whether every line has both.
fn take_second_counts(lines: &mut [Line]) -> bool {
    let earlier: Option<Vec<_>> =
        lines.iter().map(|line| split_count(line.stack).filter(|(stack, _)| !stack.is_empty())).collect();
    let Some(earlier) = earlier.filter(|earlier| !earlier.is_empty()) else { return false };
    for (line, (stack, count)) in lines.iter_mut().zip(earlier) {
        line.stack = stack;
        line.counts.insert(0, count);
    }
    true
}

pub fn read(text: &str) -> Result<Profile> {
    let (mut lines, note) = split_lines(text)?;
    let mut notes = Vec::from_iter(note);
    let mut names = vec!["samples"];
    if take_second_counts(&mut lines) {
        names = EventKind::BEFORE_AND_AFTER.to_vec();
        notes.push(
            "Each line of the folded stacks has two counts, which were read as the events `before` and `after`. \
             `--event` picks one, and `callsite diff FILE` compares them."
                .to_owned(),
        );
    }
    let has_fractions =
        lines.iter().flat_map(|line| &line.counts).any(|count| matches!(count, Count::Fractional(_)));
    let unit = if has_fractions { Unit::Millionths } else { Unit::Occurrences };

    let mut stacks = NamedStacks::default();
    let (module, thread) = (no_module(&mut stacks.built), stacks.built.thread(Thread::default()));
    for line in lines {
        let stack = add_stack(&mut stacks, module, &line)?;
        for (event, count) in line.counts.into_iter().enumerate() {
            let weight = count.in_unit(unit).context("its costs overflow")?;
            let count = if has_fractions { 1 } else { weight };
            let sample = Sample { stack, thread, event: event.into(), weight, count, ..Sample::default() };
            stacks.built.profile.recording.samples.extend((weight > 0).then_some(sample));
        }
    }
    let mut profile = stacks.built.profile;
    profile.recording.metadata = Metadata {
        default_event: (names.len() > 1).then_some(EventId(1)),
        events: names
            .into_iter()
            .map(|name| EventKind { name: name.to_owned(), unit, period: None })
            .collect(),
        runs: vec![Usage::default()].into(),
        format: Some("folded stacks".to_owned()),
        lacks_times: true,
        lacks_sample_counts: has_fractions,
        notes,
        ..Metadata::default()
    };
    Ok(profile)
}

fn add_stack(stacks: &mut NamedStacks, module: ModuleId, line: &Line) -> Result<StackId> {
    let mut frames = Vec::new();
    for frames::Frame { name, file, line, is_inlined, is_kernel } in
        frames::split(line.stack).take(DEEPEST_STACK + 1)
    {
        let module = if is_kernel { named_module(&mut stacks.built, KERNEL) } else { module };
        frames.push(NamedFrame { name, module, file, line, is_inlined });
    }
    ensure!(
        frames.len() <= DEEPEST_STACK,
        "line {} is deeper than the limit of {DEEPEST_STACK} frames",
        line.number
    );
    if frames.is_empty() {
        frames.push(NamedFrame { name: NO_STACK, module, file: None, line: None, is_inlined: false });
    }
    // callsite's own export starts a stack with a label where its callers are missing.
    let (end, frames) = match StackEnd::labelled(frames[0].name) {
        Some(end) if frames.len() > 1 => (end, &frames[1..]),
        _ => (StackEnd::Complete, &frames[..]),
    };
    stacks.stack(end, frames).context("a stack has no frame")
}
