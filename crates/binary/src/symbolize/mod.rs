//! From addresses to names, lines and source. The work comes in batches while the program runs, so
//! little is left when it exits. Each symbol and each declaration is read once.

mod feed;
mod functions;
mod resymbolize;
mod source;
mod symbols;

pub use feed::{Batch, Feed, feed};
pub use resymbolize::{resymbolize, symbolize_log};
pub use source::SourceSearch;

use crate::debug_info::body::{Declaration, Origin};
use crate::debug_info::symbol_list::SymbolList;
use crate::module::describe::{Description, Extent};
use crate::module::{Binary, SymbolSource};
use callsite_profile::{
    Address, DebugInfoStatus, InstantiationId, Location, LocationId, Module, ModuleId, ModuleKind,
    ResolvedLocation, SymbolId, SymbolTables, Synthetic, Table,
};
use functions::Functions;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{path::PathBuf, sync::Arc};

pub struct Symbolizer {
    tables: SymbolTables,
    modules: Table<ModuleId, ModuleState>,
    functions: Functions,
    /// For each piece of a symbol, where its spans end.
    span_ends: FxHashMap<SymbolId, Vec<Vec<u64>>>,
    sources: SourceSearch,
    /// By the hash of their compiler.
    rust_sources: FxHashMap<String, Option<PathBuf>>,
}

#[derive(Default)]
struct ModuleState {
    module: Module,
    /// `None` if there never was one, or once it has been overwritten.
    binary: Option<Arc<Binary>>,
    /// With the locations that wait for it. A runtime may write it as it exits.
    list: Option<(SymbolList, Vec<(LocationId, Address)>)>,
    /// Under `None` is the stand-in for code outside every symbol.
    symbols: FxHashMap<Option<Extent>, SymbolId>,
    origins: FxHashMap<Origin, InstantiationId>,
}

/// What a batch needed from one binary.
#[derive(Default)]
struct Reading {
    extents: Vec<Option<Extent>>,
    new_symbols: Vec<(Extent, Description)>,
    /// Of the origins that are new, in the order in which the symbols first have them.
    declarations: Vec<Declaration>,
    debug_status: Option<DebugInfoStatus>,
}

impl Symbolizer {
    pub fn new(sources: SourceSearch) -> Self {
        Self::resume(SymbolTables::default(), &Table::new(), sources)
    }

    /// To add to a program that already has these modules.
    fn resume(tables: SymbolTables, modules: &Table<ModuleId, Module>, sources: SourceSearch) -> Self {
        let modules = modules
            .iter()
            .map(|module| ModuleState { module: module.clone(), ..ModuleState::default() })
            .collect();
        let (span_ends, rust_sources) = Default::default();
        Self { functions: Functions::knowing(&tables), tables, modules, span_ends, sources, rust_sources }
    }

    pub fn add(&mut self, batch: Batch) {
        for (module, SymbolSource { binary, list }) in batch.modules {
            self.tables.modules.push(DebugInfoStatus::default());
            self.modules.push(ModuleState {
                module,
                binary,
                list: list.map(|list| (list, Vec::new())),
                ..ModuleState::default()
            });
        }
        let (first, resolved) = (self.tables.resolved.len(), self.resolve(&batch.locations));
        self.tables.resolved.extend(resolved);
        let ids = (first..self.tables.resolved.len()).map(LocationId::from);
        for (id, location) in ids.clone().zip(batch.locations) {
            self.modules[location.module]
                .list
                .iter_mut()
                .for_each(|(_, waiting)| waiting.push((id, location.address)));
        }
        self.take_source(ids);
    }

    fn name_again(
        &mut self,
        id: ModuleId,
        module: &Module,
        binary: Binary,
        locations: &[(LocationId, Location)],
    ) {
        self.modules[id] =
            ModuleState { module: module.clone(), binary: Some(Arc::new(binary)), ..ModuleState::default() };
        let resolved = self.resolve(&Vec::from_iter(locations.iter().map(|(_, location)| *location)));
        locations.iter().zip(resolved).for_each(|((id, _), place)| self.tables.resolved[*id] = place);
        self.take_source(locations.iter().map(|(id, _)| *id));
    }

