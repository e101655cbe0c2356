//! `verify`: how much of the cost ran in code that another binary has too.

use crate::queries::select::Selection;
use crate::queries::symbols;
use crate::reports::{Omitted, Position, Report};
use anyhow::{Context, Result, ensure};
use callsite_binary::Inventory;
use callsite_binary::disassembly::CodeMatcher;
use callsite_profile::names;
use callsite_profile::{Module, ModuleId, Piece, Symbol, SymbolId};
use rayon::prelude::*;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Without names, a function that is less alike than this is another function.
const ALIKE: f64 = 0.5;

#[derive(Debug, Serialize)]
pub struct Verification {
    pub shipped: String,
    /// The profiled binary that it was compared with.
    pub module: String,
    pub same_build_id: bool,
    pub has_names: bool,
    /// `same` over `compared`, which is the self cost of the module.
    pub same_share: f64,
    pub same: u64,
    pub compared: u64,
    /// Those that are not the same come first.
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
    /// For one that differs, the share of its pairs of instructions that the other has too.
    pub likeness: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Same,
    Different,
    Missing,
}

/// A symbol with self cost.
#[derive(Default)]
struct Sampled {
    cost: u64,
    pieces: BTreeSet<usize>,
}

type Symbols = BTreeMap<SymbolId, Sampled>;

pub struct Options<'a> {
    /// The end of the path of the module to compare.
    pub module: Option<&'a Path>,
    pub limit: Option<usize>,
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
        let piece =
            address.elf().and_then(|address| symbol.pieces.iter().position(|piece| piece.holds(address.0)));
        sampled.pieces.extend(piece);
    }
    ensure!(!modules.is_empty(), "there are no samples to compare");
    ensure!(
        modules.values().flat_map(Symbols::values).any(|sampled| !sampled.pieces.is_empty()),
        "the profile holds no machine code. Record with callsite, or import a perf.data file beside its binaries"
    );

    let matcher = CodeMatcher::new(shipped);
    let is_same = |id: &SymbolId, sampled: &Sampled| {
        let Symbol { linkage_name, pieces, .. } = &tables.symbols[*id];
        // Each linker makes stubs in its own way.
        let import = linkage_name.as_ref().and_then(|name| name.strip_suffix(names::PLT_SUFFIX));
        import.is_some_and(|name| shipped.imports.contains(name))
            || !sampled.pieces.is_empty()
                && sampled.pieces.iter().all(|piece| matcher.has(&pieces[*piece], linkage_name.as_deref()))
    };
    let module = pick_module(selection, &modules, shipped, options.module, &is_same)?;
    let symbols = &modules[&module];
    let judged: Vec<_> = symbols
        .par_iter()
        .map(|(id, sampled)| (&tables.symbols[*id], sampled, is_same(id, sampled)))
        .collect();
    let unnamed = |symbol: &Symbol| !shipped.has_names || symbol.linkage_name.is_none();
    let sought = judged.iter().filter(|(symbol, _, is_same)| !is_same && unnamed(symbol));
    let sought: Vec<&Piece> = sought.filter_map(|(symbol, ..)| symbol.pieces.first()).collect();
    let likest =
        BTreeMap::from_iter(sought.iter().map(|piece| piece.address).zip(matcher.likeness_of_any(&sought)));

    let mut functions = Vec::from_iter(judged.into_iter().map(|(symbol, sampled, is_same)| {
        let likeness = symbol.pieces.first().filter(|_| !is_same).and_then(|entry| {
            let namesake =
                symbol.linkage_name.as_ref().and_then(|name| matcher.likeness_of_namesake(entry, name));
            namesake.or(likest.get(&entry.address).copied().filter(|likeness| *likeness >= ALIKE))
        });
        let verdict = match likeness {
            _ if is_same => Verdict::Same,
            Some(_) => Verdict::Different,
            None => Verdict::Missing,
        };
        let at = Position::of(tables, symbols::root(tables, symbol).declared);
        Row { name: symbols::name(tables, symbol), at, self_cost: sampled.cost, verdict, likeness }
    }));
    functions.sort_by_key(|row| (row.verdict == Verdict::Same, std::cmp::Reverse(row.self_cost)));
    let compared: u64 = functions.iter().map(|row| row.self_cost).sum();
    let same = functions.iter().filter(|row| row.verdict == Verdict::Same).map(|row| row.self_cost).sum();
    functions.retain(|row| options.lists_same || row.verdict != Verdict::Same);
    let module = &recording.modules[module];
    let verification = Verification {
        shipped: shipped.path.clone(),
        module: module.path.clone(),
        same_build_id: module.build_id.is_some() && module.build_id == shipped.build_id,
        has_names: shipped.has_names,
        same_share: same as f64 / compared.max(1) as f64,
        same,
        compared,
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
            .push(format!("The profile lacks the code of {share} of this cost, which counts as missing."));
    }
    Ok(report)
}

/// The one with its build ID, its file name or most of its code, or else the costliest of its kind.
fn pick_module(
    selection: &Selection,
    modules: &BTreeMap<ModuleId, Symbols>,
    shipped: &Inventory,
    wanted: Option<&Path>,
    is_same: &impl Fn(&SymbolId, &Sampled) -> bool,
) -> Result<ModuleId> {
    let known = &selection.profile.recording.modules;
    let has_its_id = |module: &Module| module.build_id.is_some() && module.build_id == shipped.build_id;
    let has_its_name = |module: &Module| Path::new(&shipped.path).ends_with(module.file_name());
    let is_itself = |module: &Module| has_its_id(module) || has_its_name(module);
    ensure!(
        wanted.is_some() || !known.iter().any(is_itself) || modules.keys().any(|id| is_itself(&known[*id])),
        "{} has no samples of {} in its own code. Pick another event with --event, or a module with --module",
        shipped.path,
        selection.event().name
    );
    let named = modules.iter().filter(|(id, _)| {
        wanted.is_none_or(|end| Path::new(&known[**id].path).ends_with(path_clean::clean(end)))
    });
    let best = named.max_by_key(|(id, symbols)| {
        let module = &known[**id];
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
