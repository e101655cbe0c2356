//! `loops`: the cost of each source loop, with all the copies that the compiler made of it.

mod costs;
mod decoded;
mod naming;
mod trip_counts;

pub(crate) use costs::callee_name;
pub(crate) use decoded::{LoopCache, LoopCopy};

use super::{Omitted, Position, Report};
use crate::diagnostics;
use crate::queries::branches::CodeCounts;
use crate::queries::call_tree::Totals;
use crate::queries::scope::Scope;
use crate::queries::select::Selection;
use crate::queries::tally::Tally;
use crate::queries::{listing, symbols};
use anyhow::Result;
use callsite_binary::arch::Flow;
use callsite_profile::{FunctionId, Profile, SourceLine, SymbolId, SymbolTables};
use costs::Costs;
use decoded::{LoopKey, SymbolLoops};
use naming::LoopName;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Serialize)]
pub struct LoopList {
    /// The function that the list is about, if any. Its loops are in source order. Without a function, the loops are
    /// ordered by cost.
    pub function: Option<String>,
    /// The total cost of the function under the callers that `--scope` names, if it names any.
    pub scope_total: Option<u64>,
    pub loops: Vec<SourceLoop>,
    pub omitted: Omitted,
    /// The functions whose control flow could not be recovered in full, and which may therefore have more loops.
    pub incomplete: Vec<String>,
    /// Why the profile lacks machine code in which loops would be found, if it lacks much.
    #[serde(skip)]
    pub missing_code: Option<String>,
}

/// A loop as the programmer wrote it.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct SourceLoop {
    pub function: String,
    #[serde(flatten)]
    pub at: Position,
    pub text: Option<String>,
    /// The nesting depth within the symbol, across inlined calls. An outermost loop has depth 1.
    pub depth: usize,
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub total: u64,
    /// The vector width of the costliest copy, or 0 if that copy is scalar.
    pub vector_bits: u32,
    /// Whether the width is a multiple of `vector_bits` that depends on the CPU, as it is for arm64's SVE.
    pub is_scalable: bool,
    /// The average trip count of the costliest copy, if the branch records tell it.
    pub trip_count: Option<f64>,
    pub has_inner_loops: bool,
    pub own: bool,
    /// The real calls that the loop makes outside its inner loops, the costliest first.
    pub calls: Vec<Call>,
    /// The machine loops that the compiler made of this loop, the costliest first.
    pub copies: Vec<MachineLoop>,
    #[serde(skip)]
    pub(crate) lines: LoopLines,
    #[serde(skip)]
    pub(crate) key: LoopKey,
    /// The function and the line of the loop's statement.
    #[serde(skip)]
    pub link: (FunctionId, SourceLine),
}

/// The lines that a compiler's remark on a loop may name.
/// The statements of other loops are left out, because a remark on one of them is not about this loop.
#[derive(Clone, Debug, Default)]
pub(crate) struct LoopLines {
    /// The lines of the loop's own function.
    pub written: BTreeSet<SourceLine>,
    /// The lines of the code that is inlined into the loop.
    pub inlined: BTreeSet<SourceLine>,
    /// The lines, of either kind, that decide whether the loop runs again.
    pub tests: BTreeSet<SourceLine>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "CallInLoop"))]
pub struct Call {
    pub name: String,
    pub total: u64,
}

/// One copy of a source loop in machine code.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct MachineLoop {
    #[serde(skip)]
    pub symbol: SymbolId,
    /// The index of the loop among those of its symbol.
    #[serde(skip)]
    pub(crate) number: usize,
    /// The address of the loop's header.
    pub address: u64,
    pub instructions: usize,
    #[serde(rename = "self")]
    pub self_cost: u64,
    /// The self cost, with that of the calls which the copy makes outside its inner loops.
    pub total: u64,
    pub vector_bits: u32,
    /// Whether the width is a multiple of `vector_bits` that depends on the CPU, as it is for arm64's SVE.
    pub is_scalable: bool,
    /// The average number of iterations each time that the loop runs, if the branch records tell it.
    pub trip_count: Option<f64>,
}

