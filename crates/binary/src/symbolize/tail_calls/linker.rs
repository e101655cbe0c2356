//! Following calls and jumps through the PLT and the GOT into other modules, as the dynamic linker binds them.

use crate::arch::pointers::CodePointer;
use crate::elf::dynamic::DynamicTables;
use crate::module::Binary;
use crate::module::call_targets::Binding;
use callsite_profile::names::library_paths::HEAP_LIBRARY;
use callsite_profile::{ModuleId, Table};
use std::sync::OnceLock;

/// The address at which a function or a PLT stub starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    pub module: ModuleId,
    pub address: u64,
}

/// A call on a stack, and the function that was found running under it.
#[derive(Clone, Copy)]
pub struct Gap {
    pub caller: ModuleId,
    pub target: CodePointer,
    pub callee: Entry,
}

pub struct Linker<'b> {
    modules: Table<ModuleId, Option<(&'b Binary, OnceLock<DynamicTables<'b>>)>>,
}

impl<'b> Linker<'b> {
    /// `binaries` has one item for each module of the recording.
    pub fn new(binaries: impl Iterator<Item = Option<&'b Binary>>) -> Self {
        Self { modules: binaries.map(|binary| Some((binary?, OnceLock::new()))).collect() }
    }

    pub fn binary(&self, module: ModuleId) -> Option<&'b Binary> {
        self.modules.get(module)?.as_ref().map(|(binary, _)| *binary)
    }

    fn tables(&self, module: ModuleId) -> Option<&DynamicTables<'b>> {
        let (binary, tables) = self.modules.get(module)?.as_ref()?;
        Some(tables.get_or_init(|| DynamicTables::read(binary.elf())))
    }

    /// All the functions that `target` in `module` may stand for, or `None` if they are not known. A PLT stub is passed
    /// through, unless it is the callee of `gap`.
    pub fn resolve(&self, module: ModuleId, target: CodePointer, gap: &Gap) -> Option<Vec<Entry>> {
        let binary = self.binary(module)?;
        let slot = match target {
            CodePointer::Slot(slot) => slot,
            CodePointer::Direct(address) => match (Entry { module, address }, binary.stub_slot(address)) {
                (stub, Some(slot)) if stub != gap.callee => slot,
                (entry, _) => return Some(vec![entry]),
            },
        };
        match binary.binding_of(slot)? {
            Binding::Local(address) => Some(vec![Entry { module, address }]),
            Binding::Ifunc(resolver) => self.ifunc_candidates(module, resolver),
            Binding::Import(name) => self.definitions(module, name, gap),
        }
    }

    fn ifunc_candidates(&self, module: ModuleId, resolver: u64) -> Option<Vec<Entry>> {
        let candidates = self.binary(module)?.ifunc_candidates(resolver);
        (!candidates.is_empty())
            .then(|| candidates.into_iter().map(|address| Entry { module, address }).collect())
    }

    /// Every definition of an imported name. The order in which the modules were loaded is not known, so any of them
    /// may be the one that was bound.
    fn definitions(&self, importer: ModuleId, name: &str, gap: &Gap) -> Option<Vec<Entry>> {
        let mut entries = Vec::new();
        for (module, tables) in self.modules.keys().filter_map(|module| Some((module, self.tables(module)?)))
        {
            // The stack of an allocation passes over the library that has sampled it.
            let is_heap_library = self.binary(module)?.elf().path().ends_with(HEAP_LIBRARY);
            for export in tables.exports_of(name).filter(|_| !is_heap_library || module == gap.callee.module)
            {
                // A recording can cover several programs, and a module of one is no evidence about another.
                let is_in_process = [importer, gap.caller, gap.callee.module].into_iter().any(|known| {
                    known == module || self.tables(known).is_some_and(|known| known.needs(tables))
                });
                if !is_in_process {
                    return None;
                } else if export.is_ifunc {
                    entries.extend(self.ifunc_candidates(module, export.address)?);
                } else {
                    entries.push(Entry { module, address: export.address });
                }
            }
        }
        (!entries.is_empty()).then_some(entries)
    }
}
