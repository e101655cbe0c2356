//! Computes every inspection that is not negligible, for an exported page that has no server to ask.
//!
//! The number of routes multiplies with the depth of the stacks. But most routes lead to the same frames of the same
//! stacks as another route, and share its inspection.

use super::inspect::{Inspection, InspectionIndex, Route};
use crate::queries::select::Selection;
use callsite_profile::{FunctionId, SourceLine, Table};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::{DefaultHasher, Hash, Hasher};

/// A cost is negligible if it is less than the selected cost divided by this number.
const NEGLIGIBLE_DIVISOR: u64 = 1000;
/// This limit and the next two bound the size of the file and the time to write it, which matters for deep recursion.
const MAX_INSTANCES: usize = 10_000;
const MAX_FRAMES_VISITED: usize = 300_000_000;
const MAX_ROUTE_LENGTH: usize = 256;
/// This many routes are inspected in parallel.
const BATCH_SIZE: usize = 64;

#[derive(Default)]
pub struct PrecomputedViews {
    /// The distinct inspections, each with the first route that led to it.
    pub kept: Vec<(Route, Inspection)>,
    /// Further routes, each one step beyond a kept route, with the index in `kept` of the inspection that they share.
    pub same: Vec<(Route, usize)>,
    /// Whether a limit left out instances that are not negligible.
    pub is_cut: bool,
}

struct RouteView<'p> {
    route: Route,
    inspection: Inspection,
    /// The selection for each event, with only the stacks that lie on the route.
    selections: Vec<Selection<'p>>,
    /// A hash that is equal for routes that lead to the same frames of the same stacks.
    fingerprint: u64,
    /// How many frames had to be visited, as a measure of the work.
    frames_visited: usize,
}

fn inspect<'p>(inspector: &InspectionIndex<'p>, route: Route, within: &[Selection<'p>]) -> RouteView<'p> {
    let scope = inspector.scope(&route);
    let selections = Vec::from_iter(within.iter().map(|selection| scope.narrow(selection)));
    let inspection = inspector.inspect_within(&selections, &scope);
    let (mut hasher, mut frames_visited) = (DefaultHasher::new(), 0);
    for (event, selection) in selections.iter().enumerate() {
        scope.for_each_hit(selection, |hit| {
            (event, hit.weighted.stack, hit.callers.len()).hash(&mut hasher);
            frames_visited += hit.callers.len();
        });
    }
    (route.function(), inspection.cold_symbols).hash(&mut hasher);
    for copies in &inspection.symbols {
        (copies.symbol, &copies.instances).hash(&mut hasher);
    }
    RouteView { route, inspection, selections, fingerprint: hasher.finish(), frames_visited }
}

/// The smallest cost that is not negligible.
fn min_cost(selection: &Selection) -> u64 {
    selection.amount().total.div_ceil(NEGLIGIBLE_DIVISOR).max(1)
}

/// Inspects each function over all its instances, unless it is negligible in every event.
fn whole_functions<'p>(inspector: &InspectionIndex<'p>, selections: &[Selection<'p>]) -> Vec<RouteView<'p>> {
    let profile = selections[0].profile;
    let threshold = Vec::from_iter(selections.iter().map(min_cost));
    // For each function and event, this holds the indexes of the stacks that contain the function.
    let mut stacks: Table<FunctionId, _> =
        vec![vec![Vec::new(); selections.len()]; profile.tables.functions.len()].into();
    for (event, selection) in selections.iter().enumerate() {
        for (position, weighted) in selection.stacks.iter().enumerate() {
            for frame in profile.frames(weighted.stack) {
                let positions = &mut stacks[frame.function][event];
                if positions.last() != Some(&position) {
                    positions.push(position);
                }
            }
        }
    }
    let functions = stacks.raw.par_iter().enumerate().filter_map(|(function, positions)| {
        let each_event = selections.iter().zip(positions);
        let within =
            Vec::from_iter(each_event.map(|(all, positions)| {
                all.with_stacks(positions.iter().map(|at| all.stacks[*at]).collect())
            }));
        let matters = within.iter().zip(&threshold).any(|(each, threshold)| {
            each.stacks.iter().map(|weighted| weighted.amount.total).sum::<u64>() >= *threshold
        });
        if !matters {
            return None;
        }
        Some(inspect(inspector, Route { start: function.into(), steps: Vec::new() }, &within))
    });
    functions.collect()
}

/// A call that can extend a kept route. Steps are ordered for a max-heap: the costliest is taken first, and of equally
/// costly steps, the one from the earliest route.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Step {
    total: u64,
    from: Reverse<usize>,
    call: (SourceLine, FunctionId),
}

/// The calls that cost at least `threshold` in the kept inspection with this index.
fn steps_from(index: usize, inspection: &Inspection, threshold: u64) -> Vec<Step> {
    // A function that is both inlined and called at a line is one step.
    let mut totals = FxHashMap::<(SourceLine, FunctionId), u64>::default();
    for line in &inspection.lines {
        for callee in &line.callees {
            *totals.entry((line.at, callee.function)).or_default() += callee.total;
        }
    }
    let worthwhile = totals.into_iter().filter(|(_, total)| *total >= threshold);
    worthwhile.map(|(call, total)| Step { total, from: Reverse(index), call }).collect()
}

/// Inspects all functions, and then follows their calls, the costliest first. `selections` has a selection for each
/// event, the reported one first.
pub fn inspections<'p>(inspector: &InspectionIndex<'p>, selections: &[Selection<'p>]) -> PrecomputedViews {
    let threshold = min_cost(&selections[0]);
    let mut all = PrecomputedViews::default();
    // For each kept inspection, this holds the selections that its further steps start from.
    let mut narrowed = Vec::new();
    let mut by_fingerprint = FxHashMap::default();
    let mut pending = BinaryHeap::new();
    let mut visited = 0;

    let mut batch = whole_functions(inspector, selections);
    let max_kept = batch.len() + MAX_INSTANCES;
    while !batch.is_empty() {
        for RouteView { route, inspection, selections, fingerprint, frames_visited } in batch {
            if !route.steps.is_empty() {
                visited += frames_visited;
            }
            let index = *by_fingerprint.entry(fingerprint).or_insert(all.kept.len());
            if index < all.kept.len() {
                all.same.push((route, index));
                continue;
            }
            let steps = steps_from(index, &inspection, threshold);
            if route.steps.len() < MAX_ROUTE_LENGTH {
                pending.extend(steps);
            } else {
                all.is_cut |= !steps.is_empty();
            }
            all.kept.push((route, inspection));
            narrowed.push(selections);
        }
        if all.kept.len() >= max_kept || visited >= MAX_FRAMES_VISITED {
            break;
        }
        let follow = |Step { from: Reverse(from), call, .. }| {
            let mut route: Route = all.kept[from].0.clone();
            route.steps.push(call);
            inspect(inspector, route, &narrowed[from])
        };
        let next = Vec::from_iter(std::iter::from_fn(|| pending.pop()).take(BATCH_SIZE));
        batch = next.into_par_iter().map(follow).collect();
    }
    PrecomputedViews { is_cut: all.is_cut || !pending.is_empty(), ..all }
}
