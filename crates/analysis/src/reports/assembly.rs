//! Lists the instructions of a function, each with its cost and its inline chain.

use super::Position;
use super::branches::Outcomes;
use crate::queries::scope::{CostKind, Scope};
use crate::queries::select::Selection;
use crate::queries::symbols;
use crate::queries::tally::Tally;
use callsite_binary::arch::{Flow, Printer, Syntax};
use callsite_binary::disassembly::{Code, LocatedInstruction};
use callsite_profile::names::{self, Name};
use callsite_profile::{Address, Frame, InstanceId, LocationId, SourceLine, SymbolId, SymbolTables, Target};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, Serialize)]
pub struct Instruction {
    pub address: u64,
    pub text: String,
    pub cost: u64,
    /// The cost of the function that the instruction calls.
    pub calls: u64,
    /// The cost in each of the profile's other events.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_costs: Vec<u64>,
    /// The inline chain, the innermost step first.
    pub chain: Vec<Step>,
    /// The index in `chain` of the step whose line the instruction is listed under.
    pub owner: usize,
    pub symbol: String,
    /// Whether the instruction is in a part of the symbol that the compiler moved away from its entry, such as `.cold`.
    pub cold: bool,
    /// The address that the instruction jumps to, if that is within its symbol.
    pub jumps_to: Option<u64>,
    /// The machine code, in hexadecimal.
    pub bytes: String,
    /// What the branch records say about the instruction.
    #[serde(flatten)]
    pub outcomes: Option<Outcomes>,
    #[serde(skip)]
    pub symbol_id: SymbolId,
    /// Whether instructions that are not listed lie between this one and the one before it.
    #[serde(skip)]
    pub after_gap: bool,
}

/// One function of an inline chain, with the line that it is at.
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

/// The name of a jump's or call's target, such as `parse.cold+0x10`.
fn target_name(target: &Target) -> String {
    let offset = if target.offset > 0 { format!("+{:#x}", target.offset) } else { String::new() };
    Name::of_symbol(&target.name).short + names::clone_suffix(&target.name) + &offset
}

/// Returns the instruction's text, and the address that it jumps to if that is within its symbol.
pub(crate) fn text(
    code: &Code,
    LocatedInstruction { instruction, bytes, .. }: &LocatedInstruction,
    printer: &mut Printer,
) -> (String, Option<u64>) {
    let jumps_to = instruction
        .destination()
        .filter(|to| instruction.flow() != Flow::Call && code.index_of(*to).is_some());
    let target = code.target_of(instruction).filter(|_| jumps_to.is_none()).map(target_name);
    (printer.text(instruction, bytes, target.as_deref()), jumps_to)
}

/// The costs in scope, keyed by location and by whether the cost is that of a call made there.
pub(crate) fn costs(
    selection: &Selection,
    scope: &Scope,
    propagate: bool,
    keeps: &dyn Fn(SourceLine) -> bool,
) -> Tally<(LocationId, bool)> {
    let mut costs = Tally::default();
    scope.for_each_hit(selection, |hit| {
        if (propagate || hit.kind != CostKind::Inlined) && keeps(hit.frame.at) {
            costs.add((hit.location, hit.kind == CostKind::Calls), hit.weighted);
        }
    });
    costs
}

/// The costs at one address.
#[derive(Clone)]
struct AddressCosts {
    cost: u64,
    /// The cost of the function that is called from the address.
    calls: u64,
    /// The cost in each of the other events, without that of calls.
    others: Vec<u64>,
    /// Whether the costs are of a tail call that any of several jumps may have made. They then have no real address.
    is_ambiguous: bool,
}

impl AddressCosts {
    fn zero(other_events: usize) -> Self {
        Self { cost: 0, calls: 0, others: vec![0; other_events], is_ambiguous: false }
    }

    fn add(&mut self, more: &Self) {
        self.cost += more.cost;
        self.calls += more.calls;
        for (sum, cost) in self.others.iter_mut().zip(&more.others) {
            *sum += cost;
        }
    }
}

