//! `loops`: the cost of each source loop, with all the copies that the compiler made of it.

use super::loop_names::{LoopName, Namer};
use super::scope::Scope;
use super::tally::Tally;
use super::{Omitted, Position, Report, Selection, listing};
use crate::arch::Flow;
use crate::code::{Code, Loops};
use crate::names::Name;
use crate::profile::{Frame, FunctionId, InstanceId, Program, SourceLine, SymbolId, Table, Target};
use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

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
#[cfg_attr(test, derive(ts_rs::TS))]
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
    /// A compiler's remark may name any of these: the lines of its own function, those of the code
    /// inlined into it, and among both those that make it go round.
    #[serde(skip)]
    pub(super) written: BTreeSet<SourceLine>,
    #[serde(skip)]
    pub(super) inlined: BTreeSet<SourceLine>,
    #[serde(skip)]
    pub(super) tests: BTreeSet<SourceLine>,
    #[serde(skip)]
    pub link: (FunctionId, SourceLine),
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "CallInLoop"))]
pub struct Call {
    pub name: String,
    pub total: u64,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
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

/// Loops without a line are told apart by where they are, and those on one line by their nesting.
type Key = (FunctionId, SourceLine, (Option<SymbolId>, usize));

/// The loops of one symbol, with a name for each.
struct Named<'p> {
    code: Code<'p>,
    loops: Loops,
    names: Vec<LoopName>,
}

/// Each symbol is decoded when it is first needed.
pub(super) struct Decoded<'p>(Table<SymbolId, OnceLock<Named<'p>>>);

impl<'p> Decoded<'p> {
    pub fn new(program: &Program) -> Self {
        Self(program.symbols.iter().map(|_| OnceLock::new()).collect())
    }

    fn named(&self, selection: &Selection<'p>, namer: &mut Namer, symbol: SymbolId) -> &Named<'p> {
        self.0[symbol].get_or_init(|| {
            let code = Code::of(&selection.profile.program.symbols[symbol]);
            let loops = Loops::of(&code);
            let names = namer.names(symbol, &code, &loops);
            Named { code, loops, names }
        })
    }

    pub fn code(&self, selection: &Selection<'p>, symbol: SymbolId) -> &Code<'p> {
        &self.named(selection, &mut Namer::new(selection), symbol).code
    }
}

impl Named<'_> {
    fn frame(&self, number: usize) -> &Frame {
        self.names[number].frame()
    }

    fn key(&self, number: usize) -> Key {
        let frame = self.frame(number);
        let around = self.outwards(Some(number)).skip(1).filter(|outer| self.frame(*outer).at == frame.at);
        let level = around.take(self.names[number].statements.saturating_sub(1)).count();
        (
            frame.function,
            frame.at,
            if frame.at.line.is_none() { (Some(frame.symbol), number) } else { (None, level) },
        )
    }

    /// The loop and those around it.
    fn outwards(&self, innermost: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(innermost, |number| self.loops.loops[*number].parent)
    }

    /// The source loops from the outermost in. A compiler can nest two copies of one.
    fn path(&self, number: usize) -> Vec<Key> {
        let mut path = Vec::new();
        for key in
            Vec::from_iter(self.outwards(Some(number))).into_iter().rev().map(|number| self.key(number))
        {
            path.truncate(path.iter().position(|outer| *outer == key).unwrap_or(path.len()));
            path.push(key);
        }
        path
    }
}

#[derive(Default)]
struct Costs {
    selves: Tally<(SymbolId, usize)>,
    totals: Tally<Key>,
    by_instance: Tally<(Key, SymbolId, InstanceId)>,
    calls: Tally<(Key, String)>,
}

pub fn loops(
    selection: &Selection,
    function: Option<&str>,
    callers: &[String],
    limit: Option<usize>,
) -> Result<Report<LoopList>> {
    let scope = function.map(|function| Scope::new(selection, function, callers)).transpose()?;
    let (mut loops, incomplete) = find(selection, scope.as_ref(), &Decoded::new(&selection.profile.program));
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
    let function = scope.map(|scope| selection.profile.program.functions[scope.function].name.clone());

    let has_code = selection
        .profile
        .program
        .symbols
        .iter()
        .flat_map(|symbol| &symbol.pieces)
        .any(|piece| !piece.code.is_empty());
    Ok(Report::new(selection, LoopList { function, scope_total, loops, omitted, incomplete, has_code }))
}

/// The loops in scope, each after the one around it, or without a scope all that have a cost. Also
/// the functions that may have more.
pub(super) fn find<'p>(
    selection: &Selection<'p>,
    scope: Option<&Scope>,
    decoded: &Decoded<'p>,
) -> (Vec<SourceLoop>, Vec<String>) {
    let (recording, program) = (&selection.profile.recording, &selection.profile.program);
    let instances = scope.map(|scope| scope.instances(selection));
    let sampled = || {
        selection
            .stacks
            .iter()
            .flat_map(|weighted| recording.locations_of(weighted.stack))
            .map(|at| program.places[at].symbol)
    };
    let symbols: BTreeSet<SymbolId> = instances
        .as_ref()
        .map_or_else(|| sampled().collect(), |all| all.iter().map(|(symbol, _)| *symbol).collect());
    let name = |namer: &mut Namer, symbol: &SymbolId| (*symbol, decoded.named(selection, namer, *symbol));
    let named: BTreeMap<SymbolId, &Named> =
        symbols.par_iter().map_init(|| Namer::new(selection), name).collect();
    let costs = tally(selection, scope, &named);

    let mut groups = FxHashMap::<Key, Vec<(SymbolId, usize)>>::default();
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
        let (path, row) = row(selection, key, &copies, &named, &costs);
        let order = Vec::from_iter(path.into_iter().map(|(function, at, place)| {
            (Some(function) != scope.map(|scope| scope.function), at, function, place)
        }));
        (order, SourceLoop { has_inner_loops: outer_loops.contains(&key), ..row })
    });
    let rows = BTreeMap::from_iter(rows).into_values().collect();
    let incomplete = named.values().filter(|named| !named.loops.is_whole);
    let incomplete = incomplete.map(|named| {
        program.functions[program.function_of(&named.code.symbol.instances[InstanceId(0)])].name.clone()
    });
    (rows, BTreeSet::from_iter(incomplete).into_iter().collect())
}

