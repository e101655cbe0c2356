//! Inspects one function, or the instance of it that a route of calls leads to.
//!
//! An inspection has the costs of `annotate` for every event, both with and without propagation. It refers to the
//! function's code by IDs instead of listing it.

use crate::queries::amounts::EventTotal;
use crate::queries::listing::SourceCache;
use crate::queries::scope::{CostKind, Scope};
pub use crate::queries::scope::{Route, RouteStep};
use crate::queries::select::Selection;
use crate::queries::tally::Tally;
use crate::queries::{listing, symbols};
use crate::reports::annotate::{Costs, Tallies};
use crate::reports::assembly;
use crate::reports::loops::{self, LoopCache};
use callsite_profile::{
    FileId, FunctionId, InstanceId, InstantiationId, Profile, SourceLine, SymbolId, Table,
};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Inspection {
    /// The events, the reported one first. Each list of costs is in this order.
    pub events: Vec<EventTotal>,
    /// The costs of the whole function.
    pub whole: Vec<Propagated>,
    /// The lines that have a cost.
    pub lines: Vec<CostlyLine>,
    /// The total cost in each file that those lines are in. Under recursion, the sum over the lines would be too high.
    pub files: Vec<FileCost>,
    pub callers: Vec<Link>,
    pub loops: Vec<OwnLoop>,
    /// The symbols in which the function has a cost, the costliest first.
    pub symbols: Vec<Copies>,
    /// How many more symbols hold an instance of the function that has no samples.
    pub cold_symbols: usize,
    /// The instantiations of the function that have a cost.
    pub instantiations: BTreeSet<InstantiationId>,
}

/// The total cost of a function's lines in one file, with propagation switched on and off.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct FileCost {
    pub file: Option<FileId>,
    pub on: u64,
    pub off: u64,
}

/// The same costs with propagation switched on and off.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Propagated {
    pub on: Costs,
    pub off: Costs,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct CostlyLine {
    pub at: SourceLine,
    pub costs: Vec<Propagated>,
    pub callees: Vec<Link>,
}

/// A caller with the line of its call, or a callee with the line of its declaration.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Link {
    pub function: FunctionId,
    pub at: SourceLine,
    pub inlined: bool,
    /// For an inlined callee, the column of its call, if that is known.
    pub column: Option<NonZeroU32>,
    pub total: u64,
}

/// A loop with a cost that is written in the inspected function itself, and not inlined into it.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct OwnLoop {
    pub key: String,
    pub at: SourceLine,
    pub total: u64,
    pub vector_bits: u32,
    pub is_scalable: bool,
    /// The part of `total` that is in copies with another vector width.
    pub in_other_widths: u64,
}

/// The function's instances in one symbol.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Copies {
    pub symbol: SymbolId,
    pub instances: Vec<InstanceId>,
    pub sampled: Vec<Sampled>,
}

/// An instruction that has a cost.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Sampled {
    /// The index of the instruction in its symbol, in order of address.
    pub instruction: usize,
    pub costs: Vec<InstructionCost>,
}

/// The cost of an instruction in one event.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct InstructionCost {
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub calls: u64,
}

/// Holds the indexes that many inspections of one profile share. All selections that it is given must agree on what is
/// own code.
pub struct InspectionIndex<'p> {
    profile: &'p Profile,
    pub(super) loop_cache: LoopCache<'p>,
    sources: Mutex<SourceCache<'p>>,
    functions: Table<FunctionId, FunctionIndex>,
}

/// The instances and lines of one function.
#[derive(Clone, Default)]
struct FunctionIndex {
    instances: Vec<(SymbolId, InstanceId)>,
    with_code: BTreeSet<SourceLine>,
    sampled: BTreeSet<SourceLine>,
    sampled_instantiations: BTreeSet<InstantiationId>,
}

