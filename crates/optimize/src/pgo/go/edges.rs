//! The call edges that Go's compiler makes of a profile, and those that it takes to be hot. The rules
//! are those of Go 1.23 and later.

use super::{Calls, Frame};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// In percent of the weight of all edges.
const HOT: f64 = 99.0;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Edge {
    pub caller: String,
    pub callee: String,
    /// The call's line less the caller's start line.
    pub offset: i64,
    pub weight: u64,
}

#[derive(Debug, PartialEq)]
pub struct Edges {
    /// Heaviest first.
    pub all: Vec<Edge>,
    pub total: u64,
}

/// For each frame, whether the call to it makes an edge. A sample counts once for a pair of nodes.
pub(super) fn is_called(frames: &[Frame]) -> impl Iterator<Item = bool> {
    let mut seen = BTreeSet::new();
    let calls = frames.windows(2).map(move |pair| {
        let (caller, callee) = (&pair[0].node, &pair[1].node);
        caller != callee && seen.insert((caller, callee))
    });
    [false].into_iter().chain(calls)
}

impl Calls {
    pub fn edges(&self) -> Edges {
        let mut weights = BTreeMap::<_, u64>::new();
        for (frames, weight) in &self.rows {
            for (pair, _) in frames.windows(2).zip(is_called(frames).skip(1)).filter(|(_, is_edge)| *is_edge)
            {
                let (caller, callee) = (&pair[0].node, &pair[1].node);
                let key = (&*caller.name, &*callee.name, caller.line.wrapping_sub(caller.start_line));
                let sum = weights.entry(key).or_default();
                *sum = sum.saturating_add(weight.samples);
            }
        }
        let mut all = Vec::from_iter(weights.into_iter().map(|((caller, callee, offset), weight)| Edge {
            caller: caller.to_owned(),
            callee: callee.to_owned(),
            offset,
            weight,
        }));
        all.sort_by_key(|edge| std::cmp::Reverse(edge.weight));
        Edges { total: all.iter().map(|edge| edge.weight).fold(0, u64::saturating_add), all }
    }
}

impl Edges {
    /// Up to and including the one that passes the threshold.
    pub fn hot(&self) -> &[Edge] {
        let mut sum = 0u64;
        let passes = self.all.iter().position(|edge| {
            sum = sum.saturating_add(edge.weight);
            sum as f64 / self.total as f64 * 100.0 > HOT
        });
        &self.all[..passes.map_or(self.all.len(), |last| last + 1)]
    }
}