/// Lists the loops of one function, or else all loops that have a cost. `callers` are the `--scope` arguments.
pub fn loops(
    selection: &Selection,
    function: Option<&str>,
    callers: &[String],
    limit: Option<usize>,
) -> Result<Report<LoopList>> {
    let scope = function.map(|function| Scope::new(selection, function, callers)).transpose()?;
    let tables = &selection.profile.tables;
    let FoundLoops { mut loops, incomplete } = find(selection, scope.as_ref(), &LoopCache::new(tables));
    if scope.is_none() {
        loops.sort_by_key(|each| Reverse((each.self_cost, each.total)));
    }
    let omitted = Omitted::keep_costliest(
        &mut loops,
        limit,
        |each| (each.self_cost, each.total),
        |each| each.self_cost,
    );
    let scope_total = scope.as_ref().filter(|scope| scope.is_narrowed()).map(|scope| {
        let mut total = Tally::default();
        scope.for_each_hit(selection, |hit| total.add((), hit.weighted));
        total.get(&())
    });
    let warning = Scope::hidden_branches(scope.as_ref(), selection);
    let function = scope.map(|scope| tables.functions[scope.function].name.clone());
    let missing_code = diagnostics::machine_code::missing(selection);
    let mut report =
        Report::new(selection, LoopList { function, scope_total, loops, omitted, incomplete, missing_code });
    report.warnings.extend(warning);
    Ok(report)
}

pub(crate) struct FoundLoops {
    /// The loops, each after the one that encloses it.
    pub loops: Vec<SourceLoop>,
    /// The functions whose control flow could not be recovered in full.
    pub incomplete: Vec<String>,
}

/// Finds the loops in scope. Without a scope, it finds all loops that have a cost.
pub(crate) fn find<'p>(
    selection: &Selection<'p>,
    scope: Option<&Scope>,
    cache: &LoopCache<'p>,
) -> FoundLoops {
    let tables = &selection.profile.tables;
    let instances = scope.map(|scope| scope.instances(selection));
    let searched: BTreeSet<SymbolId> = match &instances {
        Some(instances) => instances.iter().map(|(symbol, _)| *symbol).collect(),
        None => {
            let sampled =
                selection.call_tree().nodes.iter().map(|node| tables.resolved[node.location].symbol);
            FxHashSet::from_iter(sampled).into_iter().collect()
        }
    };
    let decoded = cache.all(selection, &searched);
    let costs = Costs::of(selection, scope, &decoded);
    let branches = scope.map_or(selection.branches(), |scope| scope.branches(selection));
    let counts = decoded.iter().filter_map(|(symbol, decoded)| {
        Some((*symbol, branches?.counts(selection.profile, *symbol, &decoded.code)))
    });
    let counts = FxHashMap::from_iter(counts);

    let mut groups = FxHashMap::<LoopKey, Vec<LoopCopy>>::default();
    let mut outer_loops = FxHashSet::default();
    for (symbol, decoded) in &decoded {
        for (number, LoopName { chain, .. }) in decoded.names.iter().enumerate() {
            let is_listed = match &instances {
                Some(instances) => chain.iter().any(|frame| instances.contains(&(*symbol, frame.instance))),
                None => costs.totals.get(&decoded.key(number)) > 0,
            };
            if is_listed {
                groups.entry(decoded.key(number)).or_default().push((*symbol, number));
            }
            outer_loops.extend(decoded.path(number).into_iter().rev().skip(1));
        }
    }
    let rows = groups.into_iter().map(|(key, copies)| {
        let group = CopyGroup { key, copies, decoded: &decoded, costs: &costs, counts: &counts };
        let (path, own) = group.nesting(selection);
        let row = group.row(selection.profile, path.len(), own, outer_loops.contains(&key));
        // Sorting by this key puts a loop after the one that encloses it, and the function's own loops before inlined
        // ones.
        let order = Vec::from_iter(path.into_iter().map(|LoopKey { function, at, symbol, number }| {
            let is_inlined = Some(function) != scope.map(|scope| scope.function);
            (is_inlined, at, function, symbol, number)
        }));
        (order, row)
    });
    let incomplete = decoded.values().filter(|decoded| !decoded.loops.is_complete);
    let incomplete = incomplete.map(|decoded| symbols::root(tables, decoded.code.symbol).name.clone());
    FoundLoops {
        loops: BTreeMap::from_iter(rows).into_values().collect(),
        incomplete: BTreeSet::from_iter(incomplete).into_iter().collect(),
    }
}

/// All the copies of one source loop.
struct CopyGroup<'a, 'p> {
    key: LoopKey,
    copies: Vec<LoopCopy>,
    decoded: &'a BTreeMap<SymbolId, &'a SymbolLoops<'p>>,
    costs: &'a Costs,
    counts: &'a FxHashMap<SymbolId, CodeCounts>,
}

impl CopyGroup<'_, '_> {
    /// Returns the source loops from the outermost one in to this one, and whether this one is own code.
    fn nesting(&self, selection: &Selection) -> (Vec<LoopKey>, bool) {
        // The copies may disagree: a peeled copy lies outside the enclosing loop, and another instance may lie
        // anywhere. The deepest copy in the costliest instance decides.
        let placed = self.copies.iter().map(|&(symbol, number)| {
            let decoded = self.decoded[&symbol];
            let (path, frame) = (decoded.path(number), decoded.frame(number));
            (self.costs.by_instance.get(&(self.key, symbol, frame.instance)), path, frame)
        });
        placed
            .max_by_key(|(cost, path, _)| (*cost, path.len()))
            .map(|(_, path, frame)| (path, selection.ownership.is_own(&selection.profile.tables, frame)))
            .unwrap_or_default()
    }

