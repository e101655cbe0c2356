//! Symbolization: finding the symbol, the chain of inlined calls, the line and the source for each recorded address.
//!
//! The addresses arrive in batches while the program runs, so little work is left when it exits. Each symbol and each
//! declaration is read only once.

mod feed;
mod functions;
mod jit;
mod lookup;
mod resymbolize;
mod scripts;
mod source;
mod symbols;
mod tail_calls;
#[cfg(test)]
mod tests;

pub use feed::{Batch, BatchSender, feed};
pub use resymbolize::{resymbolize, symbolize_log};
pub use source::SourceSearch;

use crate::debug_files::search_paths::SearchContext;
use crate::debug_info::body::Origin;
use crate::debug_info::symbol_list::SymbolList;
use crate::jitdump::JitDump;
use crate::module::describe::{Description, Extent};
use crate::module::{Binary, SymbolSource};
use callsite_profile::{
    Address, DebugInfoStatus, InstantiationId, Location, LocationId, Module, ModuleId, ModuleKind,
    ResolvedLocation, SymbolId, SymbolTables, Table,
};
use functions::Interner;
use lookup::LookupResult;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use scripts::Scripts;
use source::RustSources;
use std::collections::BTreeMap;
use std::sync::Arc;
use tail_calls::Unwinding;

/// Builds the symbol tables of a profile.
pub struct Symbolizer {
    tables: SymbolTables,
    modules: Table<ModuleId, ModuleState>,
    interner: Interner,
    scripts: Scripts,
    /// For each piece of a symbol, the addresses at which its spans end. They allow a binary search.
    span_ends: FxHashMap<SymbolId, Vec<Vec<u64>>>,
    source_search: SourceSearch,
    rust_sources: RustSources,
}

#[derive(Default)]
struct ModuleState {
    module: Module,
    /// `None` if the module never had a binary, or once its file has been overwritten.
    binary: Option<Arc<Binary>>,
    unwinding: Unwinding,
    list: Option<SymbolList>,
    jitdump: Option<Arc<JitDump>>,
    /// The locations to look up in `list` and `jitdump`. Those are read only at the end, because a JIT may write them as
    /// it exits.
    pending: Vec<(LocationId, Address)>,
    /// See `SymbolSource::source_context`.
    source_context: Option<SearchContext>,
    /// The symbols that have been added. The key `None` has the stand-in for code outside every symbol.
    symbols: FxHashMap<Option<Extent>, SymbolId>,
    /// The declarations that have been added.
    origins: FxHashMap<Origin, InstantiationId>,
}

impl Symbolizer {
    pub fn new(source_search: SourceSearch) -> Self {
        Self::resume(SymbolTables::default(), &Table::new(), source_search)
    }

    /// Creates a symbolizer that adds to the existing tables of a profile with these modules.
    fn resume(tables: SymbolTables, modules: &Table<ModuleId, Module>, source_search: SourceSearch) -> Self {
        let state = |module: &Module| ModuleState { module: module.clone(), ..ModuleState::default() };
        Self {
            interner: Interner::with_files_of(&tables),
            tables,
            modules: modules.iter().map(state).collect(),
            scripts: Scripts::default(),
            span_ends: FxHashMap::default(),
            source_search,
            rust_sources: RustSources::default(),
        }
    }

    /// Symbolizes the locations of a batch. Batches must be added in the order in which they were made.
    pub fn add(&mut self, batch: Batch) {
        for (module, SymbolSource { binary, list, jitdump, source_context }) in batch.modules {
            self.tables.modules.push(DebugInfoStatus::default());
            self.modules.push(ModuleState {
                module,
                binary,
                list,
                jitdump,
                source_context,
                ..ModuleState::default()
            });
        }
        self.scripts.functions.extend(batch.script_functions);
        let first = self.tables.resolved.len();
        let resolved = self.resolve(&batch.locations);
        self.tables.resolved.extend(resolved);
        let ids = (first..self.tables.resolved.len()).map(LocationId::from);
        for (id, location) in ids.clone().zip(batch.locations) {
            let state = &mut self.modules[location.module];
            if state.list.is_some() || state.jitdump.is_some() {
                state.pending.push((id, location.address));
            }
        }
        self.read_sources(ids);
    }

