//! Inspects one function, or the instance of it that a route of calls leads to.
//!
//! An inspection has the costs of `annotate` for every event, both with and without propagation. It refers to the
//! function's code by IDs instead of listing it.

use crate::queries::amounts::EventTotal;
pub use crate::queries::scope::Route;
use crate::queries::scope::Scope;
use crate::queries::select::Selection;
use crate::queries::tally::Tally;
use crate::queries::{listing, symbols};
use crate::reports::annotate::{Costs, Tallies};
use crate::reports::assembly;
use crate::reports::loops::{self, LoopCache};
use callsite_profile::{FileId, FunctionId, InstanceId, Profile, SourceLine, SymbolId, Table};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// An inspection gives the full names of at most this many instantiations.
const MAX_FULL_NAMES: usize = 8;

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
    pub files: Vec<(Option<FileId>, u64)>,
    pub callers: Vec<Link>,
    pub loops: Vec<OwnLoop>,
    /// The symbols in which the function has a cost, the costliest first.
    pub symbols: Vec<Copies>,
    /// How many more symbols hold an instance of the function that has no samples.
    pub cold_symbols: usize,
    /// The full names of the first few instantiations.
    pub full_names: Vec<String>,
    /// How many more instantiations there are.
    pub more_names: usize,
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
    pub total: u64,
}

/// A loop that is written in the inspected function itself, and not inlined into it.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct OwnLoop {
    pub at: SourceLine,
    pub total: u64,
    pub vector_bits: u32,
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
    loop_cache: LoopCache<'p>,
    functions: Table<FunctionId, FunctionIndex>,
}

/// The instances and lines of one function.
#[derive(Clone, Default)]
struct FunctionIndex {
    instances: Vec<(SymbolId, InstanceId)>,
    with_code: BTreeSet<SourceLine>,
    sampled: BTreeSet<SourceLine>,
}

fn file_totals(selection: &Selection, scope: &Scope) -> Vec<(Option<FileId>, u64)> {
    let mut files = Tally::default();
    scope.for_each_hit(selection, |hit| files.add(hit.frame.at.file, hit.weighted));
    let mut totals = Vec::from_iter(files.iter().map(|(file, total)| (*file, total)));
    totals.sort_unstable();
    totals
}

fn costliest_first(mut links: Vec<Link>) -> Vec<Link> {
    links.sort_by_key(|link| (Reverse(link.total), link.function, link.at, link.inlined));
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
        }
        Self { profile, loop_cache: LoopCache::new(tables), functions }
    }

    /// The lines of a function, which are the same under any filter and on any route.
    pub fn listing(&self, function: FunctionId) -> Vec<(SourceLine, Option<String>)> {
        let FunctionIndex { with_code, sampled, .. } = &self.functions[function];
        listing::lines_of(&self.profile.tables, function, with_code.iter().copied(), sampled)
    }

    pub(crate) fn scope(&self, route: &Route) -> Scope {
        Scope::along(&self.profile.tables, route, &self.functions[route.function()].instances)
    }

    /// Inspects the function at the end of a route. `selections` has a selection for each event, the reported one
    /// first.
    pub fn inspect(&self, selections: &[Selection<'p>], route: &Route) -> Inspection {
        let scope = self.scope(route);
        self.inspect_within(
            &Vec::from_iter(selections.iter().map(|selection| scope.narrow(selection))),
            &scope,
        )
    }

    /// Like [`Self::inspect`], for selections that are already narrowed to the scope.
    pub(crate) fn inspect_within(&self, selections: &[Selection<'p>], scope: &Scope) -> Inspection {
        let (tables, reported) = (&self.profile.tables, &selections[0]);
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
        for (&(line, function, inlined), total) in propagated.callees.iter() {
            let at = tables.functions[function].declared;
            callees.entry(line).or_default().push(Link { function, at, inlined, total });
        }
        let lines = callees.into_iter().map(|(at, links)| CostlyLine {
            at,
            costs: costs(Some(at)),
            callees: costliest_first(links),
        });
        let caller = |(&(function, at, inlined), total)| Link { function, at, inlined, total };
        let mut loops = loops::find(reported, Some(scope), &self.loop_cache).loops;
        loops.retain(|each| each.link.0 == scope.function);
        let (symbols, cold_symbols) = self.symbols(selections, scope);
        let (full_names, more_names) = self.full_names(&symbols);
        Inspection {
            events: selections.iter().map(|each| each.event().clone()).collect(),
            whole: costs(None),
            files: file_totals(reported, scope),
            lines: lines.collect(),
            callers: costliest_first(propagated.instances.iter().map(caller).collect()),
            loops: loops
                .iter()
                .map(|each| OwnLoop { at: each.link.1, total: each.total, vector_bits: each.vector_bits })
                .collect(),
            symbols,
            cold_symbols,
            full_names,
            more_names,
        }
    }

    /// Returns the full names of the first few instantiations in these symbols, and the number of the others.
    fn full_names(&self, copies: &[Copies]) -> (Vec<String>, usize) {
        let tables = &self.profile.tables;
        let instantiations = BTreeSet::from_iter(copies.iter().flat_map(|copies| {
            let instances = &tables.symbols[copies.symbol].instances;
            copies.instances.iter().map(|instance| instances[*instance].instantiation)
        }));
        let named = instantiations.iter().take(MAX_FULL_NAMES).map(|id| symbols::full_name(tables, *id));
        (Vec::from_iter(BTreeSet::from_iter(named)), instantiations.len().saturating_sub(MAX_FULL_NAMES))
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
                let code = self.loop_cache.code(selection, symbol);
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
