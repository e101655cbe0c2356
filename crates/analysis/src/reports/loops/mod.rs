//! `loops`: the cost of each source loop, with all the copies that the compiler made of it.

mod costs;
mod decoded;
mod naming;

pub(crate) use decoded::Decoded;

use super::{Omitted, Position, Report};
use crate::queries::scope::Scope;
use crate::queries::select::Selection;
use crate::queries::tally::Tally;
use crate::queries::{listing, symbols};
use anyhow::Result;
use callsite_binary::arch::Flow;
use callsite_profile::{FunctionId, SourceLine, SymbolId, SymbolTables};
use costs::Costs;
use decoded::{Key, Named};
use naming::LoopName;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Serialize)]
pub struct LoopList {
    /// The function that the list is about. Its loops are in the order of the source, and otherwise by cost.
    pub function: Option<String>,
    /// With `--scope`, the cost of the function there.
    pub scope_total: Option<u64>,
    pub loops: Vec<SourceLoop>,
    pub omitted: Omitted,
    /// Functions whose flow could not be recovered in full, and may have more loops.
    pub incomplete: Vec<String>,
    #[serde(skip)]
    pub has_code: bool,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct SourceLoop {
    pub function: String,
    #[serde(flatten)]
    pub at: Position,
    pub text: Option<String>,
    pub depth: usize,
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub total: u64,
    /// Of the copy that cost the most.
    pub vector_bits: u32,
    pub has_inner_loops: bool,
    pub own: bool,
    /// The real calls outside its inner loops, the costliest first.
    pub calls: Vec<Call>,
    pub copies: Vec<MachineLoop>,
    #[serde(skip)]
    pub(crate) lines: LoopLines,
    #[serde(skip)]
    pub link: (FunctionId, SourceLine),
}

/// The lines that a compiler's remark on a loop may name.
#[derive(Clone, Debug, Default)]
pub(crate) struct LoopLines {
    /// Those of its own function.
    pub written: BTreeSet<SourceLine>,
    /// Those of the code that is inlined into it.
    pub inlined: BTreeSet<SourceLine>,
    /// Among both, those that make it go round.
    pub tests: BTreeSet<SourceLine>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "CallInLoop"))]
pub struct Call {
    pub name: String,
    pub total: u64,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct MachineLoop {
    #[serde(skip)]
    pub symbol: SymbolId,
    /// Of its header.
    pub address: u64,
    pub instructions: usize,
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub vector_bits: u32,
}

pub fn loops(
    selection: &Selection,
    function: Option<&str>,
    callers: &[String],
    limit: Option<usize>,
) -> Result<Report<LoopList>> {
    let scope = function.map(|function| Scope::new(selection, function, callers)).transpose()?;
    let tables = &selection.profile.tables;
    let Found { mut loops, incomplete } = find(selection, scope.as_ref(), &Decoded::new(tables));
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
        scope.each_hit(selection, |hit| total.add((), hit.weighted));
        total.get(&())
    });
    let function = scope.map(|scope| tables.functions[scope.function].name.clone());
    let has_code =
        tables.symbols.iter().flat_map(|symbol| &symbol.pieces).any(|piece| !piece.code.is_empty());
    Ok(Report::new(selection, LoopList { function, scope_total, loops, omitted, incomplete, has_code }))
}

pub(crate) struct Found {
    /// Each after the one around it.
    pub loops: Vec<SourceLoop>,
    /// The functions that may have more.
    pub incomplete: Vec<String>,
}

/// A copy of a source loop: its symbol, and its number among the loops there.
type LoopCopy = (SymbolId, usize);

/// The loops in scope, or without a scope all that have a cost.
pub(crate) fn find<'p>(selection: &Selection<'p>, scope: Option<&Scope>, decoded: &Decoded<'p>) -> Found {
    let (recording, tables) = (&selection.profile.recording, &selection.profile.tables);
    let instances = scope.map(|scope| scope.instances(selection));
    let searched: BTreeSet<SymbolId> = match &instances {
        Some(instances) => instances.iter().map(|(symbol, _)| *symbol).collect(),
        None => {
            let sampled = selection.stacks.iter().flat_map(|weighted| recording.locations_of(weighted.stack));
            sampled.map(|location| tables.resolved[location].symbol).collect()
        }
    };
    let named = decoded.all(selection, &searched);
    let costs = Costs::of(selection, scope, &named);

    let mut groups = FxHashMap::<Key, Vec<LoopCopy>>::default();
    let mut outer_loops = FxHashSet::default();
    for (symbol, named) in &named {
        for (number, LoopName { chain, .. }) in named.names.iter().enumerate() {
            let is_listed = match &instances {
                Some(instances) => chain.iter().any(|frame| instances.contains(&(*symbol, frame.instance))),
                None => costs.totals.get(&named.key(number)) > 0,
            };
            if is_listed {
                groups.entry(named.key(number)).or_default().push((*symbol, number));
            }
            outer_loops.extend(named.path(number).into_iter().rev().skip(1));
        }
    }
    let rows = groups.into_iter().map(|(key, copies)| {
        let group = Group { key, copies, named: &named, costs: &costs };
        let (path, own) = group.place(selection);
        let row = group.row(tables, path.len(), own, outer_loops.contains(&key));
        let order = Vec::from_iter(path.into_iter().map(|Key { function, at, symbol, number }| {
            let is_inlined = Some(function) != scope.map(|scope| scope.function);
            (is_inlined, at, function, symbol, number)
        }));
        (order, row)
    });
    let incomplete = named.values().filter(|named| !named.loops.is_whole);
    let incomplete = incomplete.map(|named| symbols::root(tables, named.code.symbol).name.clone());
    Found {
        loops: BTreeMap::from_iter(rows).into_values().collect(),
        incomplete: BTreeSet::from_iter(incomplete).into_iter().collect(),
    }
}