/// The costs at the sampled addresses of each symbol.
fn costs_by_symbol(
    selection: &Selection,
    others: &[Selection],
    scope: &Scope,
    options: &Options,
) -> BTreeMap<SymbolId, BTreeMap<u64, AddressCosts>> {
    let (recording, tables) = (&selection.profile.recording, &selection.profile.tables);
    let mut symbols = BTreeMap::<SymbolId, BTreeMap<u64, AddressCosts>>::new();
    let numbered = others.iter().enumerate().map(|(other, selection)| (Some(other), selection));
    for (other, selection) in std::iter::once((None, selection)).chain(numbered) {
        for (&(location, is_call), cost) in costs(selection, scope, options.propagate, options.keeps).iter() {
            if is_call && other.is_some() {
                continue;
            }
            let addresses = symbols.entry(tables.resolved[location].symbol).or_default();
            let address = recording.locations[location].address;
            let costs = addresses.entry(address.number()).or_insert_with(|| AddressCosts::zero(others.len()));
            costs.is_ambiguous = matches!(address, Address::AmbiguousTailCall(_));
            match other {
                Some(other) => costs.others[other] += cost,
                None if is_call => costs.calls += cost,
                None => costs.cost += cost,
            }
        }
    }
    symbols
}

/// Lists the instructions in scope symbol by symbol, the costliest symbol first. `others` holds the same selection for
/// each of the other events.
pub fn instructions(
    selection: &Selection,
    others: &[Selection],
    scope: &Scope,
    options: &Options,
) -> Vec<Instruction> {
    let tables = &selection.profile.tables;
    let instances = scope.instances(selection);
    let mut by_symbol = costs_by_symbol(selection, others, scope, options);
    for (symbol, _) in &instances {
        by_symbol.entry(*symbol).or_default();
    }
    let mut by_symbol = Vec::from_iter(by_symbol);
    by_symbol.sort_by_cached_key(|(_, sampled)| {
        Reverse(sampled.values().map(|costs| u128::from(costs.cost) + u128::from(costs.calls)).sum::<u128>())
    });

    let mut printer = Printer::new(options.syntax);
    let mut rows = Vec::new();
    for (symbol, sampled) in by_symbol {
        let code = Code::of(&selection.profile.recording, &tables.symbols[symbol]);
        let symbol_name = symbols::name(tables, code.symbol);
        let row = |address, text, chain: &[Frame], owner, costs: AddressCosts| Instruction {
            address,
            text,
            cost: costs.cost,
            calls: costs.calls,
            other_costs: costs.others,
            chain: steps(tables, chain),
            owner,
            symbol: symbol_name.clone(),
            cold: false,
            jumps_to: None,
            bytes: String::new(),
            outcomes: None,
            symbol_id: symbol,
            after_gap: false,
        };

        let mut in_order = Vec::from_iter(code.instructions.iter().enumerate());
        in_order.sort_by_key(|(_, placed)| placed.piece);
        let counts =
            scope.branches(selection).map(|branches| branches.counts(selection.profile, symbol, &code));
        let mut after_gap = false;
        for (index, placed) in in_order {
            let instruction = &placed.instruction;
            let mut costs = AddressCosts::zero(others.len());
            for (_, more) in sampled.range(instruction.address..instruction.end()) {
                costs.add(more);
            }
            let chain = Vec::from_iter(tables.chain_from(symbol, placed.instance, placed.at));
            // A real call in inlined code belongs to the line that the code is inlined at, even without propagation.
            let max_depth = if options.propagate || costs.calls > 0 { chain.len() } else { 1 };
            let owns = |frame: &Frame| {
                frame.function == scope.function
                    && instances.contains(&(symbol, frame.instance))
                    && (options.keeps)(frame.at)
            };
            let Some(owner) = chain[..max_depth].iter().position(owns) else {
                after_gap = true;
                continue;
            };
            let (text, jumps_to) = text(&code, placed, &mut printer);
            rows.push(Instruction {
                cold: placed.piece > 0,
                jumps_to,
                bytes: hex::encode(placed.bytes),
                outcomes: counts
                    .as_ref()
                    .and_then(|counts| Outcomes::of(selection.profile, &code, counts, index)),
                after_gap,
                ..row(instruction.address, text, &chain, owner, costs)
            });
            after_gap = false;
        }
        let chain = Vec::from_iter(tables.chain_from(symbol, InstanceId(0), SourceLine::default()));
        let without_code = sampled.iter().filter(|(address, _)| code.index_of(**address).is_none());
        let reason = code.no_decoder.map_or("the profile has no code here".to_owned(), |why| why.to_string());
        rows.extend(without_code.map(|(address, costs)| {
            let reason = if costs.is_ambiguous { "a tail call by one of several jumps" } else { &reason };
            row(*address, format!("({reason})"), &chain, 0, costs.clone())
        }));
    }
    rows
}

fn steps(tables: &SymbolTables, chain: &[Frame]) -> Vec<Step> {
    chain
        .iter()
        .map(|frame| Step {
            function: tables.functions[frame.function].name.clone(),
            at: Position::of(tables, frame.at),
        })
        .collect()
}
