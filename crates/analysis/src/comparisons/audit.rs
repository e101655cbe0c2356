//! `pgo audit`: measures how much of a profile's cost lies in code that the PGO training ran.

use crate::queries::select::Selection;
use crate::reports::{Omitted, Position, Report};
use anyhow::{Result, ensure};
use callsite_profile::names;
use callsite_profile::{Compiler, Frame, FunctionId, InstantiationId, ModuleId, SymbolTables, Table};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::Path;

/// A smaller percentage of the cost is not reported. Code that is not hot makes up 1% of any training, so less than
/// that is no surprise.
const MIN_NOTABLE_PERCENT: u64 = 1;
/// A module is taken to be the trained program if the training knows at least one in this many of its sampled symbols.
/// A single match is not enough, because every program has a `main`.
const MAX_SYMBOLS_PER_KNOWN: usize = 10;

/// What a PGO profile says about each function.
#[derive(Debug, Default)]
pub struct Training {
    /// Whether this is a profile for Go. Go's compiler applies it to all Go code, and it lists only the functions that
    /// ran.
    pub is_go: bool,
    /// The records by function name. For Go that is the plain name, and otherwise the name that `names::stable_name` gives.
    pub records: FxHashMap<String, Vec<Record>>,
}

/// The training's data on one function.
#[derive(Debug)]
pub struct Record {
    /// The source file, if the function is static.
    pub file: Option<String>,
    pub heat: Heat,
    /// Whether the function is so small that calls to it may have been inlined before instrumentation.
    pub is_small: bool,
}

/// How much a function ran in the training.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Heat {
    /// The function did not run.
    Missed,
    /// The function ran, but too little for the compiler to treat it as hot.
    Cold,
    Hot,
}

#[derive(Debug, Serialize)]
pub struct Audit {
    /// `covered` divided by `instrumented`.
    pub covered_share: f64,
    /// The part of `instrumented` that is under functions that ran in the training.
    pub covered: u64,
    /// The cost of samples with instrumented code in their stack.
    pub instrumented: u64,
    /// The cost of all other samples.
    pub outside: u64,
    pub untrained: Vec<Untrained>,
    pub omitted: Omitted,
}

/// A function that has a cost in the profile, and that the training missed or hardly ran.
#[derive(Debug, Serialize)]
pub struct Untrained {
    pub name: String,
    #[serde(flatten)]
    pub at: Position,
    pub cost: u64,
    pub verdict: Heat,
}

/// Tells how hot each frame of the profile was in the training.
struct Classifier<'a> {
    tables: &'a SymbolTables,
    is_go: bool,
    records: Table<InstantiationId, Vec<&'a Record>>,
    /// Whether each module is the program that was trained.
    is_trained: Table<ModuleId, bool>,
}

impl<'a> Classifier<'a> {
    fn new(tables: &'a SymbolTables, training: &'a Training) -> Self {
        let records = tables.instantiations.iter().map(|instantiation| {
            let function = &tables.functions[instantiation.function];
            let name = match training.is_go {
                true => function.name.trim_end_matches(".abi0").to_owned(),
                false => names::stable_name(instantiation.linkage_name.as_ref().unwrap_or(&function.name)),
            };
            let mut records = Vec::from_iter(training.records.get(&name).into_iter().flatten());
            let declared = tables.path(function.declared.file).map(Path::new);
            let is_in_file = |record: &&Record| {
                let unit = record.file.as_deref().map(|file| Path::new(file.trim_start_matches(['.', '/'])));
                declared.zip(unit).is_some_and(|(declared, unit)| declared.ends_with(unit))
            };
            if records.iter().any(is_in_file) {
                records.retain(is_in_file);
            } else if records.iter().any(|record| record.file.is_none()) {
                records.retain(|record| record.file.is_none());
            }
            records
        });
        let records: Table<InstantiationId, _> = records.collect();
        // For each module, count the symbols that the training knows, and all its symbols.
        let mut symbols: Table<ModuleId, _> = vec![(0, 0); tables.modules.len()].into();
        for symbol in &tables.symbols {
            let is_known =
                symbol.instances.iter().any(|instance| !records[instance.instantiation].is_empty());
            let (known, all) = &mut symbols[symbol.module];
            *known += usize::from(is_known);
            *all += 1;
        }
        let is_trained =
            symbols.iter().map(|(known, all)| *known > 0 && known * MAX_SYMBOLS_PER_KNOWN >= *all).collect();
        Self { tables, is_go: training.is_go, records, is_trained }
    }

