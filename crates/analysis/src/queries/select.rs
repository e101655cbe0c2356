//! Applies a query's filters to a profile, and groups the samples that remain by stack.

use super::amounts::{Amount, EventTotal, WeightedStack};
use super::branches::BranchIndex;
use super::breakdown::KnownParts;
use super::labels::LabelFilter;
use super::ownership::{Corrections, Ownership};
use super::threads::pick_threads;
use anyhow::{Context, Result, ensure};
use callsite_profile::{Caller, EventId, EventKind, FunctionId, Profile, Sample, StackId, Table, ThreadId};
use regex::Regex;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// The event and the filters that the user chose for a report.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// The name of the event. `None` means the profile's default event, or else the first that has samples.
    pub event: Option<String>,
    /// The names or IDs of the processes to keep. If it is empty, all processes are kept.
    pub processes: Vec<String>,
    /// The names or IDs of the threads to keep. If it is empty, all threads are kept.
    pub threads: Vec<String>,
    /// The labels that a sample must all have. Each is `KEY=VALUE`, or a key alone, which matches any value.
    pub labels: Vec<String>,
    /// The time range to keep, in nanoseconds from the start of the run.
    pub time: Option<Range<u64>>,
    /// If there are any patterns, a stack is kept only if one of its functions matches one of them.
    pub focus: Vec<Regex>,
    /// A stack is dropped if one of its functions matches one of these patterns.
    pub ignore: Vec<Regex>,
    pub corrections: Corrections,
}

/// The samples of one event that a query keeps. Every report starts from a selection.
pub struct Selection<'p> {
    pub(crate) profile: &'p Profile,
    /// The totals of all events, without the filters.
    pub(crate) events: Table<EventId, EventTotal>,
    /// The event that is reported.
    pub(crate) event: EventId,
    /// The parts into which the event's costs can be broken down.
    pub(crate) known_parts: KnownParts,
    query: Arc<Query>,
    filter: Arc<Filter>,
    /// The distinct stacks of the selected samples.
    pub(crate) stacks: Vec<WeightedStack>,
    pub(crate) by_thread: Arc<Table<ThreadId, Amount>>,
    pub(crate) ownership: Arc<Ownership>,
    branches: Arc<OnceLock<BranchIndex>>,
    /// The warnings about this selection, which are computed for its first report and then reused.
    pub(crate) warnings: OnceLock<Vec<String>>,
}

/// A query's filters, resolved against the tables of one profile.
struct Filter {
    threads: Table<ThreadId, bool>,
    labels: Vec<LabelFilter>,
    time: Range<u64>,
    focused: Option<Table<StackId, bool>>,
    ignored: Option<Table<StackId, bool>>,
}

impl Filter {
    #[inline]
    fn keeps(&self, sample: &Sample) -> bool {
        self.threads[sample.thread]
            && self.labels.iter().all(|label| label.keeps(sample))
            && self.time.contains(&sample.time)
            && self.focused.as_ref().is_none_or(|focused| focused[sample.stack])
            && self.ignored.as_ref().is_none_or(|ignored| !ignored[sample.stack])
    }
}

impl<'p> Selection<'p> {
    pub fn new(profile: &'p Profile, query: &Query) -> Result<Self> {
        let recording = &profile.recording;
        let event = pick_event(profile, query.event.as_deref())?;
        ensure!(
            query.time.is_none() || !recording.metadata.lacks_times,
            "the samples of this profile have no times, so --time cannot be used"
        );
        let filter = Filter {
            threads: pick_threads(&recording.threads, &query.processes, &query.threads)?,
            labels: query
                .labels
                .iter()
                .map(|label| LabelFilter::new(recording, label))
                .collect::<Result<_>>()?,
            time: query.time.clone().unwrap_or(0..u64::MAX),
            focused: stacks_through(profile, &query.focus),
            ignored: stacks_through(profile, &query.ignore),
        };
        let (kinds, has_sample_counts) =
            (recording.metadata.events.iter(), !recording.metadata.lacks_sample_counts);
        let mut events: Table<EventId, _> = kinds
            .map(|kind| EventTotal {
                name: kind.name.clone(),
                unit: kind.unit,
                samples: 0,
                total: 0,
                has_sample_counts,
            })
            .collect();
        let mut amounts: Table<StackId, _> = vec![Amount::default(); recording.stacks.len()].into();
        let mut by_thread: Table<ThreadId, _> = vec![Amount::default(); recording.threads.len()].into();
        for sample in recording.samples.iter() {
            events[sample.event].samples += sample.count;
            events[sample.event].total += sample.weight;
            if sample.event == event && filter.keeps(&sample) {
                let amount = Amount { samples: sample.count, total: sample.weight };
                amounts[sample.stack].add(amount);
                by_thread[sample.thread].add(amount);
            }
        }

        let ends = recording.stack_ends();
        let stacks = amounts.into_iter_enumerated().filter(|(_, amount)| amount.samples > 0);
        let stacks =
            stacks.map(|(stack, amount)| WeightedStack { stack, end: ends[stack], amount }).collect();
        Ok(Self {
            profile,
            events,
            event,
            known_parts: KnownParts::of(recording, event),
            query: query.clone().into(),
            filter: filter.into(),
            stacks,
            by_thread: by_thread.into(),
            ownership: Ownership::new(profile, &query.corrections).into(),
            branches: Arc::default(),
            warnings: OnceLock::new(),
        })
    }

