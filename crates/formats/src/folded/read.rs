//! Building a profile from folded stacks.

use super::counts::{Count, Line, check_rounding, parse_lines};
use super::frames;
use crate::import::named_stacks::{NamedFrame, StackBuilder};
use crate::import::{MAX_STACK_DEPTH, NO_STACK, no_module};
use anyhow::{Context, Result, ensure};
use callsite_profile::*;

pub fn read(text: &str) -> Result<Profile> {
    let mut notes = Vec::new();
    let lines = parse_lines(text, &mut notes)?;
    notes.extend(check_rounding(&lines)?);
    let has_two_counts = lines.first().is_some_and(|line| line.counts.len() == 2);
    let has_fractions =
        lines.iter().flat_map(|line| &line.counts).any(|count| matches!(count, Count::Fractional(_)));
    let unit = if has_fractions { Unit::Millionths } else { Unit::Occurrences };

    let mut stacks = StackBuilder::default();
    let default_module = no_module(&mut stacks.builder);
    let thread = stacks.builder.thread(Thread::default());
    for line in lines {
        let stack = add_stack(&mut stacks, default_module, &line)?;
        for (event, count) in line.counts.into_iter().enumerate() {
            let weight = count.in_unit(unit).context("its costs overflow")?;
            if weight == 0 {
                continue;
            }
            let count = if has_fractions { 1 } else { weight };
            let sample = Sample { stack, thread, event: event.into(), weight, count, ..Sample::default() };
            stacks.builder.profile.recording.samples.push(sample);
        }
    }

    let event_names: &[&str] = if has_two_counts { &EventKind::BEFORE_AND_AFTER } else { &["samples"] };
    let events = event_names.iter().map(|name| EventKind { name: (*name).to_owned(), unit, period: None });
    let mut profile = stacks.builder.profile;
    profile.recording.metadata = Metadata {
        default_event: has_two_counts.then_some(EventId(1)),
        events: events.collect(),
        runs: vec![Usage::default()].into(),
        format: Some("folded stacks".to_owned()),
        lacks_times: true,
        lacks_sample_counts: has_fractions,
        notes,
        ..Metadata::default()
    };
    Ok(profile)
}

fn add_stack(stacks: &mut StackBuilder, default_module: ModuleId, line: &Line) -> Result<StackId> {
    let mut frames = Vec::new();
    for frame in frames::split(line.stack) {
        ensure!(
            frames.len() < MAX_STACK_DEPTH,
            "line {} is deeper than the limit of {MAX_STACK_DEPTH} frames",
            line.number
        );
        let module = frame.module.map_or(default_module, |path| stacks.module(path));
        frames.push(NamedFrame {
            file: frame.file,
            line: frame.line,
            is_inlined: frame.is_inlined,
            ..NamedFrame::new(frame.name, module)
        });
    }
    if frames.is_empty() {
        frames.push(NamedFrame::new(NO_STACK, default_module));
    }
    // callsite's own export starts a stack with a label where its callers are missing.
    let (end, frames) = match StackEnd::labelled(frames[0].name) {
        Some(end) if frames.len() > 1 => (end, &frames[1..]),
        _ => (StackEnd::Complete, &frames[..]),
    };
    stacks.stack(end, frames).context("a stack has no frame")
}
