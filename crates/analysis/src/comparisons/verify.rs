//! `verify`: measures how much of the cost ran in machine code that another binary has too.

use crate::queries::select::Selection;
use crate::queries::symbols;
use crate::reports::{Omitted, Position, Report};
use anyhow::{Context, Result, ensure};
use callsite_binary::Inventory;
use callsite_binary::disassembly::{CodeMatcher, Match};
use callsite_profile::address::ElfAddress;
use callsite_profile::names;
use callsite_profile::{Module, ModuleId, Piece, Symbol, SymbolId};
use rayon::prelude::*;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::Path;

/// When there are no names to go by, a function that is less similar than this counts as a different function.
const MIN_LIKENESS: f64 = 0.5;
/// The profile describes the shipped binary if at least this share of its cost ran in the same or equivalent code.
pub const MIN_TRUSTED_SHARE: f64 = 0.95;

#[derive(Debug, Serialize)]
pub struct Verification {
    /// The path of the shipped binary.
    pub shipped: String,
    /// The path of the profiled binary that it was compared with.
    pub module: String,
    pub same_build_id: bool,
    /// Whether the shipped binary has symbol names.
    pub has_names: bool,
    /// `same` divided by `compared`.
    pub same_share: f64,
    /// The self cost of the symbols that are the same in the shipped binary.
    pub same: u64,
    /// `equivalent` divided by `compared`.
    pub equivalent_share: f64,
    /// The self cost of the code that is the same in the shipped binary, or differs only in its registers, its stack
    /// slots and the order within its blocks.
    pub equivalent: u64,
    /// Whether `equivalent_share` is at least [`MIN_TRUSTED_SHARE`].
    pub trusted: bool,
    /// The self cost of the whole module.
    pub compared: u64,
    /// The selected cost that ran in other modules, and so was not compared.
    #[serde(skip)]
    pub in_other_modules: u64,
    /// The sampled symbols. Those that are not the same come first.
    pub functions: Vec<Row>,
    pub omitted: Omitted,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub name: String,
    #[serde(flatten)]
    pub at: Position,
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub verdict: Verdict,
    /// The part of the self cost that ran in the same or equivalent code.
    pub equivalent: u64,
    /// For a symbol with the same instructions, a function that it calls where the shipped one calls another.
    pub replaced_callee: Option<String>,
    /// For a symbol that differs, the share of its pairs of consecutive instructions that the shipped one has too.
    pub likeness: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Same,
    Different,
    Missing,
}

/// A symbol that has a self cost.
#[derive(Default)]
struct SampledSymbol {
    cost: u64,
    /// For the index of each piece that was sampled, the cost of each address in it.
    pieces: BTreeMap<usize, BTreeMap<u64, u64>>,
}

type Symbols = BTreeMap<SymbolId, SampledSymbol>;

pub struct Options<'a> {
    /// The end of the path of the module to compare.
    pub module: Option<&'a Path>,
    pub limit: Option<usize>,
    /// Whether the symbols that are the same are listed too.
    pub lists_same: bool,
}

