//! A function's instructions, each with its cost and its chain.

use super::Position;
use crate::queries::scope::{Kind, Scope};
use crate::queries::select::Selection;
use crate::queries::symbols;
use crate::queries::tally::Tally;
use callsite_binary::arch::{Flow, Printer, Syntax};
use callsite_binary::disassembly::{Code, Placed};
use callsite_profile::names;
use callsite_profile::names::Name;
use callsite_profile::{Frame, InstanceId, LocationId, SourceLine, SymbolId, SymbolTables, Target};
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

/// The instruction as it is listed, and where it jumps to within its symbol.
pub(crate) fn text(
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
pub(crate) fn costs(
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

/// The costs at one address.
#[derive(Clone)]
struct Spent {
    cost: u64,
    /// In the function that it calls.
    calls: u64,
    /// One for each of the other events.
    others: Vec<u64>,
}

impl Spent {
    fn nothing(other_events: usize) -> Self {
        Self { cost: 0, calls: 0, others: vec![0; other_events] }
    }

    fn add(&mut self, more: &Self) {
        self.cost += more.cost;
        self.calls += more.calls;
        self.others.iter_mut().zip(&more.others).for_each(|(sum, cost)| *sum += cost);
    }
}

/// The sampled addresses of each symbol.
fn spent_by_symbol(
    selection: &Selection,
    others: &[Selection],
    scope: &Scope,
    options: &Options,
) -> BTreeMap<SymbolId, BTreeMap<u64, Spent>> {
    let (recording, tables) = (&selection.profile.recording, &selection.profile.tables);
    let mut symbols = BTreeMap::<SymbolId, BTreeMap<u64, Spent>>::new();
    let numbered = others.iter().enumerate().map(|(other, selection)| (Some(other), selection));
    for (other, selection) in std::iter::once((None, selection)).chain(numbered) {
        for (&(location, is_call), cost) in costs(selection, scope, options.propagate, options.keeps).iter() {
            if is_call && other.is_some() {
                continue;
            }
            let addresses = symbols.entry(tables.resolved[location].symbol).or_default();
            let address = recording.locations[location].address.number();
            let spent = addresses.entry(address).or_insert_with(|| Spent::nothing(others.len()));
            match other {
                Some(other) => spent.others[other] += cost,
                None if is_call => spent.calls += cost,
                None => spent.cost += cost,
            }
        }
    }
    symbols
}

/// Symbol by symbol, the costliest first. `others` are the same samples of the other events.
pub fn instructions(
    selection: &Selection,
    others: &[Selection],
    scope: &Scope,
    options: &Options,
) -> Vec<Instruction> {
    let tables = &selection.profile.tables;
    let instances = scope.instances(selection);
    let mut by_symbol = spent_by_symbol(selection, others, scope, options);
    for (symbol, _) in &instances {
        by_symbol.entry(*symbol).or_default();
    }
    let mut by_symbol = Vec::from_iter(by_symbol);
    by_symbol.sort_by_cached_key(|(_, sampled)| {
        Reverse(sampled.values().map(|spent| u128::from(spent.cost) + u128::from(spent.calls)).sum::<u128>())
    });

    let mut printer = Printer::new(options.syntax);
    let mut rows = Vec::new();
    for (symbol, sampled) in by_symbol {
        let code = Code::of(&tables.symbols[symbol]);
        let symbol_name = symbols::name(tables, code.symbol);
        let row = |address, text, chain: &[Frame], owner, spent: Spent| Instruction {
            address,
            text,
            cost: spent.cost,
            calls: spent.calls,
            other_costs: spent.others,
            chain: steps(tables, chain),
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
            let mut spent = Spent::nothing(others.len());
            sampled.range(instruction.address..instruction.end()).for_each(|(_, more)| spent.add(more));
            let chain = Vec::from_iter(tables.chain_from(symbol, placed.instance, placed.at));
            // A call that is inlined at a line is that line's call, with or without propagation.
            let reach = if options.propagate || spent.calls > 0 { chain.len() } else { 1 };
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
            rows.push(Instruction {
                cold: placed.piece > 0,
                jumps_to,
                bytes: hex::encode(placed.bytes),
                after_gap: std::mem::take(&mut after_gap),
                ..row(instruction.address, text, &chain, owner, spent)
            });
        }
        let chain = Vec::from_iter(tables.chain_from(symbol, InstanceId(0), SourceLine::default()));
        let without_code = sampled.iter().filter(|(address, _)| code.index_of(**address).is_none());
        rows.extend(without_code.map(|(address, spent)| {
            row(*address, "(the profile has no code here)".to_owned(), &chain, 0, spent.clone())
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
