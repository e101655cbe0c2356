//! Every inspection that is not negligible, for a page that has no server to ask. Routes multiply with
//! the depth of the stacks, but most lead to the same frames of the same stacks as another.

use super::Selection;
use super::inspect::{Inspection, Inspector, Route};
use crate::profile::{FunctionId, Table};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

/// Under one in so many of the selected cost, in every event.
const NEGLIGIBLE: u64 = 1000;
/// These bound the size of a file and the time to write it, for a deep recursion.
const MOST_INSTANCES: usize = 10_000;
const MOST_FRAMES_VISITED: usize = 300_000_000;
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
    selections: Arc<Vec<Selection<'p>>>,
    fingerprint: u64,
    frames: usize,
}

fn inspect<'p>(inspector: &Inspector<'p>, route: Route, within: &[Selection<'p>]) -> Found<'p> {
    let scope = inspector.scope(&route);
    let selections = Vec::from_iter(within.iter().map(|selection| scope.narrow(selection)));
    let (inspection, mut hasher, mut frames) =
        (inspector.inspect_within(&selections, &scope), DefaultHasher::new(), 0);
    for (event, selection) in selections.iter().enumerate() {
        scope.each_hit(selection, |hit| {
            (event, hit.weighted.stack, hit.callers.len()).hash(&mut hasher);
            frames += hit.callers.len();
        });
    }
    (route.function(), inspection.cold_symbols).hash(&mut hasher);
    inspection.symbols.iter().for_each(|copies| (copies.symbol, &copies.instances).hash(&mut hasher));
    Found { route, inspection, selections: Arc::new(selections), fingerprint: hasher.finish(), frames }
}

/// `selections` has one for each event, the reported one first.
pub fn inspections<'p>(inspector: &Inspector<'p>, selections: &[Selection<'p>]) -> Inspections {
    let profile = selections[0].profile;
    let least = Vec::from_iter(selections.iter().map(|each| each.amount().total.div_ceil(NEGLIGIBLE).max(1)));
    // For each function and event, the positions of the stacks that it is in.
    let mut stacks: Table<FunctionId, _> =
        vec![vec![Vec::new(); selections.len()]; profile.program.functions.len()].into();
    for (event, selection) in selections.iter().enumerate() {
        for (position, weighted) in selection.stacks.iter().enumerate() {
            for frame in profile.frames(weighted.stack) {
                let positions = &mut stacks[frame.function][event];
                positions.extend((positions.last() != Some(&position)).then_some(position));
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

    let (mut all, mut known, mut samples) = (Inspections::default(), FxHashMap::default(), Vec::new());
    let (mut batch, mut waiting, mut visited) = (functions.collect::<Vec<_>>(), BinaryHeap::new(), 0);
    let most = batch.len() + MOST_INSTANCES;
    while !batch.is_empty() {
        for Found { route, inspection, selections, fingerprint, frames } in batch {
            visited += if route.steps.is_empty() { 0 } else { frames };
            let index = *known.entry(fingerprint).or_insert(all.kept.len());
            if index < all.kept.len() {
                all.same.push((route, index));
                continue;
            }
            for line in &inspection.lines {
                // A function that is both inlined and called at a line is one step.
                let mut totals = FxHashMap::<FunctionId, u64>::default();
                line.callees
                    .iter()
                    .for_each(|callee| *totals.entry(callee.function).or_default() += callee.total);
                let worthwhile = totals.into_iter().filter(|(_, total)| *total >= least[0]);
                waiting.extend(worthwhile.map(|(callee, total)| (total, Reverse(index), (line.at, callee))));
            }
            all.kept.push((route, inspection));
            samples.push(selections);
        }
        if all.kept.len() >= most || visited >= MOST_FRAMES_VISITED {
            break;
        }
        let short_enough =
            |(_, Reverse(from), _): &(_, Reverse<usize>, _)| all.kept[*from].0.steps.len() < LONGEST_ROUTE;
        let (next, too_long): (Vec<_>, Vec<_>) =
            std::iter::from_fn(|| waiting.pop()).take(AT_ONCE).partition(short_enough);
        all.is_cut |= !too_long.is_empty();
        let step = |(_, Reverse(from), step): (_, Reverse<usize>, _)| {
            let mut route = all.kept[from].0.clone();
            route.steps.push(step);
            inspect(inspector, route, &samples[from])
        };
        batch = next.into_par_iter().map(step).collect();
    }
    Inspections { is_cut: all.is_cut || !waiting.is_empty(), ..all }
}