pub fn verify(selection: &Selection, shipped: &Inventory, options: &Options) -> Result<Report<Verification>> {
    let (recording, tables) = (&selection.profile.recording, &selection.profile.tables);
    let mut modules = BTreeMap::<ModuleId, Symbols>::new();
    for weighted in &selection.stacks {
        let location = recording.stacks[weighted.stack].location;
        let (id, address) = (tables.resolved[location].symbol, recording.locations[location].address);
        let symbol = &tables.symbols[id];
        let sampled = modules.entry(symbol.module).or_default().entry(id).or_default();
        sampled.cost += weighted.amount.total;
        if let Some(ElfAddress(address)) = address.elf()
            && let Some(piece) = symbol.pieces.iter().position(|piece| piece.holds(address))
        {
            *sampled.pieces.entry(piece).or_default().entry(address).or_default() += weighted.amount.total;
        }
    }
    ensure!(!modules.is_empty(), "there are no samples to compare");
    ensure!(
        modules.values().flat_map(Symbols::values).any(|sampled| !sampled.pieces.is_empty()),
        "the profile holds no machine code. Record with callsite, or import a perf.data file beside its binaries"
    );

    ensure!(
        modules.keys().any(|id| recording.modules[*id].architecture == Some(shipped.architecture)),
        "{} is for another processor architecture than the code in the profile",
        shipped.path
    );

    let is_comparable =
        |symbol: &&Symbol| recording.modules[symbol.module].architecture == Some(shipped.architecture);
    let matcher = CodeMatcher::new(shipped, &Vec::from_iter(tables.symbols.iter().filter(is_comparable)));
    // The match of a symbol is that of its worst sampled piece.
    let find = |id: &SymbolId, sampled: &SampledSymbol| {
        let symbol = &tables.symbols[*id];
        // Each linker makes PLT stubs in its own way, so a stub is the same if the shipped binary imports its function.
        let import = symbol.linkage_name.as_ref().and_then(|name| name.strip_suffix(names::PLT_SUFFIX));
        if !is_comparable(&symbol) {
            Match::None
        } else if import.is_some_and(|name| shipped.imports.contains(name)) {
            Match::Same
        } else {
            sampled
                .pieces
                .keys()
                .map(|piece| matcher.find(symbol, &symbol.pieces[*piece]))
                .min()
                .unwrap_or(Match::None)
        }
    };
    let is_same = |id: &SymbolId, sampled: &SampledSymbol| find(id, sampled) == Match::Same;
    let module = pick_module(selection, &modules, shipped, options.module, &is_same)?;
    let symbols = &modules[&module];
    let compare = |(id, sampled): (&SymbolId, &SampledSymbol)| {
        let (symbol, found) = (&tables.symbols[*id], find(id, sampled));
        let pieces = sampled.pieces.iter().filter(|_| is_comparable(&symbol));
        let costs =
            pieces.map(|(piece, costs)| equivalent_cost(&matcher, symbol, &symbol.pieces[*piece], costs));
        let equivalent = if found == Match::Same { sampled.cost } else { costs.sum() };
        (symbol, sampled.cost, found, equivalent)
    };
    let compared_symbols: Vec<_> = symbols.par_iter().map(compare).collect();
    let unnamed = |symbol: &Symbol| !shipped.has_names || symbol.linkage_name.is_none();
    let without_namesake =
        compared_symbols.iter().filter(|(symbol, _, found, _)| *found != Match::Same && unnamed(symbol));
    let without_namesake: Vec<&Piece> =
        without_namesake.filter_map(|(symbol, ..)| symbol.pieces.first()).collect();
    let best_likeness = BTreeMap::from_iter(
        without_namesake.iter().map(|piece| piece.address).zip(matcher.likeness_of_any(&without_namesake)),
    );

    let mut functions =
        Vec::from_iter(compared_symbols.into_iter().map(|(symbol, self_cost, found, equivalent)| {
            let is_same = found == Match::Same;
            let replaced_callee = if let Match::OtherCallee(name) = found { Some(name) } else { None };
            let likeness = symbol.pieces.first().filter(|_| !is_same).and_then(|entry| {
                let namesake =
                    symbol.linkage_name.as_ref().and_then(|name| matcher.likeness_of_namesake(entry, name));
                namesake.or(best_likeness
                    .get(&entry.address)
                    .copied()
                    .filter(|likeness| *likeness >= MIN_LIKENESS))
            });
            let verdict = match likeness {
                _ if is_same => Verdict::Same,
                None if equivalent == 0 && replaced_callee.is_none() => Verdict::Missing,
                _ => Verdict::Different,
            };
            let at = Position::of(tables, symbols::root(tables, symbol).declared);
            Row {
                name: symbols::name(tables, symbol),
                at,
                self_cost,
                verdict,
                equivalent,
                replaced_callee,
                likeness,
            }
        }));
    functions.sort_by_key(|row| (row.verdict == Verdict::Same, std::cmp::Reverse(row.self_cost)));
    let compared: u64 = functions.iter().map(|row| row.self_cost).sum();
    let same = functions.iter().filter(|row| row.verdict == Verdict::Same).map(|row| row.self_cost).sum();
    let equivalent = functions.iter().map(|row| row.equivalent).sum();
    let equivalent_share = equivalent as f64 / compared.max(1) as f64;
    functions.retain(|row| options.lists_same || row.verdict != Verdict::Same);
    let module = &recording.modules[module];
    let verification = Verification {
        shipped: shipped.path.clone(),
        module: module.path.clone(),
        same_build_id: module.build_id.is_some() && module.build_id == shipped.build_id,
        has_names: shipped.has_names,
        same_share: same as f64 / compared.max(1) as f64,
        same,
        equivalent_share,
        equivalent,
        trusted: equivalent_share >= MIN_TRUSTED_SHARE,
        compared,
        in_other_modules: selection.amount().total.saturating_sub(compared),
        omitted: Omitted::cut(&mut functions, options.limit, |row| row.self_cost),
        functions,
    };
    let mut report = Report::new(selection, verification);
    let unknown: u64 =
        symbols.values().filter(|sampled| sampled.pieces.is_empty()).map(|sampled| sampled.cost).sum();
    if unknown > 0 {
        let share = callsite_profile::text::units::percent(unknown, compared);
        report
            .warnings
            .push(format!(
            "The profile lacks the code of {share} of this cost, which counts as missing. `callsite info` shows \
             what was found for the module."
        ));
    }
    Ok(report)
}

