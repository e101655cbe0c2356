//! From addresses to names, lines and source. The work comes in batches while the program runs, so
//! little is left when it exits. Each symbol and each declaration is read once.

mod functions;
mod local;
mod source;
mod symbols;

pub use local::from_local_binaries;

use crate::address::ElfAddress;
use crate::binary::{Binary, Description, DieRef, Extent};
use crate::profile::{
    Findings, InstantiationId, Location, LocationId, Module, ModuleId, Place, Program, SymbolId, Table,
};
use functions::Functions;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// The rows that a recording has gained.
#[derive(Default)]
pub struct Batch {
    pub modules: Vec<(Module, Option<Arc<Binary>>)>,
    pub locations: Vec<Location>,
}

impl Batch {
    pub fn followed_by(mut self, next: Self) -> Self {
        self.modules.extend(next.modules);
        self.locations.extend(next.locations);
        self
    }
}

pub struct Symboliser {
    program: Program,
    modules: Table<ModuleId, ModuleState>,
    functions: Functions,
    /// For each piece of a symbol, where its spans end.
    span_ends: FxHashMap<SymbolId, Vec<Vec<u64>>>,
    keep_source: bool,
}

struct ModuleState {
    module: Module,
    /// `None` if there never was one, or once it has been overwritten.
    binary: Option<Arc<Binary>>,
    /// Under `None` is the stand-in for code outside every symbol.
    symbols: FxHashMap<Option<Extent>, SymbolId>,
    origins: FxHashMap<DieRef, InstantiationId>,
}

/// What a batch needed from one binary.
#[derive(Default)]
struct Reading {
    extents: Vec<Option<Extent>>,
    new_symbols: Vec<(Extent, Description)>,
    declarations: FxHashMap<DieRef, crate::binary::Declaration>,
    findings: Option<Findings>,
}

impl Symboliser {
    pub fn new(keep_source: bool) -> Self {
        Self {
            program: Program::default(),
            modules: Table::new(),
            functions: Functions::default(),
            span_ends: FxHashMap::default(),
            keep_source,
        }
    }

    pub fn add(&mut self, batch: Batch) {
        for (module, binary) in batch.modules {
            self.program.modules.push(Findings::default());
            self.modules.push(ModuleState {
                module,
                binary,
                symbols: FxHashMap::default(),
                origins: FxHashMap::default(),
            });
        }
        let mut addresses = std::collections::BTreeMap::<ModuleId, Vec<ElfAddress>>::new();
        for location in &batch.locations {
            addresses.entry(location.module).or_default().push(ElfAddress(location.address));
        }
        addresses.keys().for_each(|module| self.drop_if_overwritten(*module));
        let readings: Vec<_> = addresses
            .par_iter()
            .map(|(module, addresses)| (*module, self.modules[*module].read(addresses)))
            .collect();

        let mut places = FxHashMap::<Location, Place>::default();
        for (module, mut reading) in readings {
            if let Some(findings) = reading.findings {
                self.program.modules[module] = findings;
            }
            for (extent, description) in reading.new_symbols {
                let symbol = self.add_symbol(module, &extent, description, &reading.declarations);
                self.modules[module].symbols.insert(Some(extent), symbol);
            }
            reading.extents.resize(addresses[&module].len(), None);
            for (&ElfAddress(address), extent) in addresses[&module].iter().zip(reading.extents) {
                places.insert(Location { module, address }, self.place(module, extent, address));
            }
        }
        let first = self.program.places.len();
        self.program.places.extend(batch.locations.iter().map(|location| places[location]));
        self.take_source((first..self.program.places.len()).map(LocationId::from));
    }

    fn drop_if_overwritten(&mut self, module: ModuleId) {
        if self.modules[module].binary.take_if(|binary| !binary.elf().is_intact()).is_some() {
            self.program.modules[module].problem = Some("it was overwritten during the recording".to_owned());
        }
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Nothing can be added afterwards.
    pub fn take_program(&mut self) -> Program {
        std::mem::take(&mut self.program)
    }
}

impl ModuleState {
    fn read(&self, addresses: &[ElfAddress]) -> Reading {
        let Some(binary) = &self.binary else { return Reading::default() };
        binary.prepare(addresses);
        let extents: Vec<_> = addresses.par_iter().map(|address| binary.extent_of(*address)).collect();

        let mut seen = FxHashSet::default();
        let new = extents.iter().filter(|extent| !self.symbols.contains_key(extent) && seen.insert(*extent));
        let new: Vec<&Extent> = new.flatten().collect();
        let new_symbols: Vec<_> =
            new.into_par_iter().map(|extent| (extent.clone(), binary.describe(extent))).collect();

        let origins =
            new_symbols.iter().flat_map(|(_, symbol)| &symbol.instances).filter_map(|(origin, _)| *origin);
        let origins = Vec::from_iter(
            origins.filter(|origin| !self.origins.contains_key(origin)).collect::<FxHashSet<_>>(),
        );
        let declarations = origins.iter().copied().zip(binary.declarations(&origins)).collect();
        Reading { extents, new_symbols, declarations, findings: Some(binary.findings()) }
    }
}