fn target_name(target: &Target) -> String {
    Name::of_symbol(&target.name).short
}

fn tally(selection: &Selection, scope: Option<&Scope>, named: &BTreeMap<SymbolId, &Named>) -> Costs {
    let (recording, program) = (&selection.profile.recording, &selection.profile.program);
    let mut costs = Costs::default();
    for weighted in &selection.stacks {
        let frames = scope
            .filter(|scope| scope.is_narrowed())
            .map(|_| Vec::from_iter(selection.profile.frames(weighted.stack)));
        let (mut callee, mut frames_passed) = (None::<FunctionId>, 0);
        for location in recording.locations_of(weighted.stack) {
            let symbol = program.places[location].symbol;
            frames_passed += frames.as_ref().map_or(0, |_| program.chain(location).count());
            let inside = named
                .get(&symbol)
                .and_then(|named| Some((named, named.code.index_of(recording.locations[location].address)?)));
            if let Some((named, index)) = inside {
                for (level, number) in named.outwards(named.loops.innermost[index]).enumerate() {
                    let chain = &named.names[number].chain;
                    let is_in_scope = |scope: &Scope| {
                        let real_callers = frames.as_ref().map_or(&[][..], |frames| &frames[frames_passed..]);
                        let mut own_frames =
                            chain.iter().enumerate().filter(|(_, frame)| frame.function == scope.function);
                        own_frames.any(|(depth, _)| {
                            !scope.is_narrowed()
                                || scope.admits(&[&chain[depth + 1..], real_callers].concat())
                        })
                    };
                    if scope.is_none_or(is_in_scope) {
                        let key = named.key(number);
                        costs.totals.add(key, weighted);
                        costs.by_instance.add((key, symbol, named.frame(number).instance), weighted);
                        match callee {
                            None if level == 0 => costs.selves.add((symbol, number), weighted),
                            Some(callee) if level == 0 => {
                                // By the name in the code. What runs may be the end of a chain of stubs and tail calls.
                                let target = named
                                    .code
                                    .target_of(&named.code.instructions[index].instruction)
                                    .map(target_name);
                                costs.calls.add(
                                    (key, target.unwrap_or_else(|| program.functions[callee].name.clone())),
                                    weighted,
                                );
                            }
                            _ => {}
                        }
                    }
                }
            }
            callee = Some(program.function_of(&program.symbols[symbol].instances[InstanceId(0)]));
        }
    }
    costs
}

