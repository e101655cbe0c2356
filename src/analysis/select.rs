//! Applying a query's filters: from all samples to the distinct stacks that a report is about.

use super::ownership::{Corrections, Ownership};
use super::report::{Amount, EventTotal};
use crate::profile::{Caller, EventId, FunctionId, Profile, StackEnd, StackId, Table, ThreadId};
use anyhow::{Context, Result, ensure};
use regex::Regex;
use std::collections::BTreeSet;
use std::ops::Range;

/// The kernel keeps this many bytes of a thread's name.
const THREAD_NAME_LENGTH: usize = 15;
const THREADS_LISTED: usize = 12;

#[derive(Clone, Debug, Default)]
pub struct Query {
    /// The profile's first, if `None`.
    pub event: Option<String>,
    /// Names or IDs. Empty for all.
    pub threads: Vec<String>,
    /// Nanoseconds from the start.
    pub time: Option<Range<u64>>,
    pub focus: Vec<Regex>,
    pub ignore: Vec<Regex>,
    pub corrections: Corrections,
}

pub struct Selection<'p> {
    pub(super) profile: &'p Profile,
    pub(super) events: Table<EventId, EventTotal>,
    event: EventId,
    query: Query,
    /// Each stack once.
    pub(super) stacks: Vec<Weighted>,
    pub(super) by_thread: Table<ThreadId, Amount>,
    pub(super) ownership: Ownership,
}

pub struct Weighted {
    pub stack: StackId,
    pub end: StackEnd,
    pub amount: Amount,
}

impl<'p> Selection<'p> {
    pub fn new(profile: &'p Profile, query: &Query) -> Result<Self> {
        let recording = &profile.recording;
        let event = pick_event(profile, query.event.as_deref())?;
        let threads = pick_threads(profile, &query.threads)?;
        let time = query.time.clone().unwrap_or(0..u64::MAX);

        let kinds = recording.about.events.iter();
        let mut events: Table<EventId, _> = kinds
            .map(|kind| EventTotal { name: kind.name.clone(), unit: kind.unit, samples: 0, total: 0 })
            .collect();
        let (focused, ignored) =
            (stacks_through(profile, &query.focus), stacks_through(profile, &query.ignore));
        let mut amounts: Table<StackId, _> = vec![Amount::default(); recording.stacks.len()].into();
        let mut by_thread: Table<ThreadId, _> = vec![Amount::default(); threads.len()].into();
        for sample in recording.samples.iter() {
            events[sample.event].samples += 1;
            events[sample.event].total += sample.weight;
            if sample.event == event
                && threads[sample.thread]
                && time.contains(&sample.time)
                && focused.as_ref().is_none_or(|focused| focused[sample.stack])
                && ignored.as_ref().is_none_or(|ignored| !ignored[sample.stack])
            {
                let amount = Amount { samples: 1, total: sample.weight };
                amounts[sample.stack].add(amount);
                by_thread[sample.thread].add(amount);
            }
        }

        let ends = recording.stack_ends();
        let stacks = amounts.into_iter_enumerated().filter(|(_, amount)| amount.samples > 0);
        let stacks = stacks.map(|(stack, amount)| Weighted { stack, end: ends[stack], amount }).collect();
        Ok(Self {
            profile,
            events,
            event,
            query: query.clone(),
            stacks,
            by_thread,
            ownership: Ownership::new(profile, &query.corrections),
        })
    }

    /// The same filters on each of the profile's other events.
    pub(super) fn other_events(&self) -> Vec<Self> {
        let others = self.events.iter_enumerated().filter(|(id, _)| *id != self.event);
        others
            .flat_map(|(_, event)| {
                Self::new(self.profile, &Query { event: Some(event.name.clone()), ..self.query.clone() })
            })
            .collect()
    }

    pub(super) fn event(&self) -> &EventTotal {
        &self.events[self.event]
    }

    pub(super) fn amount(&self) -> Amount {
        let mut sum = Amount::default();
        self.by_thread.iter().for_each(|amount| sum.add(*amount));
        sum
    }
}

fn pick_event(profile: &Profile, name: Option<&str>) -> Result<EventId> {
    let events = &profile.recording.about.events;
    let Some(name) = name else { return Ok(EventId(0)) };
    events.position(|event| event.name == name).with_context(|| {
        let names: Vec<&str> = events.iter().map(|event| event.name.as_str()).collect();
        format!("the profile has no event `{name}`. It has {}", names.join(", "))
    })
}

fn pick_threads(profile: &Profile, wanted: &[String]) -> Result<Table<ThreadId, bool>> {
    let threads = &profile.recording.threads;
    let mut picked: Table<ThreadId, bool> = vec![wanted.is_empty(); threads.len()].into();
    for name in wanted {
        let kept = String::from_utf8_lossy(&name.as_bytes()[..name.len().min(THREAD_NAME_LENGTH)]);
        let fitting = threads
            .iter_enumerated()
            .filter(|(_, thread)| thread.name == kept || name.parse() == Ok(thread.tid));
        let count = fitting.map(|(id, _)| picked[id] = true).count();
        ensure!(count > 0, "no sampled thread has the name or ID `{name}`. {}", thread_names(profile));
    }
    Ok(picked)
}

fn thread_names(profile: &Profile) -> String {
    let names: BTreeSet<&str> = profile.recording.threads.iter().map(|thread| thread.name.as_str()).collect();
    let more = if names.len() > THREADS_LISTED { " and more" } else { "" };
    match Vec::from_iter(names.into_iter().take(THREADS_LISTED)).join(", ") {
        listed if listed.is_empty() => "The profile has none".to_owned(),
        listed => format!("Their names are {listed}{more}, and `callsite info` gives their IDs"),
    }
}

/// For each stack, whether one of its frames is of a function that fits a pattern. `None` without patterns.
fn stacks_through(
    Profile { recording, program }: &Profile,
    patterns: &[Regex],
) -> Option<Table<StackId, bool>> {
    patterns.first()?;
    let fits = |name| patterns.iter().any(|pattern| pattern.is_match(name));
    let functions: Table<FunctionId, bool> =
        program.functions.iter().map(|function| fits(&function.name)).collect();
    let mut through = Table::with_capacity(recording.stacks.len());
    for stack in &recording.stacks {
        let above = matches!(stack.caller, Caller::Stack(caller) if through[caller]);
        through.push(above || program.chain(stack.location).any(|frame| functions[frame.function]));
    }
    Some(through)
}