    /// Whether the query has any filter that could drop samples.
    pub(crate) fn is_filtered(&self) -> bool {
        let Query { processes, threads, labels, time, focus, ignore, .. } = &*self.query;
        time.is_some() || processes.len() + threads.len() + labels.len() + focus.len() + ignore.len() > 0
    }

    /// The profile's branch records, if it has any. They are added up over all threads, times and callers, so a selection
    /// with a filter has none.
    pub(crate) fn branches(&self) -> Option<&BranchIndex> {
        let is_usable = !self.profile.recording.branches.is_empty() && !self.is_filtered();
        is_usable.then(|| self.branches.get_or_init(|| BranchIndex::new(self.profile)))
    }

    /// Whether the profile has branch records that a filter keeps from being used.
    pub(crate) fn hides_branches(&self) -> bool {
        !self.profile.recording.branches.is_empty() && self.is_filtered()
    }

    /// A copy with only these stacks, for code that makes many passes over a few of them. Everything else, such as
    /// [`Self::amount`], still describes the whole selection.
    pub(crate) fn with_stacks(&self, stacks: Vec<WeightedStack>) -> Self {
        Self {
            profile: self.profile,
            events: self.events.clone(),
            event: self.event,
            known_parts: self.known_parts,
            query: self.query.clone(),
            filter: self.filter.clone(),
            stacks,
            by_thread: self.by_thread.clone(),
            ownership: self.ownership.clone(),
            branches: self.branches.clone(),
            warnings: OnceLock::new(),
        }
    }

    /// Applies the same filters to each of the profile's other events.
    pub fn other_events(&self) -> Vec<Self> {
        let others = self.events.iter_enumerated().filter(|(id, _)| *id != self.event);
        others
            .flat_map(|(_, event)| {
                Self::new(self.profile, &Query { event: Some(event.name.clone()), ..(*self.query).clone() })
            })
            .collect()
    }

    pub(crate) fn samples(&self) -> impl Iterator<Item = Sample> {
        self.profile
            .recording
            .samples
            .iter()
            .filter(|sample| sample.event == self.event && self.filter.keeps(sample))
    }

    /// Whether the user chose the event.
    pub(crate) fn names_event(&self) -> bool {
        self.query.event.is_some()
    }

    pub(crate) fn event(&self) -> &EventTotal {
        &self.events[self.event]
    }

    /// The mean weight of all the event's samples. It is at least 1.
    pub(crate) fn mean_weight(&self) -> u64 {
        (self.event().total / self.event().samples.max(1)).max(1)
    }

    /// The number and the cost of the selected samples.
    pub(crate) fn amount(&self) -> Amount {
        let mut sum = Amount::default();
        for amount in self.by_thread.iter() {
            sum.add(*amount);
        }
        sum
    }
}

/// The profile's default event, or else the first that has samples.
fn default_event(profile: &Profile) -> EventId {
    let recording = &profile.recording;
    if let Some(event) = recording.metadata.default_event {
        return event;
    }
    let sampled = || recording.samples.iter().map(|sample| sample.event);
    // The first event nearly always has samples, and then there is no need to read them all.
    if sampled().any(|event| event == EventId(0)) { EventId(0) } else { sampled().min().unwrap_or_default() }
}

/// Finds the event that `--event` names. It accepts perf's other spellings of a name, and for a difference of two
/// profiles, the name without its suffix.
fn pick_event(profile: &Profile, name: Option<&str>) -> Result<EventId> {
    let Some(name) = name else { return Ok(default_event(profile)) };
    let events = &profile.recording.metadata.events;
    let named = |name: &str| events.position(|event| event.name == name);
    let plain = callsite_profile::names::event_name(name);
    let found = named(name)
        .or_else(|| named(plain))
        .or_else(|| events.position(|event| callsite_profile::names::is_same_event(&event.name, plain)))
        .or_else(|| named(&format!("{name}{}", EventKind::INCREASE)))
        .or_else(|| named(&format!("{name}{}", EventKind::DECREASE)));
    found.with_context(|| {
        let names: Vec<&str> = events.iter().map(|event| event.name.as_str()).collect();
        format!("the profile has no event `{name}`. It has {}", names.join(", "))
    })
}

/// For each stack, whether the name of one of its functions matches a pattern. It is `None` if there are no patterns.
fn stacks_through(
    Profile { recording, tables }: &Profile,
    patterns: &[Regex],
) -> Option<Table<StackId, bool>> {
    if patterns.is_empty() {
        return None;
    }
    let fits = |name| patterns.iter().any(|pattern| pattern.is_match(name));
    let functions: Table<FunctionId, bool> =
        tables.functions.iter().map(|function| fits(&function.name)).collect();
    let mut through = Table::with_capacity(recording.stacks.len());
    for stack in &recording.stacks {
        let above = matches!(stack.caller, Caller::Stack(caller) if through[caller]);
        through.push(above || tables.chain(stack.location).any(|frame| functions[frame.function]));
    }
    Some(through)
}
