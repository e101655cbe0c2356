//! Building a profile from stacks that already have names, as imports and merges do. Each method interns a row: it
//! returns the ID of an equal row if there is one, and adds the row otherwise.

use super::*;
use rustc_hash::FxHashMap;
use std::hash::Hash;

#[derive(Default)]
pub struct Builder {
    pub profile: Profile,
    threads: FxHashMap<Thread, ThreadId>,
    label_sets: FxHashMap<Vec<Label>, LabelSetId>,
    modules: FxHashMap<(Module, DebugInfoStatus), ModuleId>,
    files: FxHashMap<String, FileId>,
    instantiations: FxHashMap<Instantiation, InstantiationId>,
    /// The symbols that have no machine code.
    symbols: FxHashMap<(ModuleId, InstantiationId), SymbolId>,
    instances: FxHashMap<(SymbolId, Instance), InstanceId>,
    locations: FxHashMap<(Location, ResolvedLocation), LocationId>,
    stacks: FxHashMap<Stack, StackId>,
}

fn intern<Row: Clone + Eq + Hash, Id: Copy + From<usize>>(
    known: &mut FxHashMap<Row, Id>,
    table: &mut Table<Id, Row>,
    row: Row,
) -> Id {
    *known.entry(row).or_insert_with_key(|row| table.push_and_get_key(row.clone()))
}

impl Builder {
    pub fn thread(&mut self, thread: Thread) -> ThreadId {
        intern(&mut self.threads, &mut self.profile.recording.threads, thread)
    }

    /// Returns `None` if there are no labels.
    pub fn label_set(&mut self, mut labels: Vec<Label>) -> Option<LabelSetId> {
        if labels.is_empty() {
            return None;
        }
        labels.sort_by(|first, second| first.key.cmp(&second.key));
        Some(intern(&mut self.label_sets, &mut self.profile.recording.label_sets, labels))
    }

    pub fn module(&mut self, module: Module, debug_status: DebugInfoStatus) -> ModuleId {
        *self.modules.entry((module, debug_status)).or_insert_with_key(|(module, debug_status)| {
            self.profile.tables.modules.push(debug_status.clone());
            self.profile.recording.modules.push_and_get_key(module.clone())
        })
    }

    /// `source` is used only if the path is new.
    pub fn file(&mut self, path: &str, source: Source) -> FileId {
        let files = &mut self.profile.tables.files;
        *self.files.entry(path.to_owned()).or_insert_with(|| {
            files.push_and_get_key(SourceFile {
                path: path.to_owned(),
                source,
                compiled: Compiled::default(),
            })
        })
    }

    pub fn instantiation(&mut self, instantiation: Instantiation) -> InstantiationId {
        intern(&mut self.instantiations, &mut self.profile.tables.instantiations, instantiation)
    }

    /// Interns the symbol and the instances of a chain that has no machine code. `inlined` lists the functions that are
    /// inlined into `outermost`, from the outside inwards.
    pub fn resolved_location(
        &mut self,
        module: ModuleId,
        outermost: (InstantiationId, SourceLine),
        inlined: &[(InstantiationId, SourceLine)],
    ) -> ResolvedLocation {
        let (instantiation, at) = outermost;
        let kind = self.profile.recording.modules[module].kind.frame_kind();
        let symbols = &mut self.profile.tables.symbols;
        let symbol = *self.symbols.entry((module, instantiation)).or_insert_with(|| {
            let instances = vec![Instance { instantiation, inlined_at: None }].into();
            symbols.push_and_get_key(Symbol { module, kind, instances, ..Symbol::default() })
        });
        let mut resolved = ResolvedLocation { symbol, instance: InstanceId(0), at, is_tail_call: false };
        for &(instantiation, at) in inlined {
            let site =
                CallSite { caller: resolved.instance, at: resolved.at, discriminator: 0, column: None };
            let row = Instance { instantiation, inlined_at: Some(site) };
            let entry = self.instances.entry((symbol, row));
            let instance = *entry.or_insert_with(|| symbols[symbol].instances.push_and_get_key(row));
            resolved = ResolvedLocation { instance, at, ..resolved };
        }
        resolved
    }

    pub fn location(&mut self, location: Location, resolved: ResolvedLocation) -> LocationId {
        *self.locations.entry((location, resolved)).or_insert_with(|| {
            self.profile.tables.resolved.push(resolved);
            self.profile.recording.locations.push_and_get_key(location)
        })
    }

    pub fn stack(&mut self, location: LocationId, caller: Caller) -> StackId {
        intern(&mut self.stacks, &mut self.profile.recording.stacks, Stack { location, caller })
    }
}
