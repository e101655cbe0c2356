//! The samples of a profile in the form that an exported page stores, because it has no server to ask.
//!
//! Whatever needs judgement is decided here, once: whose code a frame is, which line a stack is charged to, which loop an
//! instruction is in, and what a call is named. The page only adds up the weights of the samples that its filters keep.
//! The size is linear in the number of samples and in the size of the tree of stacks.

mod events;
mod stacks;

use super::inspect::InspectionIndex;
use super::links::{Linked, LinkedLoop, linked, linked_loops};
use crate::diagnostics::machine_code;
use crate::queries::amounts::{Amount, WeightedStack};
use crate::queries::select::Selection;
use crate::queries::tally::Tally;
use crate::reports::lines::has_own_lines;
use crate::reports::loops::{self, SourceLoop};
use crate::reports::remarks::candidates::candidates;
use crate::reports::remarks::{Call, Ranked, ScalarLoop};
use crate::reports::tree::LIBRARY_LABEL;
use callsite_profile::{FunctionId, Profile, SymbolId};
use events::StoredEvent;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use stacks::StackTables;
use std::collections::{BTreeMap, BTreeSet};

/// The rows of loops, calls and remarks are templates, in which the page fills in the costs under its filters.
#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct StoredProfile {
    #[serde(flatten)]
    tables: StackTables,
    /// The event that the page opens with comes first.
    events: Vec<StoredEvent>,
    loops: Vec<LinkedLoop<SourceLoop>>,
    /// The functions that may have more loops.
    incomplete: Vec<String>,
    missing_code: Option<String>,
    calls: Vec<Linked<Call>>,
    /// The loops that are listed as not vectorised if their costliest copy is scalar.
    scalar_loops: Vec<LinkedLoop<ScalarLoop>>,
    /// The keys of those that are listed in any case.
    refused_loops: Vec<String>,
    line_remarks: Vec<Linked<Ranked>>,
    /// The remarks that are worth the whole loop on their line.
    loop_remarks: Vec<Linked<Ranked>>,
    advice: Option<String>,
    assumed_own: Option<String>,
    has_own_lines: bool,
    library_label: String,
}

/// `selections` has a selection for each event, the reported one first.
pub fn store<'p>(index: &InspectionIndex<'p>, selections: &[Selection<'p>]) -> StoredProfile {
    let all = all_stacks(selections);
    let found = loops::find(&all, None, &index.loop_cache);
    let candidates = candidates(&all, &found.loops, &index.loop_cache);
    let (tables, stack_indexes) = StackTables::new(&all, &index.loop_cache, &found.loops, &candidates.edges);
    let refused = candidates.loops.iter().filter(|(_, was_refused)| *was_refused);
    let refused_loops = refused.map(|(each, _)| each.source_loop.key.to_string()).collect();
    let scalar_loops = candidates.loops.into_iter().map(|(each, _)| each).collect();
    let (loop_remarks, line_remarks) =
        candidates.remarks.into_iter().partition(|ranked| ranked.remark.is_about_loop());
    StoredProfile {
        tables,
        events: selections.par_iter().map(|selection| StoredEvent::new(selection, &stack_indexes)).collect(),
        loops: linked_loops(found.loops, |row| row),
        incomplete: found.incomplete,
        missing_code: machine_code::missing(&selections[0]),
        calls: linked(candidates.calls, |row| row.link),
        scalar_loops: linked_loops(scalar_loops, |row: &ScalarLoop| &row.source_loop),
        refused_loops,
        line_remarks: linked(line_remarks, |row: &Ranked| row.link),
        loop_remarks: linked(loop_remarks, |row: &Ranked| row.link),
        advice: candidates.advice,
        assumed_own: all.ownership.assumed.clone(),
        has_own_lines: has_own_lines(&all),
        library_label: LIBRARY_LABEL.to_owned(),
    }
}

/// A selection that has the stacks of all events, so that the analyses find every row that any event needs. A stack that
/// only another event has gets a cost of 1.
fn all_stacks<'p>(selections: &[Selection<'p>]) -> Selection<'p> {
    let mut stacks = BTreeMap::new();
    for (event, selection) in selections.iter().enumerate() {
        for &weighted in &selection.stacks {
            let total = if event == 0 { weighted.amount.total.max(1) } else { 1 };
            stacks
                .entry(weighted.stack)
                .or_insert(WeightedStack { amount: Amount { total, ..weighted.amount }, ..weighted });
        }
    }
    selections[0].with_stacks(stacks.into_values().collect())
}

/// The functions that are on any selected stack.
pub fn sampled_functions(selections: &[Selection]) -> BTreeSet<FunctionId> {
    let Profile { recording, tables } = selections[0].profile;
    let stacks = selections.iter().flat_map(|selection| &selection.stacks);
    let locations = FxHashSet::from_iter(stacks.flat_map(|weighted| recording.locations_of(weighted.stack)));
    locations.into_iter().flat_map(|location| tables.chain(location)).map(|frame| frame.function).collect()
}

/// The symbols that are on any selected stack, ordered by their largest share of any event.
pub fn sampled_symbols(selections: &[Selection]) -> Vec<SymbolId> {
    let Profile { recording, tables } = selections[0].profile;
    let mut shares = FxHashMap::<SymbolId, f64>::default();
    for selection in selections {
        let mut totals = Tally::default();
        for weighted in &selection.stacks {
            for location in recording.locations_of(weighted.stack) {
                totals.add(tables.resolved[location].symbol, weighted);
            }
        }
        let whole = selection.amount().total.max(1) as f64;
        for (symbol, total) in totals.iter() {
            let share = shares.entry(*symbol).or_default();
            *share = share.max(total as f64 / whole);
        }
    }
    let mut symbols = Vec::from_iter(shares.keys().copied());
    symbols.sort_by(|first, second| shares[second].total_cmp(&shares[first]).then(first.cmp(second)));
    symbols
}