    /// Symbolizes existing locations of one module again, from `binary`. The old symbols stay in the tables.
    fn resymbolize_module(
        &mut self,
        id: ModuleId,
        module: &Module,
        binary: Binary,
        unwinding: Unwinding,
        locations: &[(LocationId, Location)],
    ) {
        self.modules[id] = ModuleState {
            module: module.clone(),
            binary: Some(Arc::new(binary)),
            unwinding,
            ..ModuleState::default()
        };
        let resolved = self.resolve(&Vec::from_iter(locations.iter().map(|(_, location)| *location)));
        for ((id, _), resolved) in locations.iter().zip(resolved) {
            self.tables.resolved[*id] = resolved;
        }
        self.read_sources(locations.iter().map(|(id, _)| *id));
    }

    /// Reads the binaries in parallel, and then adds what they gave to the tables in a fixed order.
    fn resolve(&mut self, locations: &[Location]) -> Vec<ResolvedLocation> {
        let mut addresses = BTreeMap::<ModuleId, Vec<Address>>::new();
        for location in locations {
            addresses.entry(location.module).or_default().push(location.address);
        }
        for module in addresses.keys() {
            self.drop_if_overwritten(*module);
        }
        let results: Vec<_> = addresses
            .par_iter()
            .map(|(module, addresses)| (*module, self.modules[*module].look_up(addresses)))
            .collect();

        let mut resolved = FxHashMap::<Location, ResolvedLocation>::default();
        for (module, mut result) in results {
            let addresses = &addresses[&module];
            // If the file was overwritten while it was being read, nothing that was read can be trusted.
            if self.drop_if_overwritten(module) {
                result = LookupResult { extents: vec![None; addresses.len()], ..LookupResult::default() };
            }
            if let Some(debug_status) = result.debug_status {
                self.tables.modules[module] = debug_status;
            }
            self.modules[module].origins.reserve(result.new_declarations.len());
            self.interner.reserve(&mut self.tables, result.new_declarations.len());
            let mut declarations = result.new_declarations.into_iter();
            for (extent, description) in result.new_symbols {
                let symbol = self.add_symbol(module, &extent, description, &mut declarations);
                self.modules[module].symbols.insert(Some(extent), symbol);
            }
            for (&address, extent) in addresses.iter().zip(result.extents) {
                let location = match self.modules[module].module.kind {
                    ModuleKind::Interpreted => self.locate_in_script(module, address),
                    _ => self.locate_in_symbol(module, extent, address),
                };
                resolved.insert(Location { module, address }, location);
            }
        }
        locations.iter().map(|location| resolved[location]).collect()
    }

    /// If the module has a list of symbols, reads it and symbolizes the locations that were waiting for it.
    fn symbolize_from_list(&mut self, module: ModuleId) {
        let Some(list) = self.modules[module].list.take() else { return };
        let Some(symbols) = list.read() else { return };
        for (id, address) in std::mem::take(&mut self.modules[module].pending) {
            let Some((range, name)) = symbols.find(address.number()) else { continue };
            let extent = Extent::Listed(range.clone());
            if !self.modules[module].symbols.contains_key(&Some(extent.clone())) {
                let description = Description { linkage_name: Some(name.clone()), ..Description::default() };
                let symbol = self.add_symbol(module, &extent, description, &mut std::iter::empty());
                self.modules[module].symbols.insert(Some(extent.clone()), symbol);
            }
            self.tables.resolved[id] = self.locate_in_symbol(module, Some(extent), address);
        }
        self.tables.modules[module] = DebugInfoStatus {
            symbol_file: Some(list.name().to_owned()),
            symbol_table: true,
            ..DebugInfoStatus::default()
        };
    }

    /// Stops using a module's binary if its file has been overwritten. Returns whether this call did so.
    fn drop_if_overwritten(&mut self, module: ModuleId) -> bool {
        let binary = &mut self.modules[module].binary;
        if binary.as_ref().is_none_or(|binary| binary.elf().is_intact()) {
            return false;
        }
        *binary = None;
        self.tables.modules[module].problem = Some("it was overwritten during the recording".to_owned());
        true
    }

    /// The tables as they are so far.
    pub fn tables(&self) -> &SymbolTables {
        &self.tables
    }

    /// Reads the lists of symbols and any missing source, and returns the tables. No batch may be added afterwards.
    pub fn finish(&mut self) -> SymbolTables {
        for module in self.modules.keys() {
            match self.modules[module].module.kind {
                ModuleKind::Jit => self.symbolize_jit_code(module),
                _ => self.symbolize_from_list(module),
            }
        }
        self.source_search.complete(&mut self.tables);
        std::mem::take(&mut self.tables)
    }
}