/// Also the source loops that it is in, and itself.
fn row(
    selection: &Selection,
    key: Key,
    copies: &[(SymbolId, usize)],
    named: &BTreeMap<SymbolId, &Named>,
    costs: &Costs,
) -> (Vec<Key>, SourceLoop) {
    let program = &selection.profile.program;
    // A peeled copy lies outside the loop around it, and another instance may lie anywhere.
    let placed = copies.iter().map(|&(symbol, number)| {
        let (named, path) = (&named[&symbol], named[&symbol].path(number));
        (
            (costs.by_instance.get(&(key, symbol, named.frame(number).instance)), path.len()),
            path,
            named.frame(number),
        )
    });
    let (path, own) = placed
        .max_by_key(|(rank, ..)| *rank)
        .map(|(_, path, frame)| (path, selection.ownership.is_own(program, frame)))
        .unwrap_or_default();

    let mut calls: BTreeMap<String, u64> = costs
        .calls
        .iter()
        .filter(|((of, _), _)| *of == key)
        .map(|((_, name), cost)| (name.clone(), cost))
        .collect();
    let (mut tests, mut written, mut inlined) = (BTreeSet::new(), BTreeSet::from([key.1]), BTreeSet::new());
    let (mut machine_loops, mut has_call) = (Vec::new(), false);
    for &(symbol, number) in copies {
        let Named { code, loops, names } = &named[&symbol];
        let each = &loops.loops[number];
        let calling = each
            .own
            .iter()
            .map(|index| &code.instructions[*index].instruction)
            .filter(|each| each.flow() == Flow::Call);
        for target in calling.filter_map(|instruction| code.target_of(instruction)) {
            calls.entry(target_name(target)).or_default();
        }
        has_call |= each.own.iter().any(|index| code.instructions[*index].instruction.flow() == Flow::Call);
        for placed in each.own.iter().map(|index| &code.instructions[*index]) {
            let is_written = program.function_of(&code.symbol.instances[placed.instance]) == key.0;
            if is_written { &mut written } else { &mut inlined }.insert(placed.at);
        }
        tests.extend(names[number].chain.iter().take(names[number].naming + 1).map(|frame| frame.at));
        tests.extend(each.controls.iter().chain([&each.header]).map(|index| code.instructions[*index].at));
        machine_loops.push(MachineLoop {
            symbol,
            address: code.instructions[each.header].instruction.address,
            instructions: each.own.len(),
            self_cost: costs.selves.get(&(symbol, number)),
            vector_bits: each.vector_bits,
        });
    }
    if has_call && calls.is_empty() {
        calls.insert("[through a pointer]".to_owned(), 0);
    }
    machine_loops.sort_by_key(|copy| Reverse((copy.self_cost, copy.vector_bits)));
    let mut calls = Vec::from_iter(calls.into_iter().map(|(name, total)| Call { name, total }));
    calls.sort_by_key(|call| Reverse(call.total));
    let (function, at, _) = key;
    let row = SourceLoop {
        function: program.functions[function].name.clone(),
        at: Position::of(program, at),
        text: listing::text_of(program, at),
        depth: path.len(),
        self_cost: machine_loops.iter().map(|copy| copy.self_cost).sum(),
        total: costs.totals.get(&key),
        vector_bits: machine_loops.first().map_or(0, |copy| copy.vector_bits),
        has_inner_loops: false,
        own,
        calls,
        copies: machine_loops,
        written,
        inlined,
        tests,
        link: (function, at),
    };
    (path, row)
}