    /// The frame's heat, or `None` if the training says nothing reliable about it, so that its caller decides.
    fn heat(&self, frame: &Frame, caller: Option<&Frame>) -> Option<Heat> {
        let file = |frame: &Frame| self.tables.path(self.tables.functions[frame.function].declared.file);
        let records = &self.records[frame.instantiation];
        let heat = records.iter().map(|record| record.heat).max();
        if self.is_go {
            let is_go_module = self.tables.modules[frame.module].compiler == Some(Compiler::Go);
            let is_go = file(frame)
                .map_or(heat.is_some() || is_go_module, |path| path.ends_with(".go") || path.ends_with(".s"));
            return is_go.then(|| heat.unwrap_or(Heat::Missed));
        }
        // Code that was inlined before instrumentation has its counts in the caller's record, while its out-of-line
        // copy may keep an empty record. That can happen only if both are in one translation unit.
        let is_in_unit_of_caller = caller.is_some_and(|caller| {
            let is_header = file(frame).is_some_and(|path| {
                Path::new(path).extension().is_none_or(|end| end.as_encoded_bytes().starts_with(b"h"))
            });
            is_header || file(frame) == file(caller)
        });
        // Where the name lacks its generic arguments, the records may all be of other instantiations.
        let is_ambiguous = !self.tables.instantiations[frame.instantiation].arguments.is_empty();
        let may_be_preinlined = frame.is_inlined()
            && (is_ambiguous || is_in_unit_of_caller && records.iter().all(|record| record.is_small));
        heat.filter(|heat| self.is_trained[frame.module] && (*heat == Heat::Hot || !may_be_preinlined))
    }
}

pub fn audit(selection: &Selection, training: &Training, limit: Option<usize>) -> Result<Report<Audit>> {
    let (profile, tables) = (selection.profile, &selection.profile.tables);
    let classifier = Classifier::new(tables, training);
    let (mut covered, mut instrumented) = (0, 0);
    let mut costs = BTreeMap::<(FunctionId, Heat), u64>::new();
    // This is the cost under own functions that the training has no record of.
    let mut unknown = BTreeMap::<FunctionId, u64>::new();
    for weighted in &selection.stacks {
        let frames = Vec::from_iter(profile.frames(weighted.stack));
        let cost = weighted.amount.total;
        let classified = (0..frames.len())
            .find_map(|depth| Some((depth, classifier.heat(&frames[depth], frames.get(depth + 1))?)));
        let Some((depth, heat)) = classified else { continue };
        instrumented += cost;
        if heat != Heat::Missed {
            covered += cost;
        }
        // Counters do not tell how long a library takes, so a rare call to a slow library is not a fault of the
        // training.
        let mut callees = frames[..depth].iter().filter(|frame| !frame.is_inlined()).peekable();
        if heat == Heat::Missed || heat == Heat::Cold && callees.peek().is_none() {
            *costs.entry((frames[depth].function, heat)).or_default() += cost;
        }
        let is_own = |frame: &&Frame| {
            frame.module == frames[depth].module
                && frame.at.file.is_some()
                && selection.ownership.is_own(tables, frame)
        };
        if let Some(frame) = callees.rfind(is_own) {
            *unknown.entry(frame.function).or_default() += cost;
        }
    }
    ensure!(
        instrumented > 0 && classifier.records.iter().any(|records| !records.is_empty()),
        "no sample is under a function that the training knows. The two profiles must be of one program, \
         and the recorded one needs its symbols"
    );

    let is_notable = |cost: u64| cost.saturating_mul(100) >= instrumented.saturating_mul(MIN_NOTABLE_PERCENT);
    let listed = costs.into_iter().filter(|((_, heat), cost)| *heat == Heat::Missed || is_notable(*cost));
    let mut untrained = Vec::from_iter(listed.map(|((function, verdict), cost)| {
        let function = &tables.functions[function];
        Untrained { name: function.name.clone(), at: Position::of(tables, function.declared), cost, verdict }
    }));
    untrained.sort_by_key(|row| std::cmp::Reverse(row.cost));
    let omitted = Omitted::cut(&mut untrained, limit, |row| row.cost);
    let covered_share = covered as f64 / instrumented as f64;
    let outside = selection.amount().total - instrumented;
    let mut report =
        Report::new(selection, Audit { covered_share, covered, instrumented, outside, untrained, omitted });
    let sum = unknown.values().sum();
    if let Some((costliest, _)) = unknown.iter().max_by_key(|(_, cost)| **cost)
        && is_notable(sum)
    {
        report.warnings.push(format!(
            "{} of the cost is under functions of your own that the training has no record of, above all {}. They \
             are judged by their callers, which is wrong if they were written after the training. In that case, \
             train again.",
            callsite_profile::text::units::percent(sum, instrumented),
            tables.functions[*costliest].name
        ));
    }
    Ok(report)
}
