//! `top`: the self and total cost of each function, inlined ones included, or of a coarser or finer unit of code.

use super::{Omitted, Position, Report};
use crate::queries::select::Selection;
use crate::queries::tally::Tally;
use crate::queries::threads::processes;
use callsite_profile::names;
use callsite_profile::{
    FileId, Frame, FunctionId, InstanceId, InstantiationId, LocationId, ModuleId, Profile, SourceLine,
    SymbolId, SymbolTables, Table,
};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::cmp::Reverse;

/// What one row of `top` stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum By {
    /// What the programmer wrote, inlined or not
    #[default]
    Function,
    /// What can be called, with all that is inlined into it
    Symbol,
    /// A generic function with its arguments filled in
    Instantiation,
    /// The source file
    File,
    /// The executable or library
    Module,
    /// The process that ran the code
    Process,
    /// The thread that ran the code
    Thread,
}

/// The cost by which the rows are ordered.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Sort {
    #[default]
    #[value(name = "self")]
    SelfCost,
    Total,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub by: By,
    pub sort: Sort,
    pub full_names: bool,
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize)]
pub struct Top {
    pub by: By,
    pub functions: Vec<Row>,
    pub omitted: Omitted,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Row {
    pub name: String,
    #[serde(flatten)]
    pub at: Position,
    #[serde(rename = "self")]
    pub self_cost: u64,
    pub total: u64,
    /// The part of `total` in which the function ran inlined.
    pub inlined_total: u64,
    pub own: bool,
    pub module: String,
    /// The ID of the process, in a row for a process or a thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "testing", ts(skip))]
    pub pid: Option<u32>,
    /// The ID of the thread, in a row for a thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "testing", ts(skip))]
    pub tid: Option<u32>,
    /// Where the web page leads from this row: the function of one of its frames, and the row's own position.
    #[serde(skip)]
    pub link: (FunctionId, SourceLine),
}

/// Identifies a row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Function(FunctionId),
    Symbol(SymbolId),
    Instantiation(InstantiationId),
    File(FileId),
    /// With `--by file`, this stands for the code of a module whose file is unknown.
    Module(ModuleId),
}

pub fn top(selection: &Selection, options: Options) -> Report<Top> {
    match options.by {
        By::Process | By::Thread => top_tasks(selection, options),
        _ => top_code(selection, options),
    }
}

/// Makes a row for each process or thread. One that has changed its name has a row for each name.
fn top_tasks(selection: &Selection, Options { by, limit, .. }: Options) -> Report<Top> {
    let threads = &selection.profile.recording.threads;
    let processes = processes(threads);
    let mut costs = FxHashMap::<_, u64>::default();
    for (id, amount) in selection.by_thread.iter_enumerated().filter(|(_, amount)| amount.samples > 0) {
        let ((pid, process_name), thread) = (processes[id], &threads[id]);
        let key =
            if by == By::Thread { (pid, Some(thread.tid), &*thread.name) } else { (pid, None, process_name) };
        *costs.entry(key).or_default() += amount.total;
    }
    let mut costs = Vec::from_iter(costs);
    costs.sort_by_key(|&(key, cost)| (Reverse(cost), key));
    let omitted = Omitted::cut(&mut costs, limit, |(_, cost)| *cost);
    let rows = costs.into_iter().map(|((pid, tid, name), cost)| Row {
        name: name.to_owned(),
        at: Position::of(&selection.profile.tables, SourceLine::default()),
        self_cost: cost,
        total: cost,
        inlined_total: 0,
        own: false,
        module: String::new(),
        pid: Some(pid),
        tid,
        link: Default::default(),
    });
    Report::new(selection, Top { by, functions: rows.collect(), omitted })
}

