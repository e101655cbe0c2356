//! Growing a profile from stacks that already have names, with each row stored once.

use super::*;
use rustc_hash::FxHashMap;
use std::hash::Hash;

#[derive(Default)]
pub struct Builder {
    pub profile: Profile,
    threads: FxHashMap<Thread, ThreadId>,
    modules: FxHashMap<(Module, DebugInfoStatus), ModuleId>,
    files: FxHashMap<String, FileId>,
    instantiations: FxHashMap<Instantiation, InstantiationId>,
    /// Those without code.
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

    pub fn module(&mut self, module: Module, debug_status: DebugInfoStatus) -> ModuleId {
        *self.modules.entry((module, debug_status)).or_insert_with_key(|(module, debug_status)| {
            self.profile.tables.modules.push(debug_status.clone());
            self.profile.recording.modules.push_and_get_key(module.clone())
        })
    }

    /// A new one has `source`.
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

    /// The start of a chain that has no code. Its steps are given from the symbol inwards.
    pub fn place(
        &mut self,
        module: ModuleId,
        outermost: (InstantiationId, SourceLine),
        inlined: &[(InstantiationId, SourceLine)],
    ) -> ResolvedLocation {
        let (symbols, (instantiation, at)) = (&mut self.profile.tables.symbols, outermost);
        let symbol = *self.symbols.entry((module, instantiation)).or_insert_with(|| {
            let instances = vec![Instance { instantiation, inlined_at: None }].into();
            symbols.push_and_get_key(Symbol { module, instances, ..Symbol::default() })
        });
        inlined.iter().fold(
            ResolvedLocation { symbol, instance: InstanceId(0), at },
            |caller, &(instantiation, at)| {
                let site = CallSite { caller: caller.instance, at: caller.at, discriminator: 0 };
                let row = Instance { instantiation, inlined_at: Some(site) };
                let instance = self
                    .instances
                    .entry((symbol, row))
                    .or_insert_with(|| symbols[symbol].instances.push_and_get_key(row));
                ResolvedLocation { symbol, instance: *instance, at }
            },
        )
    }

    pub fn location(&mut self, location: Location, place: ResolvedLocation) -> LocationId {
        *self.locations.entry((location, place)).or_insert_with(|| {
            self.profile.tables.resolved.push(place);
            self.profile.recording.locations.push_and_get_key(location)
        })
    }

    pub fn stack(&mut self, location: LocationId, caller: Caller) -> StackId {
        intern(&mut self.stacks, &mut self.profile.recording.stacks, Stack { location, caller })
    }
}