/// The sums that only the page needs, for the reported event.
#[derive(Default)]
struct PageTallies {
    propagated_files: Tally<Option<FileId>>,
    unpropagated_files: Tally<Option<FileId>>,
    /// The key is the calling line, the callee, whether it is inlined, and the column of the call.
    callees: Tally<(SourceLine, FunctionId, bool, Option<NonZeroU32>)>,
    instantiations: BTreeSet<InstantiationId>,
}

impl PageTallies {
    fn of(selection: &Selection, scope: &Scope) -> Self {
        let mut tallies = Self::default();
        scope.for_each_hit(selection, |hit| {
            tallies.propagated_files.add(hit.frame.at.file, hit.weighted);
            if hit.kind != CostKind::Inlined {
                tallies.unpropagated_files.add(hit.frame.at.file, hit.weighted);
            }
            if let Some(callee) = hit.callee {
                tallies.callees.add(
                    (hit.frame.at, callee.function, callee.is_inlined(), callee.call_column),
                    hit.weighted,
                );
            }
            tallies.instantiations.insert(hit.frame.instantiation);
        });
        tallies
    }

    fn files(&self) -> Vec<FileCost> {
        let cost = |(&file, on)| FileCost { file, on, off: self.unpropagated_files.get(&file) };
        let mut files = Vec::from_iter(self.propagated_files.iter().map(cost));
        files.sort_by_key(|cost| cost.file);
        files
    }
}

fn costliest_first(mut links: Vec<Link>) -> Vec<Link> {
    links.sort_by_key(|link| (Reverse(link.total), link.function, link.at, link.inlined, link.column));
    links
}

impl<'p> InspectionIndex<'p> {
    pub fn new(profile: &'p Profile) -> Self {
        let Profile { recording, tables } = profile;
        let mut functions: Table<FunctionId, FunctionIndex> =
            vec![FunctionIndex::default(); tables.functions.len()].into();
        for (id, symbol) in tables.symbols.iter_enumerated() {
            for (instance, row) in symbol.instances.iter_enumerated() {
                functions[tables.function_of(row)].instances.push((id, instance));
            }
        }
        for (function, at) in tables.lines_with_code() {
            functions[function].with_code.insert(at);
        }
        for frame in recording.locations.keys().flat_map(|location| tables.chain(location)) {
            functions[frame.function].sampled.insert(frame.at);
            functions[frame.function].sampled_instantiations.insert(frame.instantiation);
        }
        Self {
            profile,
            loop_cache: LoopCache::new(tables),
            sources: SourceCache::new(tables).into(),
            functions,
        }
    }

    /// The lines of a function, which are the same under any filter and on any route.
    pub fn listing(&self, function: FunctionId) -> Vec<(SourceLine, Option<String>)> {
        let FunctionIndex { with_code, sampled, .. } = &self.functions[function];
        let sources = &mut self.sources.lock().unwrap_or_else(PoisonError::into_inner);
        listing::lines_of(sources, function, with_code.iter().copied(), sampled)
    }

    /// The full name of each instantiation of a function that is on any stack.
    pub fn full_names(&self, function: FunctionId) -> Vec<(InstantiationId, String)> {
        let instantiations = self.functions[function].sampled_instantiations.iter();
        instantiations.map(|id| (*id, symbols::full_name(&self.profile.tables, *id))).collect()
    }

