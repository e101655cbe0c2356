//! `top`: the self and total cost of each function, inlined ones included, or of a coarser or finer unit of code.

use super::{Omitted, Position, Report};
use crate::queries::call_tree::{CallTree, Node};
use crate::queries::select::Selection;
use crate::queries::threads::processes;
use callsite_profile::names;
use callsite_profile::{
    FileId, Frame, FunctionId, InstanceId, InstantiationId, LocationId, ModuleId, Profile, SourceLine,
    SymbolId, SymbolTables, Table,
};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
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
    pub pid: Option<u32>,
    /// The ID of the thread, in a row for a thread.
    #[serde(skip_serializing_if = "Option::is_none")]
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

/// What is added up for a row.
struct Costs {
    /// One of the row's frames.
    frame: Frame,
    /// Whether any of its frames is own code.
    own: bool,
    self_cost: u64,
    total: u64,
    inlined_total: u64,
    /// The row's frames that may be callers of the present node, outermost first. Each has the end of its node's span, and
    /// whether it is inlined.
    enclosing: Vec<(usize, bool)>,
}

impl Costs {
    fn new(frame: Frame) -> Self {
        Self { frame, own: false, self_cost: 0, total: 0, inlined_total: 0, enclosing: Vec::new() }
    }

    /// Adds a frame of this node. In a recursion, the innermost frame decides whether a stack counts as inlined.
    fn add(&mut self, tree: &CallTree, node: &Node, is_inlined: bool) {
        let span = CallTree::span(node);
        while self.enclosing.pop_if(|(end, _)| *end <= span.start).is_some() {}
        let was_inlined = self.enclosing.last().map(|(_, was_inlined)| *was_inlined);
        if was_inlined == Some(is_inlined) {
            return;
        }
        self.enclosing.push((span.end, is_inlined));
        let cost = tree.amount(node).total;
        self.total += if was_inlined.is_none() { cost } else { 0 };
        self.inlined_total += if is_inlined { cost } else { 0 };
        self.inlined_total -= if was_inlined == Some(true) { cost } else { 0 };
    }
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
    let mut rows = IndexMap::<Key, Costs, FxBuildHasher>::default();
    let mut instantiations = FxHashMap::<FunctionId, FxHashSet<InstantiationId>>::default();
    // Many stacks share a location, so its frames are turned into rows only when it is first met.
    let mut rows_of_locations: Table<LocationId, Vec<(usize, bool)>> =
        vec![Vec::new(); profile.recording.locations.len()].into();
    let tree = selection.call_tree();
    for node in &tree.nodes {
        let of_location = &mut rows_of_locations[node.location];
        if of_location.is_empty() {
            // By symbol, only the frames that are not inlined count.
            let counts = |frame: &Frame| options.by != By::Symbol || !frame.is_inlined();
            for frame in profile.tables.chain(node.location).filter(counts) {
                let entry = rows.entry(key_of(&frame, options.by, &mut full_names));
                let is_inlined = frame.is_inlined() && matches!(options.by, By::Function | By::Instantiation);
                of_location.push((entry.index(), is_inlined));
                let costs = entry.or_insert_with(|| Costs::new(frame));
                costs.own = costs.own || selection.ownership.is_own(&profile.tables, &frame);
                if options.full_names {
                    instantiations.entry(frame.function).or_default().insert(frame.instantiation);
                }
            }
        }
        for &(row, is_inlined) in of_location.iter().rev() {
            rows[row].add(tree, node, is_inlined);
        }
    }
    for weighted in &selection.stacks {
        let (row, _) = rows_of_locations[profile.recording.stacks[weighted.stack].location][0];
        rows[row].self_cost += weighted.amount.total;
    }

    let mut keys = Vec::from_iter(rows);
    keys.sort_unstable_by_key(|(key, Costs { self_cost, total, .. })| {
        (Reverse(if options.sort == Sort::Total { (*total, *self_cost) } else { (*self_cost, *total) }), *key)
    });
    let omitted = Omitted::cut(&mut keys, options.limit, |(_, costs)| costs.self_cost);
    let functions = keys.into_iter().map(|(key, costs)| {
        let (mut name, at) = describe(profile, key, options, &mut full_names);
        if let Key::Function(function) = key
            && let Some(instantiations) = instantiations.get(&function)
        {
            name = full_names.common_name(instantiations).unwrap_or(name + "<…>");
        }
        let Costs { frame: Frame { module, function, .. }, own, self_cost, total, inlined_total, .. } = costs;
        let link = (function, at);
        let module = profile.recording.modules[module].path.clone();
        let at = Position::of(&profile.tables, at);
        Row { name, at, self_cost, total, inlined_total, own, module, pid: None, tid: None, link }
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