    fn row(&self, profile: &Profile, depth: usize, own: bool, has_inner_loops: bool) -> SourceLoop {
        let (LoopKey { function, at, .. }, tables) = (self.key, &profile.tables);
        let copies = self.machine_loops(profile);
        SourceLoop {
            function: tables.functions[function].name.clone(),
            at: Position::of(tables, at),
            text: listing::text_of(tables, at),
            depth,
            self_cost: copies.iter().map(|copy| copy.self_cost).sum(),
            total: self.costs.totals.get(&self.key),
            vector_bits: copies.first().map_or(0, |copy| copy.vector_bits),
            is_scalable: copies.first().is_some_and(|copy| copy.is_scalable),
            trip_count: copies.first().and_then(|copy| copy.trip_count),
            has_inner_loops,
            own,
            calls: self.calls(),
            copies,
            lines: self.lines(tables),
            key: self.key,
            link: (function, at),
        }
    }

    /// The copies, the costliest first.
    fn machine_loops(&self, profile: &Profile) -> Vec<MachineLoop> {
        let mut machine_loops = Vec::from_iter(self.copies.iter().map(|&(symbol, number)| {
            let SymbolLoops { code, loops, .. } = self.decoded[&symbol];
            let each = &loops.loops[number];
            MachineLoop {
                symbol,
                number,
                address: code.instructions[each.header].instruction.address,
                instructions: each.own.len(),
                self_cost: self.costs.self_costs.get(&(symbol, number)),
                total: self.costs.copy_totals.get(&(symbol, number)),
                vector_bits: each.vector_bits,
                is_scalable: each.is_scalable,
                trip_count: (self.counts.get(&symbol)).and_then(|counts| {
                    trip_counts::trip_count(profile, self.decoded[&symbol], counts, number)
                }),
            }
        }));
        machine_loops.sort_by_key(|copy| Reverse((copy.self_cost, copy.vector_bits)));
        machine_loops
    }

    /// The loop's real calls, whether they were sampled or not, the costliest first.
    fn calls(&self) -> Vec<Call> {
        let sampled = self.costs.calls.get(&self.key).into_iter().flat_map(Totals::iter);
        let mut totals = BTreeMap::from_iter(sampled.map(|(name, cost)| (name.clone(), cost)));
        let mut has_call = false;
        for &(symbol, number) in &self.copies {
            let SymbolLoops { code, loops, .. } = self.decoded[&symbol];
            let instructions =
                loops.loops[number].own.iter().map(|index| &code.instructions[*index].instruction);
            for call in instructions.filter(|each| each.flow() == Flow::Call) {
                has_call = true;
                if let Some(name) = code.target_name(call) {
                    totals.entry(name).or_default();
                }
            }
        }
        // `[kernel]` is not a callee. If no callee has a name, the loop's calls are all indirect.
        if has_call && totals.keys().all(|name| name == costs::KERNEL) {
            totals.insert("[through a pointer]".to_owned(), 0);
        }
        let mut calls = Vec::from_iter(totals.into_iter().map(|(name, total)| Call { name, total }));
        calls.sort_by_key(|call| Reverse(call.total));
        calls
    }

    fn lines(&self, tables: &SymbolTables) -> LoopLines {
        let mut lines = LoopLines::default();
        lines.written.insert(self.key.at);
        for &(symbol, number) in &self.copies {
            let SymbolLoops { code, loops, names } = self.decoded[&symbol];
            let (each, name) = (&loops.loops[number], &names[number]);
            for placed in each.own.iter().map(|index| &code.instructions[*index]) {
                if tables.function_of(&code.symbol.instances[placed.instance]) == self.key.function {
                    lines.written.insert(placed.at);
                } else {
                    lines.inlined.insert(placed.at);
                }
            }
            lines.tests.extend(name.chain.iter().take(name.naming_depth + 1).map(|frame| frame.at));
            lines
                .tests
                .extend(each.controls.iter().chain([&each.header]).map(|index| code.instructions[*index].at));
        }
        let names = self.copies.iter().flat_map(|(symbol, _)| &self.decoded[symbol].names);
        for statement in names.map(|name| name.frame().at).filter(|at| *at != self.key.at) {
            for set in [&mut lines.written, &mut lines.inlined, &mut lines.tests] {
                set.remove(&statement);
            }
        }
        lines
    }
}