    fn resolve(&mut self, locations: &[Location]) -> Vec<ResolvedLocation> {
        let mut addresses = std::collections::BTreeMap::<ModuleId, Vec<Address>>::new();
        for location in locations {
            addresses.entry(location.module).or_default().push(location.address);
        }
        addresses.keys().for_each(|module| _ = self.drop_if_overwritten(*module));
        let readings: Vec<_> = addresses
            .par_iter()
            .map(|(module, addresses)| (*module, self.modules[*module].read(addresses)))
            .collect();

        let mut resolved = FxHashMap::<Location, ResolvedLocation>::default();
        for (module, mut reading) in readings {
            if self.drop_if_overwritten(module) {
                reading = Reading::default();
            }
            if let Some(debug_status) = reading.debug_status {
                self.tables.modules[module] = debug_status;
            }
            let mut declarations = reading.declarations.into_iter();
            for (extent, description) in reading.new_symbols {
                let symbol = self.add_symbol(module, &extent, description, &mut declarations);
                self.modules[module].symbols.insert(Some(extent), symbol);
            }
            reading.extents.resize(addresses[&module].len(), None);
            for (&address, extent) in addresses[&module].iter().zip(reading.extents) {
                resolved.insert(Location { module, address }, self.place(module, extent, address));
            }
        }
        locations.iter().map(|location| resolved[location]).collect()
    }

    fn name_from_list(&mut self, module: ModuleId) -> Option<()> {
        let (list, waiting) = self.modules[module].list.take()?;
        let symbols = list.read()?;
        for (id, address) in waiting {
            let Some((range, name)) = symbols.find(address.number()) else { continue };
            let extent = Extent::Listed(range.clone());
            if !self.modules[module].symbols.contains_key(&Some(extent.clone())) {
                let description = Description { linkage_name: Some(name.clone()), ..Description::default() };
                let symbol = self.add_symbol(module, &extent, description, &mut std::iter::empty());
                self.modules[module].symbols.insert(Some(extent.clone()), symbol);
            }
            self.tables.resolved[id] = self.place(module, Some(extent), address);
        }
        self.tables.modules[module] = DebugInfoStatus {
            symbol_file: Some(list.name().to_owned()),
            symbol_table: true,
            ..DebugInfoStatus::default()
        };
        Some(())
    }

    fn drop_if_overwritten(&mut self, module: ModuleId) -> bool {
        let is_dropped = self.modules[module].binary.take_if(|binary| !binary.elf().is_intact()).is_some();
        if is_dropped {
            self.tables.modules[module].problem = Some("it was overwritten during the recording".to_owned());
        }
        is_dropped
    }

    pub fn tables(&self) -> &SymbolTables {
        &self.tables
    }

    /// Nothing can be added afterwards.
    pub fn finish(&mut self) -> SymbolTables {
        for module in self.modules.keys() {
            self.name_from_list(module);
        }
        self.sources.complete(&mut self.tables);
        std::mem::take(&mut self.tables)
    }
}

impl ModuleState {
    /// Without a binary, nothing tells where functions start. Each file offset becomes a symbol of its own, and so does
    /// each thing that a thread waits for.
    fn read_without_binary(&self, addresses: &[Address]) -> Reading {
        let mut reading = Reading::default();
        for &address in addresses {
            let number = address.number();
            let (extent, linkage_name) = match address {
                Address::Offset(_) => (Extent::Nameless(number..number), None),
                Address::Wait(wait) => {
                    (Extent::Listed(number..number + 1), Some(crate::arch::wait_name(wait)))
                }
                _ => {
                    reading.extents.push(None);
                    continue;
                }
            };
            reading.extents.push(Some(extent.clone()));
            reading.new_symbols.push((extent, Description { linkage_name, ..Description::default() }));
        }
        if self.module.kind == ModuleKind::Synthetic(Synthetic::Wait) {
            let symbol_file = Some("the list of system calls".to_owned());
            reading.debug_status =
                Some(DebugInfoStatus { symbol_file, symbol_table: true, ..Default::default() });
        }
        reading
    }

    fn read(&self, addresses: &[Address]) -> Reading {
        let Some(binary) = &self.binary else { return self.read_without_binary(addresses) };
        binary.prepare(&Vec::from_iter(addresses.iter().filter_map(|address| address.elf())));
        let extents: Vec<_> = addresses.par_iter().map(|address| binary.extent_of(address.elf()?)).collect();

        let mut seen = FxHashSet::default();
        let new = extents.iter().filter(|extent| !self.symbols.contains_key(extent) && seen.insert(*extent));
        let new: Vec<&Extent> = new.flatten().collect();
        let new_symbols: Vec<_> =
            new.into_par_iter().map(|extent| (extent.clone(), binary.describe(extent))).collect();

        let origins =
            new_symbols.iter().flat_map(|(_, symbol)| &symbol.instances).filter_map(|(origin, _)| *origin);
        let mut seen = FxHashSet::default();
        let origins = Vec::from_iter(
            origins.filter(|origin| !self.origins.contains_key(origin) && seen.insert(*origin)),
        );
        let declarations = binary.declarations(&origins);
        Reading { extents, new_symbols, declarations, debug_status: Some(binary.debug_status()) }
    }
}
