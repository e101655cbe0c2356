//! Searching for the one path of tail calls that leads from the target of a call to the function that runs under it.
//!
//! If there may be several paths, nothing is restored. gdb keeps the frames that all paths share, but that shows a
//! function as the caller of one that it may never have called.

use super::linker::{Entry, Gap, Linker};
use crate::module::exits::Exits;
use callsite_profile::ModuleId;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

/// A call that can lead to more functions than this counts as ambiguous.
const MAX_FUNCTIONS: usize = 256;

/// One function on a path, given by those of its jumps that lead to the next. One of them was taken.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TailCaller {
    pub module: ModuleId,
    pub jumps: Vec<u64>,
}

pub struct Search<'b> {
    pub linker: Linker<'b>,
    exits: Mutex<FxHashMap<Entry, Arc<Exits>>>,
}

/// The functions that tail calls can lead to from some starting points.
#[derive(Default)]
struct Graph {
    /// For each function, its jumps and the functions that they may lead to. The search stops at the callee.
    edges: BTreeMap<Entry, Vec<(u64, Entry)>>,
    /// The functions that are the callee, or continue in its code without a call.
    ends: BTreeSet<Entry>,
    has_unknown_exit: bool,
    makes_calls: bool,
}

impl<'b> Search<'b> {
    pub fn new(linker: Linker<'b>) -> Self {
        Self { linker, exits: Mutex::default() }
    }

    /// The functions that are missing in a gap, outermost first.
    ///
    /// `may_skip_callers` says that the unwinder may have passed over real frames, as a chain of frame pointers does
    /// above a function that keeps none. The path is then certain only if no function on the way makes a real call.
    pub fn missing_frames(&self, gap: &Gap, may_skip_callers: bool) -> Option<Vec<TailCaller>> {
        let called = self.linker.resolve(gap.caller, gap.target, gap)?;
        let binary = self.linker.binary(gap.callee.module)?;
        // This saves decoding the function in the common cases.
        let is_callee = |entry: &Entry| {
            *entry == gap.callee
                || entry.module == gap.callee.module
                    && binary.is_named_as_piece_of(gap.callee.address, entry.address)
        };
        if called.iter().any(is_callee) {
            return None;
        }
        let graph = self.explore(called.clone(), gap);
        if graph.has_unknown_exit || may_skip_callers && graph.makes_calls {
            return None;
        }
        graph.only_path(called).filter(|path| !path.is_empty() && !self.is_in_cycle(gap))
    }

    /// Whether the callee's own tail calls can lead back to it, as in mutual recursion.
    fn is_in_cycle(&self, gap: &Gap) -> bool {
        let exits = self.exits_of(gap.callee);
        let targets =
            exits.tail_calls.iter().filter_map(|(_, to)| self.linker.resolve(gap.callee.module, *to, gap));
        !self.explore(targets.flatten().collect(), gap).ends.is_empty()
    }

    fn exits_of(&self, entry: Entry) -> Arc<Exits> {
        if let Some(known) = self.exits.lock().ok().and_then(|cache| cache.get(&entry).cloned()) {
            return known;
        }
        let exits = Arc::new(match self.linker.binary(entry.module) {
            Some(binary) => binary.exits_of(entry.address),
            None => Exits { has_unknown_exit: true, ..Exits::default() },
        });
        if let Ok(mut cache) = self.exits.lock() {
            cache.insert(entry, exits.clone());
        }
        exits
    }

    fn explore(&self, mut pending: Vec<Entry>, gap: &Gap) -> Graph {
        let mut graph = Graph::default();
        while let Some(entry) = pending.pop() {
            if graph.edges.contains_key(&entry) {
                continue;
            }
            if graph.edges.len() == MAX_FUNCTIONS {
                graph.has_unknown_exit = true;
                break;
            }
            let exits = self.exits_of(entry);
            let holds_callee = entry.module == gap.callee.module
                && exits.pieces.iter().any(|piece| piece.contains(&gap.callee.address));
            if entry == gap.callee || holds_callee {
                graph.ends.insert(entry);
                continue;
            }
            graph.has_unknown_exit |= exits.has_unknown_exit;
            graph.makes_calls |= exits.makes_calls;
            let edges = graph.edges.entry(entry).or_default();
            for &(jump, target) in &exits.tail_calls {
                let targets = self.linker.resolve(entry.module, target, gap);
                graph.has_unknown_exit |= targets.is_none();
                edges.extend(targets.into_iter().flatten().map(|target| (jump, target)));
            }
            pending.extend(edges.iter().map(|(_, target)| *target));
        }
        graph
    }
}

impl Graph {
    /// The path from one of the functions in `called` to the callee, if there is exactly one.
    fn only_path(&self, mut called: Vec<Entry>) -> Option<Vec<TailCaller>> {
        let leading = self.leading_to_callee();
        called.retain(|entry| leading.contains(entry));
        let mut path = Vec::new();
        // This ends even if there is a cycle, because some function in it has a second way on, towards the callee.
        loop {
            let function = *called.first()?;
            if called.iter().all(|entry| self.ends.contains(entry)) {
                return Some(path);
            }
            if called.iter().any(|other| *other != function) {
                return None;
            }
            let onwards = self.edges.get(&function)?.iter().filter(|(_, target)| leading.contains(target));
            let mut jumps: Vec<u64>;
            (jumps, called) = onwards.copied().unzip();
            jumps.dedup();
            path.push(TailCaller { module: function.module, jumps });
        }
    }

    /// The functions from which the callee can be reached.
    fn leading_to_callee(&self) -> BTreeSet<Entry> {
        let mut leading = self.ends.clone();
        loop {
            let known = leading.len();
            for (function, edges) in &self.edges {
                if edges.iter().any(|(_, target)| leading.contains(target)) {
                    leading.insert(*function);
                }
            }
            if leading.len() == known {
                return leading;
            }
        }
    }
}
