//! Every inspection that is not negligible, for a page that has no server to ask. Routes multiply with
//! the depth of the stacks, but most lead to the same frames of the same stacks as another.

use super::inspect::{Inspection, Inspector, Route};
use crate::queries::select::Selection;
use callsite_profile::{FunctionId, SourceLine, Table};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Under one in so many of the selected cost, in every event.
const NEGLIGIBLE: u64 = 1000;
/// These bound the size of a file and the time to write it, for a deep recursion.
const MAX_INSTANCES: usize = 10_000;
const MAX_FRAMES_VISITED: usize = 300_000_000;
const LONGEST_ROUTE: usize = 256;
const AT_ONCE: usize = 64;

#[derive(Default)]
pub struct Inspections {
    pub kept: Vec<(Route, Inspection)>,
    /// Further routes, each one step beyond a kept one, with the index of what they lead to.
    pub same: Vec<(Route, usize)>,
    /// Whether a limit left out instances that are not negligible.
    pub is_cut: bool,
}

struct Found<'p> {
    route: Route,
    inspection: Inspection,
    /// With only the stacks that lie on the route.
    selections: Vec<Selection<'p>>,
    /// Equal for routes that lead to the same frames of the same stacks.
    fingerprint: u64,
    /// How many it took to inspect it.
    frames: usize,
}

fn inspect<'p>(inspector: &Inspector<'p>, route: Route, within: &[Selection<'p>]) -> Found<'p> {
    let scope = inspector.scope(&route);
    let selections = Vec::from_iter(within.iter().map(|selection| scope.narrow(selection)));
    let inspection = inspector.inspect_within(&selections, &scope);
    let (mut hasher, mut frames) = (DefaultHasher::new(), 0);
    for (event, selection) in selections.iter().enumerate() {
        scope.each_hit(selection, |hit| {
            (event, hit.weighted.stack, hit.callers.len()).hash(&mut hasher);
            frames += hit.callers.len();
        });
    }
    (route.function(), inspection.cold_symbols).hash(&mut hasher);
    inspection.symbols.iter().for_each(|copies| (copies.symbol, &copies.instances).hash(&mut hasher));
    Found { route, inspection, selections, fingerprint: hasher.finish(), frames }
}

/// The least cost that is not negligible.
fn least_cost(selection: &Selection) -> u64 {
    selection.amount().total.div_ceil(NEGLIGIBLE).max(1)
}

/// Each function that is not negligible, over all its instances.
fn whole_functions<'p>(inspector: &Inspector<'p>, selections: &[Selection<'p>]) -> Vec<Found<'p>> {
    let profile = selections[0].profile;
    let least = Vec::from_iter(selections.iter().map(least_cost));
    // For each function and event, the positions of the stacks that it is in.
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
        let matters = within.iter().zip(&least).any(|(each, least)| {
            each.stacks.iter().map(|weighted| weighted.amount.total).sum::<u64>() >= *least
        });
        matters.then(|| inspect(inspector, Route { start: function.into(), steps: Vec::new() }, &within))
    });
    functions.collect()
}

/// A call that may lead on from a kept inspection. The costliest is the greatest, and then the earliest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Step {
    total: u64,
    from: Reverse<usize>,
    call: (SourceLine, FunctionId),
}

fn steps_from(index: usize, inspection: &Inspection, least: u64) -> Vec<Step> {
    // A function that is both inlined and called at a line is one step.
    let mut totals = FxHashMap::<(SourceLine, FunctionId), u64>::default();
    for line in &inspection.lines {
        for callee in &line.callees {
            *totals.entry((line.at, callee.function)).or_default() += callee.total;
        }
    }
    let worthwhile = totals.into_iter().filter(|(_, total)| *total >= least);
    worthwhile.map(|(call, total)| Step { total, from: Reverse(index), call }).collect()
}

/// `selections` has one for each event, the reported one first.
pub fn inspections<'p>(inspector: &Inspector<'p>, selections: &[Selection<'p>]) -> Inspections {
    let least = least_cost(&selections[0]);
    let mut all = Inspections::default();
    // For each that is kept, the selections to step on from.
    let mut narrowed = Vec::new();
    let mut by_fingerprint = FxHashMap::default();
    let mut waiting = BinaryHeap::new();
    let mut visited = 0;

    let mut batch = whole_functions(inspector, selections);
    let most = batch.len() + MAX_INSTANCES;
    while !batch.is_empty() {
        for Found { route, inspection, selections, fingerprint, frames } in batch {
            visited += if route.steps.is_empty() { 0 } else { frames };
            let index = *by_fingerprint.entry(fingerprint).or_insert(all.kept.len());
            if index < all.kept.len() {
                all.same.push((route, index));
                continue;
            }
            let steps = steps_from(index, &inspection, least);
            if route.steps.len() < LONGEST_ROUTE {
                waiting.extend(steps);
            } else {
                all.is_cut |= !steps.is_empty();
            }
            all.kept.push((route, inspection));
            narrowed.push(selections);
        }
        if all.kept.len() >= most || visited >= MAX_FRAMES_VISITED {
            break;
        }
        let follow = |Step { from: Reverse(from), call, .. }| {
            let mut route: Route = all.kept[from].0.clone();
            route.steps.push(call);
            inspect(inspector, route, &narrowed[from])
        };
        let next = Vec::from_iter(std::iter::from_fn(|| waiting.pop()).take(AT_ONCE));
        batch = next.into_par_iter().map(follow).collect();
    }
    Inspections { is_cut: all.is_cut || !waiting.is_empty(), ..all }
}
