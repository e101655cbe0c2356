//! `lines`: charges each sample to the innermost line of own code in its stack. A profile that has no such line at all
//! is shown by module and function instead.

use super::{MissingSource, Omitted, Position, Report};
use crate::queries::amounts::{WeightedStack, margin_of_error};
use crate::queries::breakdown::{Breakdown, BreakdownTally};
use crate::queries::by_name;
use crate::queries::listing::SourceCache;
use crate::queries::ownership::Owner;
use crate::queries::select::Selection;
use crate::queries::tally::Tally;
use callsite_profile::names::library_paths::is_system_library;
use callsite_profile::{Frame, FunctionId, ModuleId, SourceLine};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;

#[derive(Debug, Serialize)]
pub struct Lines {
    pub lines: Vec<Line>,
    pub omitted: Omitted,
    /// The listed files whose source the profile lacks.
    pub missing_source: Vec<MissingSource>,
    /// The cost of samples with no own code in their stack.
    pub outside_own_code: u64,
    /// What was taken as own code, if nothing is own code by default.
    pub assumed_own: Option<String>,
    /// The cost of each module's own instructions. It is empty unless the profile has no source of own code.
    pub modules: Vec<ModuleCost>,
    /// The argument that makes `annotate` show the function of the first line.
    #[serde(skip)]
    pub hottest_function: Option<String>,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct ModuleCost {
    pub path: String,
    pub cost: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Line {
    #[serde(flatten)]
    pub at: Position,
    pub function: String,
    /// The path of the binary that the code is in.
    pub module: String,
    pub cost: u64,
    /// For an event of the heap, half the width of the cost's 95% confidence interval. It is 0 if the cost is exact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampling_error: Option<u64>,
    #[serde(flatten)]
    pub breakdown: Breakdown,
    pub text: Option<String>,
    /// The own line in another function that most of this cost comes through.
    pub caller: Option<Box<Line>>,
    /// The function and line that the web page leads to from this row.
    #[serde(skip)]
    pub link: (FunctionId, SourceLine),
}

/// Identifies a row.
type Key = (FunctionId, SourceLine);

/// The frame whose line a stack is charged to.
pub(crate) struct Charge {
    pub frame: Frame,
    /// The nearest frame of own code above it that is in another function.
    pub caller: Option<Frame>,
}

/// Decides which row each stack is charged to.
pub(crate) struct Attribution<'s, 'p> {
    selection: &'s Selection<'p>,
    /// Whether anything in the profile tells whose code is whose.
    knows_own_code: bool,
    /// For each binary that could not be read, the function that stands for all its code.
    unnamed: FxHashMap<ModuleId, FunctionId>,
}

impl<'s, 'p> Attribution<'s, 'p> {
    pub fn new(selection: &'s Selection<'p>) -> Self {
        let ownership = &selection.ownership;
        // An imported file that brings its own names does not tell reliably which binary a function is in.
        let has_own_symbols =
            selection.profile.tables.modules.iter_enumerated().any(|(module, debug_status)| {
                ownership.may_be_own(module)
                    && has_names(selection, module)
                    && !debug_status.is_named_by_profile
            });
        Self {
            selection,
            knows_own_code: has_own_lines(selection) || has_own_symbols,
            unnamed: FxHashMap::default(),
        }
    }

    /// Returns `None` for a stack that has no own code.
    pub fn charge(&mut self, weighted: &WeightedStack) -> Option<Charge> {
        match self.knows_own_code {
            true => self.own_line(weighted),
            false => self.running_function(weighted).map(|frame| Charge { frame, caller: None }),
        }
    }

    /// Finds the innermost line of own code, or else a symbol in one of the user's binaries.
    fn own_line(&self, weighted: &WeightedStack) -> Option<Charge> {
        let (profile, ownership) = (self.selection.profile, &self.selection.ownership);
        match ownership.owner(profile, weighted) {
            Owner::Line(frame, depth) => {
                let is_caller = |above: &Frame| {
                    above.function != frame.function && ownership.is_own(&profile.tables, above)
                };
                Some(Charge { frame, caller: profile.frames(weighted.stack).skip(depth).find(is_caller) })
            }
            Owner::Symbol(frame) => Some(Charge { frame, caller: None }),
            // Nothing is known about the code that allocated the bytes without a sample.
            Owner::Nobody if weighted.amount.samples == 0 && self.selection.heap_event().is_some() => {
                profile.frames(weighted.stack).next().map(|frame| Charge { frame, caller: None })
            }
            Owner::Nobody => None,
        }
    }

    fn running_function(&mut self, weighted: &WeightedStack) -> Option<Frame> {
        let profile = self.selection.profile;
        let frames = || profile.frames(weighted.stack);
        // The function that called the allocator says more than the allocator does.
        let is_caller = |frame: &Frame| !is_system_library(&profile.recording.modules[frame.module].path);
        let caller = self.selection.heap_event().and_then(|_| frames().find(is_caller));
        let mut frame = caller.or_else(|| frames().next())?;
        frame.at = SourceLine::default();
        // Without the binary there are only offsets. Thousands of those say nothing, so they share one row.
        if !has_names(self.selection, frame.module) {
            frame.function = *self.unnamed.entry(frame.module).or_insert(frame.function);
        }
        Some(frame)
    }

    /// The name of a row's function.
    pub fn name(&self, function: FunctionId, module: ModuleId) -> String {
        match self.unnamed.contains_key(&module) {
            true => format!("[{}]", self.selection.profile.recording.modules[module].bare_name()),
            false => self.selection.profile.tables.functions[function].name.clone(),
        }
    }
}

/// The cost of each row, before rows are ordered and cut.
struct RowCosts {
    costs: Tally<Key>,
    variances: FxHashMap<Key, f64>,
    breakdowns: BreakdownTally<Key>,
    /// The cost of each pair of an own line and the own line, in another function, that it was reached from.
    calls: Tally<(Key, Key)>,
    modules: FxHashMap<FunctionId, ModuleId>,
    outside_own_code: u64,
}

impl RowCosts {
    fn of(selection: &Selection, attribution: &mut Attribution) -> Self {
        let mut rows = Self {
            costs: Tally::default(),
            variances: FxHashMap::default(),
            breakdowns: BreakdownTally::new(selection),
            calls: Tally::default(),
            modules: FxHashMap::default(),
            outside_own_code: 0,
        };
        for weighted in &selection.stacks {
            let Some(Charge { frame, caller }) = attribution.charge(weighted) else {
                rows.outside_own_code += weighted.amount.total;
                continue;
            };
            let key = (frame.function, frame.at);
            rows.breakdowns.add(&selection.profile.recording, key, weighted);
            rows.modules.entry(frame.function).or_insert(frame.module);
            rows.costs.add(key, weighted);
            if weighted.variance > 0.0 {
                *rows.variances.entry(key).or_default() += weighted.variance;
            }
            if let Some(caller) = caller {
                rows.modules.entry(caller.function).or_insert(caller.module);
                rows.calls.add((key, (caller.function, caller.at)), weighted);
            }
        }
        rows
    }
}

/// Whether the profile has any source or JIT code of the user's. If not, the report also lists the modules.
pub(crate) fn has_own_lines(selection: &Selection) -> bool {
    selection.ownership.has_own_source || selection.ownership.has_own_jit_code()
}

/// Whether the module's binary, or another file with its symbols, could be read.
fn has_names(selection: &Selection, module: ModuleId) -> bool {
    selection.profile.recording.modules[module].unreadable.is_none()
        || selection.profile.tables.modules[module].symbol_file.is_some()
}

/// The self cost of each module, the costliest first.
fn module_costs(selection: &Selection) -> Vec<ModuleCost> {
    let recording = &selection.profile.recording;
    let mut costs = Tally::<&str>::default();
    for weighted in &selection.stacks {
        let module = recording.locations[recording.stacks[weighted.stack].location].module;
        costs.add(&recording.modules[module].path, weighted);
    }
    let mut rows = Vec::from_iter(costs.iter().map(|(path, cost)| (Reverse(cost), *path)));
    rows.sort_unstable();
    rows.into_iter().map(|(Reverse(cost), path)| ModuleCost { path: path.to_owned(), cost }).collect()
}

pub fn lines(selection: &Selection, limit: Option<usize>) -> Report<Lines> {
    let (profile, ownership) = (selection.profile, &selection.ownership);
    let (recording, tables) = (&profile.recording, &profile.tables);
    let mut attribution = Attribution::new(selection);
    let RowCosts { costs, variances, breakdowns, calls, modules, outside_own_code } =
        RowCosts::of(selection, &mut attribution);
    let mut callers = FxHashMap::<Key, (u64, Key)>::default();
    for (&(callee, caller), cost) in calls.iter() {
        let heaviest = callers.entry(callee).or_insert((cost, caller));
        *heaviest = (cost, caller).max(*heaviest);
    }

    let mut rows: Vec<(Key, u64)> = costs.iter().map(|(key, cost)| (*key, cost)).collect();
    rows.sort_by_key(|&((function, at), cost)| {
        (Reverse(cost), tables.path(at.file), at.line, &tables.functions[function].name)
    });
    let omitted = Omitted::cut(&mut rows, limit, |(_, cost)| *cost);
    let hottest = rows.first().filter(|((_, at), _)| at.file.is_some());
    let hottest_function = hottest.map(|((function, _), _)| by_name::argument_for(profile, *function));

    let missing_source = MissingSource::among(tables, rows.iter().map(|((_, at), _)| *at));
    let mut texts = SourceCache::new(tables);
    let mut row = |(function, at): Key, cost: u64| {
        let module = &recording.modules[modules[&function]];
        Line {
            at: Position::of(tables, at),
            function: attribution.name(function, modules[&function]),
            module: module.path.clone(),
            cost,
            sampling_error: None,
            breakdown: Breakdown::default(),
            text: texts.line(at).map(str::to_owned),
            caller: None,
            link: (function, at),
        }
    };
    let lines = rows.into_iter().map(|(key, cost)| {
        let caller = callers.get(&key).map(|(cost, caller)| Box::new(row(*caller, *cost)));
        let sampling_error =
            selection.heap_event().map(|_| variances.get(&key).copied().map_or(0, margin_of_error));
        Line { caller, sampling_error, breakdown: breakdowns.get(key), ..row(key, cost) }
    });
    Report::new(
        selection,
        Lines {
            lines: lines.collect(),
            omitted,
            missing_source,
            outside_own_code,
            assumed_own: ownership.assumed.clone(),
            modules: if has_own_lines(selection) { Vec::new() } else { module_costs(selection) },
            hottest_function,
        },
    )
}
