//! A function's instructions, each with its cost and its chain.

use super::scope::{Kind, Scope};
use super::tally::Tally;
use super::{Position, Selection};
use crate::arch::{Flow, Printer, Syntax};
use crate::code::{Code, Placed};
use crate::names::{self, Name};
use crate::profile::{Frame, InstanceId, LocationId, Program, SourceLine, Symbol, SymbolId, Target};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, Serialize)]
pub struct Instruction {
    pub address: u64,
    pub text: String,
    pub cost: u64,
    /// The cost of the function that it calls.
    pub calls: u64,
    /// The cost in each of the profile's other events.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_costs: Vec<u64>,
    /// Innermost first.
    pub chain: Vec<Step>,
    /// The step of the chain whose line owns it.
    pub owner: usize,
    pub symbol: String,
    /// Whether it is in a part that the compiler moved away from its symbol's entry.
    pub cold: bool,
    /// Where it jumps to, within its symbol.
    pub jumps_to: Option<u64>,
    pub bytes: String,
    #[serde(skip)]
    pub symbol_id: SymbolId,
    /// Whether other code lies between it and the one before it.
    #[serde(skip)]
    pub after_gap: bool,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub function: String,
    #[serde(flatten)]
    pub at: Position,
}

pub struct Options<'a> {
    pub propagate: bool,
    pub syntax: Syntax,
    /// Whether a line's instructions are wanted.
    pub keeps: &'a dyn Fn(SourceLine) -> bool,
}

fn target_name(target: &Target) -> String {
    let offset = if target.offset > 0 { format!("+{:#x}", target.offset) } else { String::new() };
    Name::of_symbol(&target.name).short + names::clone_suffix(&target.name) + &offset
}

pub(super) fn symbol_name(program: &Program, symbol: &Symbol) -> String {
    let root = &program.functions[program.function_of(&symbol.instances[InstanceId(0)])].name;
    root.clone() + symbol.linkage_name.as_deref().map_or("", names::clone_suffix)
}

/// Also where it jumps to, within its symbol.
pub(super) fn text(
    code: &Code,
    Placed { instruction, bytes, .. }: &Placed,
    printer: &mut Printer,
) -> (String, Option<u64>) {
    let jumps_to = instruction
        .destination()
        .filter(|to| instruction.flow() != Flow::Call && code.index_of(*to).is_some());
    let target = code.target_of(instruction).filter(|_| jumps_to.is_none()).map(target_name);
    (printer.text(instruction, bytes, target.as_deref()), jumps_to)
}

/// By location, and by whether that is a call that is running.
pub(super) fn costs(
    selection: &Selection,
    scope: &Scope,
    propagate: bool,
    keeps: &dyn Fn(SourceLine) -> bool,
) -> Tally<(LocationId, bool)> {
    let mut costs = Tally::default();
    scope.each_hit(selection, |hit| {
        if (propagate || hit.kind != Kind::Inlined) && keeps(hit.frame.at) {
            costs.add((hit.location, hit.kind == Kind::Calls), hit.weighted);
        }
    });
    costs
}

/// Symbol by symbol, the costliest first. `others` are the same samples of the other events.
pub fn instructions(
    selection: &Selection,
    others: &[Selection],
    scope: &Scope,
    options: &Options,
) -> Vec<Instruction> {
    let (recording, program) = (&selection.profile.recording, &selection.profile.program);
    let instances = scope.instances(selection);
    // For each symbol and address: its cost, that of its call, and its costs in the other events.
    let mut sampled: BTreeMap<SymbolId, BTreeMap<u64, Vec<u64>>> =
        instances.iter().map(|(symbol, _)| (*symbol, BTreeMap::new())).collect();
    for (number, selection) in std::iter::once(selection).chain(others).enumerate() {
        for (&(location, is_call), cost) in costs(selection, scope, options.propagate, options.keeps)
            .iter()
            .filter(|((_, is_call), _)| number == 0 || !is_call)
        {
            let symbol = sampled.entry(program.places[location].symbol).or_default();
            let columns = symbol
                .entry(recording.locations[location].address)
                .or_insert_with(|| vec![0; others.len() + 2]);
            columns[if number == 0 { usize::from(is_call) } else { number + 1 }] += cost;
        }
    }
    let mut symbols = Vec::from_iter(sampled);
    symbols.sort_by_cached_key(|(_, sampled)| {
        Reverse(sampled.values().map(|columns| u128::from(columns[0]) + u128::from(columns[1])).sum::<u128>())
    });

    let mut printer = Printer::new(options.syntax);
    let mut rows = Vec::new();
    for (symbol, sampled) in symbols {
        let code = Code::of(&program.symbols[symbol]);
        let symbol_name = symbol_name(program, code.symbol);
        let row = |address, text, chain: &[Frame], owner, columns: &[u64]| Instruction {
            address,
            text,
            cost: columns[0],
            calls: columns[1],
            other_costs: columns[2..].to_vec(),
            chain: steps(program, chain),
            owner,
            symbol: symbol_name.clone(),
            cold: false,
            jumps_to: None,
            bytes: String::new(),
            symbol_id: symbol,
            after_gap: false,
        };

        let mut in_order = Vec::from_iter(&code.instructions);
        in_order.sort_by_key(|placed| placed.piece);
        let mut after_gap = false;
        for placed in in_order {
            let instruction = &placed.instruction;
            let mut columns = vec![0; others.len() + 2];
            for (_, costs) in sampled.range(instruction.address..instruction.end()) {
                columns.iter_mut().zip(costs).for_each(|(sum, cost)| *sum += cost);
            }
            let chain = Vec::from_iter(program.chain_from(symbol, placed.instance, placed.at));
            // A call that is inlined at a line is that line's call, with or without propagation.
            let reach = if options.propagate || columns[1] > 0 { chain.len() } else { 1 };
            let owns = |frame: &Frame| {
                frame.function == scope.function
                    && instances.contains(&(symbol, frame.instance))
                    && (options.keeps)(frame.at)
            };
            let Some(owner) = chain[..reach].iter().position(owns) else {
                after_gap = true;
                continue;
            };
            let (text, jumps_to) = text(&code, placed, &mut printer);
            let (cold, bytes, after_gap) =
                (placed.piece > 0, hex::encode(placed.bytes), std::mem::take(&mut after_gap));
            rows.push(Instruction {
                cold,
                jumps_to,
                bytes,
                after_gap,
                ..row(instruction.address, text, &chain, owner, &columns)
            });
        }
        let chain = Vec::from_iter(program.chain_from(symbol, InstanceId(0), SourceLine::default()));
        let without_code = sampled.iter().filter(|(address, _)| code.index_of(**address).is_none());
        rows.extend(without_code.map(|(address, columns)| {
            row(*address, "(the profile has no code here)".to_owned(), &chain, 0, columns)
        }));
    }
    rows
}

fn steps(program: &Program, chain: &[Frame]) -> Vec<Step> {
    chain
        .iter()
        .map(|frame| Step {
            function: program.functions[frame.function].name.clone(),
            at: Position::of(program, frame.at),
        })
        .collect()
}