/// All the copies of one source loop.
struct Group<'a, 'p> {
    key: Key,
    copies: Vec<LoopCopy>,
    named: &'a BTreeMap<SymbolId, &'a Named<'p>>,
    costs: &'a Costs,
}

impl Group<'_, '_> {
    /// The source loops from the outermost in to this one, and whether it is own code.
    fn place(&self, selection: &Selection) -> (Vec<Key>, bool) {
        // A peeled copy lies outside the loop around it, and another instance may lie anywhere. So it is
        // the deepest copy in the costliest instance that counts.
        let placed = self.copies.iter().map(|&(symbol, number)| {
            let named = self.named[&symbol];
            let (path, frame) = (named.path(number), named.frame(number));
            (self.costs.by_instance.get(&(self.key, symbol, frame.instance)), path, frame)
        });
        placed
            .max_by_key(|(cost, path, _)| (*cost, path.len()))
            .map(|(_, path, frame)| (path, selection.ownership.is_own(&selection.profile.tables, frame)))
            .unwrap_or_default()
    }

    fn row(&self, tables: &SymbolTables, depth: usize, own: bool, has_inner_loops: bool) -> SourceLoop {
        let Key { function, at, .. } = self.key;
        let copies = self.machine_loops();
        SourceLoop {
            function: tables.functions[function].name.clone(),
            at: Position::of(tables, at),
            text: listing::text_of(tables, at),
            depth,
            self_cost: copies.iter().map(|copy| copy.self_cost).sum(),
            total: self.costs.totals.get(&self.key),
            vector_bits: copies.first().map_or(0, |copy| copy.vector_bits),
            has_inner_loops,
            own,
            calls: self.calls(),
            copies,
            lines: self.lines(tables),
            link: (function, at),
        }
    }

    /// The costliest first.
    fn machine_loops(&self) -> Vec<MachineLoop> {
        let mut machine_loops = Vec::from_iter(self.copies.iter().map(|&(symbol, number)| {
            let Named { code, loops, .. } = self.named[&symbol];
            let each = &loops.loops[number];
            MachineLoop {
                symbol,
                address: code.instructions[each.header].instruction.address,
                instructions: each.own.len(),
                self_cost: self.costs.selves.get(&(symbol, number)),
                vector_bits: each.vector_bits,
            }
        }));
        machine_loops.sort_by_key(|copy| Reverse((copy.self_cost, copy.vector_bits)));
        machine_loops
    }

    /// Sampled or not, the costliest first.
    fn calls(&self) -> Vec<Call> {
        let sampled = self.costs.calls.iter().filter(|((key, _), _)| *key == self.key);
        let mut totals = BTreeMap::from_iter(sampled.map(|((_, name), cost)| (name.clone(), cost)));
        let mut has_call = false;
        for &(symbol, number) in &self.copies {
            let Named { code, loops, .. } = self.named[&symbol];
            let instructions =
                loops.loops[number].own.iter().map(|index| &code.instructions[*index].instruction);
            for call in instructions.filter(|each| each.flow() == Flow::Call) {
                has_call = true;
                if let Some(name) = code.target_name(call) {
                    totals.entry(name).or_default();
                }
            }
        }
        if has_call && totals.is_empty() {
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
            let Named { code, loops, names } = self.named[&symbol];
            let (each, name) = (&loops.loops[number], &names[number]);
            for placed in each.own.iter().map(|index| &code.instructions[*index]) {
                if tables.function_of(&code.symbol.instances[placed.instance]) == self.key.function {
                    lines.written.insert(placed.at);
                } else {
                    lines.inlined.insert(placed.at);
                }
            }
            lines.tests.extend(name.chain.iter().take(name.naming + 1).map(|frame| frame.at));
            lines
                .tests
                .extend(each.controls.iter().chain([&each.header]).map(|index| code.instructions[*index].at));
        }
        lines
    }
}
