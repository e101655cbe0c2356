//! Looking up a batch of addresses in one module. This step changes no shared state, so it runs for all modules in
//! parallel.

use super::ModuleState;
use crate::arch::wait_name;
use crate::debug_info::body::Declaration;
use crate::module::Binary;
use crate::module::describe::{Description, Extent};
use callsite_profile::{Address, DebugInfoStatus, ModuleKind, Synthetic};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

#[derive(Default)]
pub(super) struct LookupResult {
    /// For each address, the symbol that contains it.
    pub extents: Vec<Option<Extent>>,
    /// The symbols that no earlier batch had.
    pub new_symbols: Vec<(Extent, Description)>,
    /// The declarations that no earlier batch had, in the order in which `new_symbols` first refer to them.
    pub new_declarations: Vec<Declaration>,
    /// The module's new status, if it has changed.
    pub debug_status: Option<DebugInfoStatus>,
}

impl ModuleState {
    pub(super) fn look_up(&self, addresses: &[Address]) -> LookupResult {
        match &self.binary {
            Some(binary) => self.look_up_in(binary, addresses),
            None => self.look_up_without_binary(addresses),
        }
    }

    fn look_up_in(&self, binary: &Binary, addresses: &[Address]) -> LookupResult {
        binary.prepare(&Vec::from_iter(addresses.iter().filter_map(|address| address.in_symbol())));
        let extents: Vec<_> =
            addresses.par_iter().map(|address| binary.extent_of(address.in_symbol()?)).collect();

        let (mut new_extents, mut seen) = (Vec::new(), FxHashSet::default());
        for extent in extents.iter().filter(|extent| !self.symbols.contains_key(extent)).flatten() {
            if seen.insert(extent) {
                new_extents.push(extent);
            }
        }
        let new_symbols: Vec<_> =
            new_extents.into_par_iter().map(|extent| (extent.clone(), binary.describe(extent))).collect();

        let (mut new_origins, mut seen) = (Vec::new(), FxHashSet::default());
        let instances = new_symbols.iter().flat_map(|(_, symbol)| &symbol.instances);
        for origin in instances.filter_map(|(origin, _)| *origin) {
            if !self.origins.contains_key(&origin) && seen.insert(origin) {
                new_origins.push(origin);
            }
        }
        let new_declarations = binary.declarations(&new_origins);
        LookupResult { extents, new_symbols, new_declarations, debug_status: Some(binary.debug_status()) }
    }

    /// Without a binary, nothing tells where functions start. Each file offset becomes a symbol of its own, and so does
    /// each thing that a thread waits for.
    fn look_up_without_binary(&self, addresses: &[Address]) -> LookupResult {
        let mut result = LookupResult::default();
        for &address in addresses {
            let number = address.number();
            let (extent, linkage_name) = match address {
                Address::Offset(_) => (Extent::Nameless(number..number), None),
                Address::Wait(wait) => {
                    (Extent::Listed(number..number + 1), Some(wait_name(wait, self.module.architecture)))
                }
                _ => {
                    result.extents.push(None);
                    continue;
                }
            };
            result.extents.push(Some(extent.clone()));
            result.new_symbols.push((extent, Description { linkage_name, ..Description::default() }));
        }
        if self.module.kind == ModuleKind::Synthetic(Synthetic::Wait) {
            let symbol_file = Some("the list of system calls".to_owned());
            result.debug_status =
                Some(DebugInfoStatus { symbol_file, symbol_table: true, ..Default::default() });
        }
        result
    }
}
