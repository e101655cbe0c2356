//! Derives the call edges that Go's compiler finds in a profile, and decides which of them are hot.
//!
//! The rules are those of Go 1.23 and later.

use super::{Calls, Frame};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// The heaviest edges are hot, until their share of all edges' weight exceeds this percentage.
const HOT_THRESHOLD_PERCENT: f64 = 99.0;

/// The calls from one line of a function to another function.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Edge {
    pub caller: String,
    pub callee: String,
    /// The line of the call minus the caller's start line.
    pub offset: i64,
    /// The number of samples that contain this call.
    pub weight: u64,
}

#[derive(Debug, PartialEq)]
pub struct Edges {
    /// Every edge, the heaviest first.
    pub all: Vec<Edge>,
    /// The sum of the edges' weights.
    pub total: u64,
}

/// Returns, for each frame of a stack, whether the compiler counts an edge from the frame before it.
///
/// It counts no edge from a node to itself, and counts a sample only once for each pair of nodes.
pub(super) fn incoming_edges(frames: &[Frame]) -> Vec<bool> {
    let mut has_edge = vec![false; frames.len()];
    let mut seen = BTreeSet::new();
    for index in 1..frames.len() {
        let (caller, callee) = (&frames[index - 1].node, &frames[index].node);
        if caller != callee {
            has_edge[index] = seen.insert((caller, callee));
        }
    }
    has_edge
}

impl Calls {
    pub fn edges(&self) -> Edges {
        let mut weights = BTreeMap::<_, u64>::new();
        for (frames, weight) in &self.stacks {
            let has_edge = incoming_edges(frames);
            for index in (1..frames.len()).filter(|index| has_edge[*index]) {
                let (caller, callee) = (&frames[index - 1].node, &frames[index].node);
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
    /// Returns the heaviest edges, up to and including the one that passes the threshold.
    pub fn hot(&self) -> &[Edge] {
        let mut sum = 0u64;
        for (index, edge) in self.all.iter().enumerate() {
            sum = sum.saturating_add(edge.weight);
            if sum as f64 / self.total as f64 * 100.0 > HOT_THRESHOLD_PERCENT {
                return &self.all[..=index];
            }
        }
        &self.all
    }
}
