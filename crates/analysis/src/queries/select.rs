//! Applies a query's filters to a profile, and groups the samples that remain by stack.

use super::amounts::{Amount, EventTotal, WeightedStack};
use super::branches::BranchIndex;
use super::breakdown::KnownParts;
use super::call_tree::CallTree;
use super::events::{event_totals, pick_event};
use super::heap::{self, HeapSample};
use super::labels::LabelFilter;
use super::ownership::{Corrections, Ownership};
use super::threads::pick_threads;
use anyhow::{Result, ensure};
use callsite_profile::{Caller, EventId, FunctionId, HeapEvent, Profile, Sample, StackId, Table, ThreadId};
use regex::Regex;
use rustc_hash::FxHashMap;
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
    /// A thread must also be in a process that each of these names or IDs fits. The web page narrows a query with these.
    pub within_process: Vec<String>,
    /// If there are any, a thread must also have one of these names or IDs.
    pub among_threads: Vec<String>,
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

impl Query {
    /// If the query names no event and the heap was recorded, this selects the first other event, such as `cpu-clock`.
    /// PGO and `verify` need to know which code ran, and allocations do not tell that.
    pub fn without_heap(mut self, profile: &Profile) -> Self {
        let metadata = &profile.recording.metadata;
        if self.event.is_none() && metadata.heap.is_some() {
            let other = metadata.events.iter_enumerated().find(|(id, _)| metadata.heap_event(*id).is_none());
            self.event = other.map(|(_, event)| event.name.clone());
        }
        self
    }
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
    /// The selected samples of an event of the heap. The recording has those of all other events.
    pub(crate) heap_samples: Arc<Vec<HeapSample>>,
    /// The distinct stacks of the selected samples.
    pub(crate) stacks: Vec<WeightedStack>,
    pub(crate) by_thread: Arc<Table<ThreadId, Amount>>,
    pub(crate) ownership: Arc<Ownership>,
    branches: Arc<OnceLock<BranchIndex>>,
    call_tree: OnceLock<CallTree>,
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
        self.time.contains(&sample.time) && self.keeps_at_any_time(sample)
    }

    #[inline]
    fn keeps_at_any_time(&self, sample: &Sample) -> bool {
        self.threads[sample.thread]
            && self.labels.iter().all(|label| label.keeps(sample))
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
            threads: pick_threads(&recording.threads, query)?,
            labels: query
                .labels
                .iter()
                .map(|label| LabelFilter::new(recording, label))
                .collect::<Result<_>>()?,
            time: query.time.clone().unwrap_or(0..u64::MAX),
            focused: stacks_through(profile, &query.focus),
            ignored: stacks_through(profile, &query.ignore),
        };
        let unselected = Self {
            profile,
            events: event_totals(recording, &filter.time),
            event,
            known_parts: KnownParts::of(recording, event),
            query: query.clone().into(),
            filter: filter.into(),
            heap_samples: Arc::default(),
            stacks: Vec::new(),
            by_thread: Arc::default(),
            ownership: Ownership::new(profile, &query.corrections).into(),
            branches: Arc::default(),
            call_tree: OnceLock::new(),
            warnings: OnceLock::new(),
        };
        Ok(unselected.with_event(event))
    }

    /// Applies the same filters to an event.
    pub(crate) fn with_event(&self, event: EventId) -> Self {
        let recording = &self.profile.recording;
        let mut heap_samples = Vec::new();
        if let Some((heap_event, heap)) =
            recording.metadata.heap_event(event).zip(recording.metadata.heap.as_ref())
        {
            for population in heap::populations(recording, heap_event, &self.filter.time) {
                heap_samples.append(&mut population.samples(event, heap.losses.records > 0));
            }
            // The time range has chosen the moment of a live event, whose blocks may have been allocated at any time.
            heap_samples.retain(|each| match heap_event.is_live() {
                true => self.filter.keeps_at_any_time(&each.sample),
                false => self.filter.keeps(&each.sample),
            });
        }
        let known_parts = KnownParts::of(recording, event);
        Self { event, known_parts, heap_samples: heap_samples.into(), ..self.with_stacks(Vec::new()) }
            .grouped()
    }

    /// Narrows an event of the heap to some of its blocks.
    pub(crate) fn with_heap_samples(&self, keeps: impl Fn(&HeapSample) -> bool) -> Self {
        let kept = Vec::from_iter(self.heap_samples.iter().copied().filter(keeps));
        Self { heap_samples: kept.into(), ..self.with_stacks(Vec::new()) }.grouped()
    }

    /// Adds up the selected samples by stack and by thread.
    fn grouped(self) -> Self {
        let recording = &self.profile.recording;
        let mut amounts: Table<StackId, _> = vec![Amount::default(); recording.stacks.len()].into();
        let mut by_thread: Table<ThreadId, _> = vec![Amount::default(); recording.threads.len()].into();
        self.samples().for_each(|sample| {
            let amount = Amount { samples: sample.count, total: sample.weight };
            amounts[sample.stack].add(amount);
            by_thread[sample.thread].add(amount);
        });
        let mut variances = FxHashMap::<StackId, f64>::default();
        for each in self.heap_samples.iter() {
            *variances.entry(each.sample.stack).or_default() += each.variance;
        }
        let ends = recording.stack_ends();
        let stacks = amounts.into_iter_enumerated().filter(|(_, amount)| !amount.is_empty());
        let stacks = stacks.map(|(stack, amount)| WeightedStack {
            stack,
            end: ends[stack],
            amount,
            variance: variances.get(&stack).copied().unwrap_or(0.0),
        });
        Self { stacks: stacks.collect(), by_thread: by_thread.into(), ..self }
    }

    /// The tree of the selected stacks.
    pub(crate) fn call_tree(&self) -> &CallTree {
        self.call_tree.get_or_init(|| CallTree::new(&self.profile.recording, &self.stacks))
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
            heap_samples: self.heap_samples.clone(),
            stacks,
            by_thread: self.by_thread.clone(),
            ownership: self.ownership.clone(),
            branches: self.branches.clone(),
            call_tree: OnceLock::new(),
            warnings: OnceLock::new(),
        }
    }

    /// Applies the same filters to each of the profile's other events.
    pub fn other_events(&self) -> Vec<Self> {
        self.events.keys().filter(|event| *event != self.event).map(|event| self.with_event(event)).collect()
    }

    fn recorded_samples(&self) -> impl Iterator<Item = Sample> {
        let all = self.profile.recording.samples.iter();
        all.filter(|sample| sample.event == self.event && self.filter.keeps(sample))
    }

    pub(crate) fn samples(&self) -> impl Iterator<Item = Sample> {
        self.recorded_samples().chain(self.heap_samples.iter().map(|each| each.sample))
    }

    /// The samples, each with the variance that it adds to a cost. Those of most events are counts of a Poisson process.
    pub(crate) fn samples_with_variances(&self) -> impl Iterator<Item = (Sample, f64)> {
        let metadata = &self.profile.recording.metadata;
        let recorded = self.recorded_samples().map(|sample| {
            (sample, (sample.weight as f64).powi(2) / metadata.observations_in(&sample).max(1) as f64)
        });
        recorded.chain(self.heap_samples.iter().map(|each| (each.sample, each.variance)))
    }

    /// What the event measures, if it is one of the heap's.
    pub fn heap_event(&self) -> Option<HeapEvent> {
        self.profile.recording.metadata.heap_event(self.event)
    }

    /// The ID of an event of the heap, if the heap was recorded.
    pub(crate) fn heap_event_id(&self, event: HeapEvent) -> Option<EventId> {
        self.events.keys().find(|id| self.profile.recording.metadata.heap_event(*id) == Some(event))
    }

    pub(crate) fn heap_total(&self, event: HeapEvent) -> u64 {
        self.heap_event_id(event).map_or(0, |id| self.events[id].total)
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