fn top_code(selection: &Selection, options: Options) -> Report<Top> {
    let profile = selection.profile;
    let mut full_names = FullNames::new(&profile.tables);
    let [mut self_costs, mut totals, mut inlined] = <[Tally<Key>; 3]>::default();
    // For each row, this holds its first frame, and whether any of its frames is own code.
    let mut seen = FxHashMap::<Key, (Frame, bool)>::default();
    let mut instantiations = FxHashMap::<FunctionId, FxHashSet<InstantiationId>>::default();
    // Many stacks share a location, so its frames are turned into keys only when it is first met.
    let mut keys_of_locations: Table<LocationId, Vec<(Key, bool)>> =
        vec![Vec::new(); profile.recording.locations.len()].into();
    for weighted in &selection.stacks {
        for (depth, location) in profile.recording.locations_of(weighted.stack).enumerate() {
            let keys = &mut keys_of_locations[location];
            if keys.is_empty() {
                // By symbol, only the frames that are not inlined count.
                let counts = |frame: &Frame| options.by != By::Symbol || !frame.is_inlined();
                for frame in profile.tables.chain(location).filter(counts) {
                    let key = key_of(&frame, options.by, &mut full_names);
                    keys.push((key, frame.is_inlined()));
                    if options.full_names {
                        instantiations.entry(frame.function).or_default().insert(frame.instantiation);
                    }
                    let (_, own) = seen.entry(key).or_insert((frame, false));
                    *own = *own || selection.ownership.is_own(&profile.tables, &frame);
                }
            }
            if depth == 0 {
                self_costs.add(keys[0].0, weighted);
            }
            for &(key, is_inlined) in &*keys {
                totals.add(key, weighted);
                if is_inlined && matches!(options.by, By::Function | By::Instantiation) {
                    inlined.add(key, weighted);
                }
            }
        }
    }

    let mut keys: Vec<(Key, u64)> = totals.iter().map(|(key, total)| (*key, total)).collect();
    keys.sort_by_cached_key(|&(key, total)| {
        let costs = if options.sort == Sort::Total {
            (total, self_costs.get(&key))
        } else {
            (self_costs.get(&key), total)
        };
        (Reverse(costs), key)
    });
    let omitted = Omitted::cut(&mut keys, options.limit, |(key, _)| self_costs.get(key));
    let functions = keys.into_iter().map(|(key, total)| {
        let (mut name, at) = describe(profile, key, options, &mut full_names);
        if let Key::Function(function) = key
            && let Some(instantiations) = instantiations.get(&function)
        {
            name = full_names.common_name(instantiations).unwrap_or(name + "<…>");
        }
        let (Frame { module, function, .. }, own) = seen[&key];
        let link = (function, at);
        let module = profile.recording.modules[module].path.clone();
        let at = Position::of(&profile.tables, at);
        Row {
            name,
            at,
            self_cost: self_costs.get(&key),
            total,
            inlined_total: inlined.get(&key),
            own,
            module,
            pid: None,
            tid: None,
            link,
        }
    });
    Report::new(selection, Top { by: options.by, functions: functions.collect(), omitted })
}

fn key_of(frame: &Frame, by: By, full_names: &mut FullNames) -> Key {
    match by {
        By::Function => Key::Function(frame.function),
        By::Symbol => Key::Symbol(frame.symbol),
        By::Instantiation => Key::Instantiation(full_names.canonical(frame.instantiation)),
        By::File => frame.at.file.map_or(Key::Module(frame.module), Key::File),
        By::Module => Key::Module(frame.module),
        By::Process | By::Thread => unreachable!("a frame does not say which thread ran it"),
    }
}

/// The name and the position of a row.
fn describe(
    profile: &Profile,
    key: Key,
    options: Options,
    full_names: &mut FullNames,
) -> (String, SourceLine) {
    let tables = &profile.tables;
    let declared = |instantiation: InstantiationId| {
        tables.functions[tables.instantiations[instantiation].function].declared
    };
    match key {
        Key::Function(function) => {
            (tables.functions[function].name.clone(), tables.functions[function].declared)
        }
        Key::Instantiation(instantiation) => (full_names.of(instantiation), declared(instantiation)),
        Key::Symbol(symbol) => {
            let symbol = &tables.symbols[symbol];
            let root = &symbol.instances[InstanceId(0)];
            let name = match options.full_names {
                true => full_names.of(root.instantiation),
                false => tables.functions[tables.function_of(root)].name.clone(),
            };
            (names::with_clone_suffix(name, symbol.linkage_name.as_deref()), declared(root.instantiation))
        }
        Key::File(file) => (tables.files[file].path.clone(), SourceLine { file: Some(file), line: None }),
        Key::Module(module) => {
            let module = &profile.recording.modules[module];
            let name = if options.by == By::File {
                format!("[no file, in {}]", module.file_name())
            } else {
                module.path.clone()
            };
            (name, SourceLine::default())
        }
    }
}

/// Merges instantiations that have the same full name. Two crates or compilation units can each compile the same
/// instantiation, under linkage names that differ only in a hash.
struct FullNames<'p> {
    tables: &'p SymbolTables,
    by_name: FxHashMap<(FunctionId, String), InstantiationId>,
    canonical_ids: FxHashMap<InstantiationId, InstantiationId>,
}

impl<'p> FullNames<'p> {
    fn new(tables: &'p SymbolTables) -> Self {
        Self { tables, by_name: FxHashMap::default(), canonical_ids: FxHashMap::default() }
    }

    fn of(&self, instantiation: InstantiationId) -> String {
        crate::queries::symbols::full_name(self.tables, instantiation)
    }

    /// The first instantiation that was seen with the same full name as this one.
    fn canonical(&mut self, instantiation: InstantiationId) -> InstantiationId {
        if let Some(canonical) = self.canonical_ids.get(&instantiation) {
            return *canonical;
        }
        let key = (self.tables.instantiations[instantiation].function, self.of(instantiation));
        let canonical = *self.by_name.entry(key).or_insert(instantiation);
        self.canonical_ids.insert(instantiation, canonical);
        canonical
    }

    /// The full name of these instantiations, if they have the same one.
    fn common_name(&mut self, instantiations: &FxHashSet<InstantiationId>) -> Option<String> {
        let distinct: FxHashSet<_> =
            instantiations.iter().map(|instantiation| self.canonical(*instantiation)).collect();
        match Vec::from_iter(distinct)[..] {
            [only] => Some(self.of(only)),
            _ => None,
        }
    }
}