/// The part of the `costs` of a piece's addresses that ran in the same or equivalent code.
fn equivalent_cost(matcher: &CodeMatcher, symbol: &Symbol, piece: &Piece, costs: &BTreeMap<u64, u64>) -> u64 {
    if matcher.find(symbol, piece) == Match::Same {
        return costs.values().sum();
    }
    let ranges = matcher.find_equivalent(symbol, piece).into_iter().flatten();
    ranges.flat_map(|range| costs.range(range)).map(|(_, cost)| cost).sum()
}

/// Chooses the profiled module to compare with. In order of preference, that is the one with the shipped binary's build
/// ID, with its file name or with most of its code, or else the costliest one of the same kind.
fn pick_module(
    selection: &Selection,
    modules: &BTreeMap<ModuleId, Symbols>,
    shipped: &Inventory,
    wanted: Option<&Path>,
    is_same: &impl Fn(&SymbolId, &SampledSymbol) -> bool,
) -> Result<ModuleId> {
    let all_modules = &selection.profile.recording.modules;
    let has_its_id = |module: &Module| module.build_id.is_some() && module.build_id == shipped.build_id;
    let has_its_name = |module: &Module| Path::new(&shipped.path).ends_with(module.file_name());
    let is_itself = |module: &Module| has_its_id(module) || has_its_name(module);
    ensure!(
        wanted.is_some()
            || !all_modules.iter().any(is_itself)
            || modules.keys().any(|id| is_itself(&all_modules[*id])),
        "{} has no samples of {} in its own code. Pick another event with --event, or a module with --module",
        shipped.path,
        selection.event().name
    );
    let named = modules.iter().filter(|(id, _)| {
        wanted.is_none_or(|end| Path::new(&all_modules[**id].path).ends_with(path_clean::clean(end)))
    });
    let best = named.max_by_key(|(id, symbols)| {
        let module = &all_modules[**id];
        let cost: u64 = symbols.values().map(|sampled| sampled.cost).sum();
        let same: u64 = symbols
            .iter()
            .filter(|(id, sampled)| is_same(id, sampled))
            .map(|(_, sampled)| sampled.cost)
            .sum();
        (
            has_its_id(module),
            has_its_name(module),
            !module.is_installed(),
            module.executable == shipped.is_program,
            // A few samples in one small function would fit any binary.
            same > cost / 2 && cost >= selection.amount().total / 100,
            cost,
        )
    });
    best.map(|(id, _)| *id).context("no sampled module has that path. `callsite top --by module` lists them")
}
