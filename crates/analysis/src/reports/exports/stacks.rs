//! Prepares the distinct stacks for export: by the names of their functions, by thread, or as the inline chain of each
//! address.

use crate::queries::heap::HeapSample;
use crate::queries::select::Selection;
use crate::reports::{Position, Report};
use callsite_profile::Address::AmbiguousTailCall;
use callsite_profile::{
    Caller, EventId, HeapEvent, LabelSetId, LocationId, Profile, StackEnd, StackId, ThreadId, Unit,
};
use serde::Serialize;
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

/// Maps the function names of a stack, from the root down, to its value. The value is the number of samples for a clock
/// with a fixed period, and otherwise the cost.
pub type NamedStacks<'p> = BTreeMap<Vec<Cow<'p, str>>, u64>;

/// Merges the stacks that have the same function names, as the folded format needs.
pub fn named<'p>(selection: &Selection<'p>) -> Report<NamedStacks<'p>> {
    let profile = selection.profile;
    let event = &profile.recording.metadata.events[selection.event];
    let has_fixed_period = event.unit == Unit::Nanoseconds && event.period.is_some();
    let mut stacks = NamedStacks::new();
    for weighted in &selection.stacks {
        let names = profile
            .frames(weighted.stack)
            .map(|frame| Cow::from(&profile.tables.functions[frame.function].name));
        let mut names: Vec<_> = names.chain(weighted.end.label().map(Cow::from)).collect();
        names.reverse();
        *stacks.entry(names).or_default() +=
            if has_fixed_period { weighted.amount.samples } else { weighted.amount.total };
    }
    Report::new(selection, stacks)
}

/// The cost of each stack on each thread.
pub struct StackCosts<'p> {
    pub profile: &'p Profile,
    /// The event that the user asked for, or else all events.
    pub events: Vec<EventId>,
    pub reported: EventId,
    /// The mean weight of the reported event's samples.
    pub mean_weight: u64,
    pub rows: Vec<Sum>,
}

impl StackCosts<'_> {
    /// Charges the time in the kernel to the instruction that entered it, as a profiler that uses signals does. Stacks
    /// that have only kernel frames are dropped.
    pub fn without_kernel_frames(mut self) -> Self {
        let recording = &self.profile.recording;
        let in_user_space = |mut row: Sum| {
            while recording.is_in_kernel(row.stack) {
                let Caller::Stack(caller) = recording.stacks[row.stack].caller else { return None };
                row.stack = caller;
            }
            Some(row)
        };
        self.rows = self.rows.into_iter().filter_map(in_user_space).collect();
        self
    }
}

/// The costs of one stack on one thread, with one set of labels.
pub struct Sum {
    pub stack: StackId,
    pub end: StackEnd,
    /// This is `None` if the row has the costs of all threads.
    pub thread: Option<ThreadId>,
    pub labels: Option<LabelSetId>,
    /// The number of samples of the reported event.
    pub samples: u64,
    /// The estimated number of blocks behind the cost of the heap's event `unfreed`.
    pub unfreed_blocks: u64,
    /// One cost for each event, in the order of [`StackCosts::events`].
    pub costs: Vec<u64>,
}

/// Adds up the samples by stack, thread and labels, as the pprof format needs.
pub fn summed<'p>(selection: &Selection<'p>) -> Report<StackCosts<'p>> {
    let (profile, reported) = (selection.profile, selection.event);
    // A file has either the heap's events or the others, as Go's files do.
    let is_heap = selection.heap_event().is_some();
    let mut others = if selection.names_event() { Vec::new() } else { selection.other_events() };
    others.retain(|other| other.heap_event().is_some() == is_heap);
    let mut selections = Vec::from_iter(others.iter().chain([selection]));
    selections.sort_by_key(|each| each.event);
    let (ends, mut rows) = (profile.recording.stack_ends(), BTreeMap::new());
    for (column, each) in selections.iter().enumerate() {
        // The values in one row of a pprof file describe the same samples, so they stay in one row. Recorded events
        // each have their own samples, and get their own rows.
        let group = if profile.recording.metadata.pprof.is_some() || is_heap { 0 } else { column };
        for callsite_profile::Sample { stack, thread, labels, weight, count, event, .. } in each.samples() {
            let new = || Sum {
                stack,
                end: ends[stack],
                thread: Some(thread),
                labels,
                samples: 0,
                unfreed_blocks: 0,
                costs: vec![0; selections.len()],
            };
            let row = rows.entry((stack, thread, labels, group)).or_insert_with(new);
            row.costs[column] += weight;
            row.samples += if event == reported { count } else { 0 };
        }
        for HeapSample { sample, blocks, .. } in each.heap_samples.iter() {
            if let Some(row) = rows.get_mut(&(sample.stack, sample.thread, None, group))
                && each.heap_event() == Some(HeapEvent::Unfreed)
            {
                row.unfreed_blocks += u64::from(*blocks);
            }
        }
    }
    let mean_weight = selection.mean_weight();
    let events = selections.iter().map(|each| each.event).collect();
    Report::new(
        selection,
        StackCosts { profile, events, reported, mean_weight, rows: rows.into_values().collect() },
    )
}

/// An address that appears in a stack, with what it was symbolized to.
#[derive(Serialize)]
pub struct Address<'p> {
    pub module: &'p str,
    pub address: u64,
    /// Every name that the symbol table has for the symbol at this address.
    pub symbols: Vec<&'p str>,
    /// The inline chain, the innermost step first.
    pub chain: Vec<ChainStep<'p>>,
}

#[derive(Serialize)]
pub struct ChainStep<'p> {
    pub function: &'p str,
    pub linkage_name: Option<&'p str>,
    #[serde(flatten)]
    pub at: Position,
}

pub fn addresses<'p>(selection: &Selection<'p>) -> Report<Vec<Address<'p>>> {
    let (recording, tables) = (&selection.profile.recording, &selection.profile.tables);
    let locations: BTreeSet<_> =
        selection.stacks.iter().flat_map(|weighted| recording.locations_of(weighted.stack)).collect();
    let has_one_chain = |id: &LocationId| !matches!(recording.locations[*id].address, AmbiguousTailCall(_));
    let addresses = locations.into_iter().filter(has_one_chain).map(|id| {
        let (location, symbol) = (recording.locations[id], &tables.symbols[tables.resolved[id].symbol]);
        let chain = tables.chain(id).map(|frame| ChainStep {
            function: &tables.functions[frame.function].name,
            linkage_name: tables.instantiations[frame.instantiation].linkage_name.as_deref(),
            at: Position::of(tables, frame.at),
        });
        Address {
            module: &recording.modules[location.module].path,
            address: location.address.number(),
            symbols: crate::queries::symbols::linkage_names(symbol).collect(),
            chain: chain.collect(),
        }
    });
    Report::new(selection, addresses.collect())
}
