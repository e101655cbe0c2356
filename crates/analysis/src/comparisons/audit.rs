//! `pgo audit`: how much of the real cost lies in code that a training ran.

use crate::queries::select::Selection;
use crate::reports::{Omitted, Position, Report};
use anyhow::{Result, ensure};
use callsite_profile::names;
use callsite_profile::{Compiler, Frame, FunctionId, InstantiationId, ModuleId, SymbolTables, Table};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::Path;

/// In percent of the cost. Code that is not hot has 1% of any training, so less is no surprise.
const NOTABLE: u64 = 1;
/// A module is the trained program if the training knows at least one in this many of its sampled
/// symbols. Any other program also has a `main`.
const KNOWN_SYMBOLS: usize = 10;

#[derive(Debug, Default)]
pub struct Training {
    /// Go's compiler uses a profile for all Go code, and the profile has only what ran.
    pub is_go: bool,
    /// By the name of a function of Go, or else by `names::lasting`.
    pub records: FxHashMap<String, Vec<Record>>,
}

#[derive(Debug)]
pub struct Record {
    /// For a static function.
    pub file: Option<String>,
    pub heat: Heat,
    /// Whether calls to it may have been inlined before the counters were put in.
    pub is_small: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Heat {
    Missed,
    /// It ran, but too little for the compiler to take it to be hot.
    Cold,
    Hot,
}

#[derive(Debug, Serialize)]
pub struct Audit {
    /// Of `instrumented`.
    pub covered_share: f64,
    pub covered: u64,
    /// The cost of samples with instrumented code in their stack.
    pub instrumented: u64,
    pub outside: u64,
    pub untrained: Vec<Untrained>,
    pub omitted: Omitted,
}

#[derive(Debug, Serialize)]
pub struct Untrained {
    pub name: String,
    #[serde(flatten)]
    pub at: Position,
    pub cost: u64,
    pub verdict: Heat,
}

struct Judge<'a> {
    tables: &'a SymbolTables,
    is_go: bool,
    records: Table<InstantiationId, Vec<&'a Record>>,
    is_trained: Table<ModuleId, bool>,
}

impl<'a> Judge<'a> {
    fn new(tables: &'a SymbolTables, training: &'a Training) -> Self {
        let records = tables.instantiations.iter().map(|instantiation| {
            let function = &tables.functions[instantiation.function];
            let name = match training.is_go {
                true => function.name.trim_end_matches(".abi0").to_owned(),
                false => names::lasting(instantiation.linkage_name.as_ref().unwrap_or(&function.name)),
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
        let mut symbols: Table<ModuleId, _> = vec![(0, 0); tables.modules.len()].into();
        for symbol in &tables.symbols {
            let is_known =
                symbol.instances.iter().any(|instance| !records[instance.instantiation].is_empty());
            let (known, all) = &mut symbols[symbol.module];
            *known += usize::from(is_known);
            *all += 1;
        }
        let is_trained =
            symbols.iter().map(|(known, all)| *known > 0 && known * KNOWN_SYMBOLS >= *all).collect();
        Self { tables, is_go: training.is_go, records, is_trained }
    }

    /// `None` for a frame that is judged by its caller.
    fn heat(&self, frame: &Frame, caller: Option<&Frame>) -> Option<Heat> {
        let file = |frame: &Frame| self.tables.path(self.tables.functions[frame.function].declared.file);
        let records = &self.records[frame.instantiation];
        let heat = records.iter().map(|record| record.heat).max();
        if self.is_go {
            let is_of_go = self.tables.modules[frame.module].compiler == Some(Compiler::Go);
            let is_go = file(frame)
                .map_or(heat.is_some() || is_of_go, |path| path.ends_with(".go") || path.ends_with(".s"));
            return is_go.then(|| heat.unwrap_or(Heat::Missed));
        }
        // What was inlined before the counters were put in has its counts in the caller's record, while
        // a copy that stands alone may keep an empty one. That needs both to be in one unit.
        let is_in_unit_of_caller = caller.is_some_and(|caller| {
            let is_header = file(frame).is_some_and(|path| {
                Path::new(path).extension().is_none_or(|end| end.as_encoded_bytes().starts_with(b"h"))
            });
            is_header || file(frame) == file(caller)
        });
        // Where the name lacks its generic arguments, the records may all be of other instantiations.
        let is_ambiguous = !self.tables.instantiations[frame.instantiation].arguments.is_empty();
        let may_be_early = frame.is_inlined()
            && (is_ambiguous || is_in_unit_of_caller && records.iter().all(|record| record.is_small));
        heat.filter(|heat| self.is_trained[frame.module] && (*heat == Heat::Hot || !may_be_early))
    }
}

pub fn audit(selection: &Selection, training: &Training, limit: Option<usize>) -> Result<Report<Audit>> {
    let (profile, tables) = (selection.profile, &selection.profile.tables);
    let judge = Judge::new(tables, training);
    let (mut covered, mut instrumented) = (0, 0);
    let mut costs = BTreeMap::<(FunctionId, Heat), u64>::new();
    // Under own functions that the training has no record of.
    let mut unknown = BTreeMap::<FunctionId, u64>::new();
    for weighted in &selection.stacks {
        let frames = Vec::from_iter(profile.frames(weighted.stack));
        let cost = weighted.amount.total;
        let judged =
            (0..frames.len()).find_map(|at| Some((at, judge.heat(&frames[at], frames.get(at + 1))?)));
        let Some((at, heat)) = judged else { continue };
        instrumented += cost;
        covered += if heat == Heat::Missed { 0 } else { cost };
        // Counters do not tell how long a library takes, so a rare call to a slow one is no fault.
        let mut callees = frames[..at].iter().filter(|frame| !frame.is_inlined()).peekable();
        if heat == Heat::Missed || heat == Heat::Cold && callees.peek().is_none() {
            *costs.entry((frames[at].function, heat)).or_default() += cost;
        }
        let is_own = |frame: &&Frame| {
            frame.module == frames[at].module
                && frame.at.file.is_some()
                && selection.ownership.is_own(tables, frame)
        };
        if let Some(frame) = callees.rfind(is_own) {
            *unknown.entry(frame.function).or_default() += cost;
        }
    }
    ensure!(
        instrumented > 0 && judge.records.iter().any(|records| !records.is_empty()),
        "no sample is under a function that the training knows. The two profiles must be of one program, and the recorded one needs its symbols"
    );

    let is_notable = |cost: u64| cost.saturating_mul(100) >= instrumented.saturating_mul(NOTABLE);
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
    if let Some((costliest, _)) = unknown.iter().max_by_key(|(_, cost)| **cost).filter(|_| is_notable(sum)) {
        report.warnings.push(format!(
            "{} of the cost is under functions of your own that the training has no record of, above all {}. They are judged by their callers, which is wrong if they were written after the training.",
            callsite_profile::text::units::percent(sum, instrumented),
            tables.functions[*costliest].name
        ));
    }
    Ok(report)
}