    /// Inspects the function at the end of a route. `selections` has a selection for each event, the reported one
    /// first.
    pub fn inspect(&self, selections: &[Selection<'p>], route: &Route) -> Inspection {
        let tables = &self.profile.tables;
        let scope = &Scope::along(tables, route, &self.functions[route.function()].instances);
        let selections = &Vec::from_iter(selections.iter().map(|selection| scope.narrow(selection)));
        let reported = &selections[0];
        let page_tallies = PageTallies::of(reported, scope);
        let tallies = Vec::from_iter(
            selections.iter().map(|each| [true, false].map(|propagate| Tallies::of(each, scope, propagate))),
        );
        let costs = |line| {
            Vec::from_iter(
                tallies.iter().map(|[on, off]| Propagated { on: on.costs(line), off: off.costs(line) }),
            )
        };
        let [propagated, _] = &tallies[0];
        let mut callees: BTreeMap<SourceLine, Vec<Link>> =
            tallies.iter().flat_map(|[on, _]| on.costly_lines()).map(|at| (at, Vec::new())).collect();
        for (&(line, function, inlined, column), total) in page_tallies.callees.iter() {
            let at = tables.functions[function].declared;
            callees.entry(line).or_default().push(Link { function, at, inlined, column, total });
        }
        let lines = callees.into_iter().map(|(at, links)| CostlyLine {
            at,
            costs: costs(Some(at)),
            callees: costliest_first(links),
        });
        let caller = |(&(function, at, inlined), total)| Link { function, at, inlined, column: None, total };
        let mut loops = loops::find(reported, Some(scope), &self.loop_cache).loops;
        loops.retain(|each| each.link.0 == scope.function && each.total > 0);
        let (symbols, cold_symbols) = self.symbols(selections, scope);
        Inspection {
            events: selections.iter().map(|each| each.event().clone()).collect(),
            whole: costs(None),
            files: page_tallies.files(),
            lines: lines.collect(),
            callers: costliest_first(propagated.instances.iter().map(caller).collect()),
            loops: loops
                .iter()
                .map(|each| OwnLoop {
                    key: each.key.to_string(),
                    at: each.link.1,
                    total: each.total,
                    vector_bits: each.vector_bits,
                    is_scalable: each.is_scalable,
                    in_other_widths: (each.copies.iter().filter(|copy| copy.vector_bits != each.vector_bits))
                        .map(|copy| copy.total)
                        .sum(),
                })
                .collect(),
            symbols,
            cold_symbols,
            instantiations: page_tallies.instantiations,
        }
    }

    /// Returns the symbols in which the function has a cost, or else the first that holds it, and the number of the
    /// others.
    fn symbols(&self, selections: &[Selection<'p>], scope: &Scope) -> (Vec<Copies>, usize) {
        let Profile { recording, tables } = self.profile;
        let mut sampled = BTreeMap::<SymbolId, BTreeMap<usize, Vec<InstructionCost>>>::new();
        for (event, selection) in selections.iter().enumerate() {
            for (&(location, is_call), cost) in assembly::costs(selection, scope, true, &|_| true).iter() {
                let symbol = tables.resolved[location].symbol;
                let instructions = sampled.entry(symbol).or_default();
                let code = &self.loop_cache.get(selection, symbol).code;
                let Some(index) = code.index_at(recording.locations[location].address) else { continue };
                let spent = &mut instructions
                    .entry(index)
                    .or_insert_with(|| vec![InstructionCost::default(); selections.len()])[event];
                match is_call {
                    true => spent.calls += cost,
                    false => spent.self_cost += cost,
                }
            }
        }
        let mut instances = BTreeMap::<SymbolId, BTreeSet<InstanceId>>::new();
        for (symbol, instance) in scope.instances(&selections[0]) {
            instances.entry(symbol).or_default().insert(instance);
        }
        if let Some(first) = instances.keys().next().filter(|_| sampled.is_empty()) {
            sampled.entry(*first).or_default();
        }
        let mut symbols = Vec::from_iter(sampled.into_iter().map(|(symbol, sampled)| Copies {
            symbol,
            instances: instances.remove(&symbol).into_iter().flatten().collect(),
            sampled: sampled.into_iter().map(|(instruction, costs)| Sampled { instruction, costs }).collect(),
        }));
        let reported = |each: &Sampled| u128::from(each.costs[0].self_cost) + u128::from(each.costs[0].calls);
        symbols.sort_by_cached_key(|copies| Reverse(copies.sampled.iter().map(reported).sum::<u128>()));
        (symbols, instances.len())
    }
}
