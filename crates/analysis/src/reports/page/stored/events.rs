//! The samples of one event, and what each of their stacks counts for.

use super::stacks::Distinct;
use crate::queries::amounts::{Amount, EventTotal, WeightedStack};
use crate::queries::breakdown::{Breakdown, BreakdownTally};
use crate::queries::kernel::{self, KernelFold};
use crate::queries::listing::SourceCache;
use crate::queries::ownership::Owner;
use crate::queries::select::Selection;
use crate::reports::Report;
use crate::reports::lines::Attribution;
use crate::reports::page::activity::{Activity, activity};
use crate::reports::page::links::{Linked, linked};
use crate::reports::remarks::Ranked;
use crate::reports::remarks::candidates::branch_remarks;
use callsite_profile::{Frame, FunctionId, HeapEvent, SourceLine, StackId, ThreadId};
use serde::Serialize;

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct StoredEvent {
    event: EventTotal,
    /// The position of the event among those of the profile.
    number: usize,
    warnings: Vec<String>,
    activity: Activity,
    /// Whether the event is the heap's live memory. Its samples are those of one moment, so no time range can narrow them.
    is_live: bool,
    /// The remarks that come from the branch records, which hold only without filters.
    branch_remarks: Vec<Linked<Ranked>>,
    /// What a sum starts from. A part that this event has, such as system time, is 0, and the others are absent.
    no_cost: Breakdown,
    lines: Vec<StoredLine>,
    traits: Vec<StackTraits>,
    /// This column and the next have a row for each distinct stack of the event's samples.
    stacks: Vec<usize>,
    stack_traits: Vec<usize>,
    samples: StoredSamples,
}

/// A line that stacks are charged to, or that calls such a line.
#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
struct StoredLine {
    id: FunctionId,
    at: SourceLine,
    /// The label of a row that has no source file.
    name: Option<String>,
    text: Option<String>,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
struct StackTraits {
    /// The label of the callers that the stack lacks, if it is incomplete.
    missing: Option<String>,
    /// Whether the stack has no line of own code, so that the symbols of the user's binaries count as own.
    is_owned_by_symbol: bool,
    kernel_fold: Option<KernelFold>,
    /// The line that the stack is charged to.
    line: Option<usize>,
    /// The own line that it was reached from.
    caller: Option<usize>,
    /// The breakdown of a cost of 1.
    parts: Breakdown,
}

/// The samples, by column.
#[derive(Default, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
struct StoredSamples {
    /// The index in `StoredEvent::stacks`.
    stack: Vec<usize>,
    /// The nanoseconds since the sample before, which take fewer digits than a time does.
    time_step: Vec<i64>,
    thread: Vec<ThreadId>,
    weight: Vec<u64>,
    count: Vec<u64>,
}

impl StoredSamples {
    fn of(selection: &Selection) -> Self {
        let (mut samples, mut time) = (Self::default(), 0);
        for sample in selection.samples() {
            // A sample with neither a weight nor a count has no stack in the selection.
            let Ok(stack) = selection.stacks.binary_search_by_key(&sample.stack, |each| each.stack) else {
                continue;
            };
            samples.stack.push(stack);
            samples
                .time_step
                .push(sample.time.wrapping_sub(std::mem::replace(&mut time, sample.time)) as i64);
            samples.thread.push(sample.thread);
            samples.weight.push(sample.weight);
            samples.count.push(sample.count);
        }
        samples
    }
}

impl StoredEvent {
    /// `stored_stacks` are the IDs of the stacks in the stored tree, in their order.
    pub fn new(selection: &Selection, stored_stacks: &Distinct<StackId>) -> Self {
        let profile = selection.profile;
        let (mut attribution, mut sources) = (Attribution::new(selection), SourceCache::new(&profile.tables));
        let (mut line_keys, mut lines, mut traits) = (Distinct::default(), Vec::new(), Distinct::default());
        let stack_traits = Vec::from_iter(selection.stacks.iter().map(|weighted| {
            let charge = attribution.charge(weighted);
            let mut store_line = |Frame { function, at, module, .. }| {
                let (index, is_new) = line_keys.insert_full((function, at));
                if is_new {
                    let name = at.file.is_none().then(|| attribution.name(function, module));
                    lines.push(StoredLine {
                        id: function,
                        at,
                        name,
                        text: sources.line(at).map(str::to_owned),
                    });
                }
                index
            };
            let mut parts = BreakdownTally::new(selection);
            parts.add(
                &profile.recording,
                (),
                &WeightedStack { amount: Amount { samples: 1, total: 1 }, ..*weighted },
            );
            let row = StackTraits {
                missing: weighted.end.label(),
                is_owned_by_symbol: matches!(selection.ownership.owner(profile, weighted), Owner::Symbol(_)),
                kernel_fold: kernel::find_fold(profile, weighted.stack),
                line: charge.as_ref().map(|charge| store_line(charge.frame)),
                caller: charge.and_then(|charge| charge.caller).map(store_line),
                parts: parts.get(()),
            };
            traits.insert_full(row).0
        }));
        let Report { event, warnings, .. } = Report::new(selection, ());
        Self {
            event,
            number: selection.event.into(),
            warnings,
            activity: activity(selection),
            is_live: selection.heap_event().is_some_and(HeapEvent::is_live),
            branch_remarks: linked(branch_remarks(selection), |row| row.link),
            no_cost: BreakdownTally::new(selection).get(()),
            lines,
            traits: Vec::from_iter(traits),
            stacks: selection
                .stacks
                .iter()
                .filter_map(|weighted| stored_stacks.get_index_of(&weighted.stack))
                .collect(),
            stack_traits,
            samples: StoredSamples::of(selection),
        }
    }
}
