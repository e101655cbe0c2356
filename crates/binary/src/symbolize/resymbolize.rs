//! Symbolizing a profile after it was recorded, from the files on this machine that match it.

use super::{Batch, SourceSearch, Symbolizer, Unwinding};
use crate::debug_files::search_paths::{Lookup, SearchContext};
use crate::elf::Elf;
use crate::module::{Binary, SymbolSource};
use anyhow::{Result, ensure};
use callsite_profile::address::ElfAddress;
use callsite_profile::logging::LogError;
use callsite_profile::merge;
use callsite_profile::names::PLT_SUFFIX;
use callsite_profile::{
    Address, Location, LocationId, Module, ModuleId, ModuleKind, Profile, Recording, Segment, SymbolId,
    SymbolTables, Table,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::Path;
use std::sync::Arc;

fn search_context(lookup: &Arc<Lookup>) -> SearchContext {
    SearchContext { lookup: lookup.clone(), root: None, is_online: true }
}

/// Symbolizes the log of a recording that was never finished.
pub fn symbolize_log(mut recording: Recording, lookup: &Arc<Lookup>, sources: &SourceSearch) -> Profile {
    recording.metadata.is_unfinished = true;
    recording.metadata.notes.push(
        "The recording is unfinished, so its names come from the binaries that are here now.".to_owned(),
    );
    let mut batch = Batch {
        modules: Vec::new(),
        script_functions: recording.script_functions.raw.clone(),
        locations: recording.locations.raw.clone(),
    };
    let mut problems = Vec::new();
    for (id, module) in recording.modules.iter_enumerated() {
        // The locations of a module that could not be read are file offsets, which only `resymbolize` converts.
        let elf = if module.unreadable.is_none() { open_matching(module, lookup) } else { None };
        let binary = match elf {
            Some(Ok(elf)) => Some(Arc::new(Binary::new(Arc::new(elf), search_context(lookup)))),
            Some(Err(error)) => {
                problems.push((id, format!("it could not be read: {error}")));
                None
            }
            None => None,
        };
        batch.modules.push((module.clone(), SymbolSource { binary, ..SymbolSource::default() }));
    }
    let mut symbolizer =
        Symbolizer::new(SourceSearch { is_withheld: recording.metadata.source_withheld, ..sources.clone() });
    symbolizer.add(batch);
    symbolizer.restore_tail_calls(&mut recording);
    let mut tables = symbolizer.finish();
    for (id, problem) in problems {
        tables.modules[id].problem = Some(problem);
    }
    Profile { recording, tables }
}

fn build_id_of(module: &Module) -> Option<Vec<u8>> {
    hex::decode(module.build_id.as_ref()?).ok_or_log(format_args!("parse the build ID of {}", module.path))
}

/// Whether the module's locations are file offsets or process addresses, and not yet addresses of its ELF file.
fn lacks_elf_addresses(module: &Module) -> bool {
    module.unreadable.is_some() || module.is_mapped
}

/// Opens the very binary that was recorded, at its path or else by its build ID. Returns `None` for a module that never
/// had a file.
fn open_matching(module: &Module, lookup: &Lookup) -> Option<Result<Elf>> {
    let path = Path::new(&module.path);
    let elf = match module.kind {
        ModuleKind::Vdso => Elf::vdso(),
        _ if path.is_absolute() || module.is_mapped => Elf::open(path, path),
        _ => return None,
    };
    let build_id = build_id_of(module);
    let at_path = elf.and_then(|elf| {
        match &build_id {
            Some(id) => ensure!(elf.has_build_id(id), "the file at its path has another build ID"),
            None => ensure!(
                elf.stamp() == module.stamp && !lacks_elf_addresses(module),
                "the file at its path has changed"
            ),
        }
        Ok(elf)
    });
    Some(at_path.or_else(|error| build_id.and_then(|id| lookup.binary(&id)).ok_or(error)))
}

/// Symbolizes again those modules of a finished profile for which better information can be found now.
pub fn resymbolize(profile: Profile, lookup: &Arc<Lookup>, sources: &SourceSearch) -> Result<Profile> {
    let Profile { mut recording, mut tables } = profile;
    let mut binaries = Vec::new();
    for id in improvable_modules(&recording, &tables) {
        match find_better_binary(id, &recording.modules[id], &tables, lookup) {
            Ok(binary) => binaries.push((id, binary)),
            Err(Some(problem)) => tables.modules[id].problem = Some(problem),
            Err(None) => {}
        }
    }
    if binaries.is_empty() {
        return Ok(Profile { recording, tables });
    }

    let old = tables.clone();
    // A debug file has no PLT stubs, so they keep their old symbols.
    let is_stub = |location: LocationId| {
        let linkage_name = &old.symbols[old.resolved[location].symbol].linkage_name;
        linkage_name.as_ref().is_some_and(|name| name.ends_with(PLT_SUFFIX))
    };
    let sources = SourceSearch { is_withheld: recording.metadata.source_withheld, ..sources.clone() };
    let mut symbolizer = Symbolizer::resume(tables, &recording.modules, sources);
    for (id, binary) in binaries {
        let module = &mut recording.modules[id];
        module.architecture = Some(binary.elf().architecture());
        let unwinding = match module {
            Module { is_mapped: true, .. } => Unwinding::ByAnotherTool,
            Module { unreadable: Some(_), .. } => Unwinding::WithoutBinary,
            _ => Unwinding::WithBinary,
        };
        if lacks_elf_addresses(module) {
            convert_to_elf_addresses(id, module, &mut recording.locations, binary.elf());
        }
        let locations =
            recording.locations.iter_enumerated().map(|(location_id, location)| (location_id, *location));
        let locations = Vec::from_iter(
            locations.filter(|(location_id, location)| location.module == id && !is_stub(*location_id)),
        );
        symbolizer.resymbolize_module(id, module, binary, unwinding, &locations);
    }
    symbolizer.restore_tail_calls(&mut recording);
    let mut tables = symbolizer.finish();
    copy_references(&old, &mut tables);
    // Merging drops the old symbols, which nothing refers to any longer.
    merge([Ok(Profile { recording, tables })])
}

/// The sampled modules that have no lines, or whose debug information had a problem.
fn improvable_modules(recording: &Recording, tables: &SymbolTables) -> Vec<ModuleId> {
    let (mut sampled, mut with_lines) = (FxHashSet::default(), FxHashSet::default());
    for (location, resolved) in recording.locations.iter().zip(&tables.resolved) {
        sampled.insert(location.module);
        if resolved.at.file.is_some() {
            with_lines.insert(location.module);
        }
    }
    let is_improvable = |id: &ModuleId| {
        let status = &tables.modules[*id];
        let has_lines = status.debug_file.is_some() || status.is_named_by_profile && with_lines.contains(id);
        sampled.contains(id) && (!has_lines || status.problem.is_some())
    };
    recording.modules.keys().filter(is_improvable).collect()
}

/// Finds the module's binary or its debug file, if that gives more than the profile already has. If a file was found
/// but could not be used, the error says why.
fn find_better_binary(
    id: ModuleId,
    module: &Module,
    tables: &SymbolTables,
    lookup: &Arc<Lookup>,
) -> Result<Binary, Option<String>> {
    let Some(elf) = open_matching(module, lookup) else { return Err(None) };
    let binary = match (elf.ok_or_log(format_args!("read {}", module.path)), build_id_of(module)) {
        (Some(elf), _) => Binary::new(Arc::new(elf), search_context(lookup)),
        (None, Some(build_id)) => {
            let pieces =
                tables.symbols.iter().filter(|symbol| symbol.module == id).flat_map(|symbol| &symbol.pieces);
            let saved_code = pieces.map(|piece| (piece.address, piece.code.clone())).collect();
            Binary::from_debug_file(Path::new(&module.path), &build_id, saved_code, search_context(lookup))?
        }
        (None, None) => return Err(None),
    };
    if lacks_elf_addresses(module) && !binary.elf().has_code() && code_segment(module, binary.elf()).is_none()
    {
        return Err(Some(
            "its debug file does not tell where its code was mapped, so the binary is needed too".to_owned(),
        ));
    }
    let (new, old) = (binary.debug_status(), &tables.modules[id]);
    let gains_symbols = new.symbol_table && !old.symbol_table && old.debug_file.is_none();
    if new.debug_file.is_some() || gains_symbols || module.unreadable.is_some() {
        Ok(binary)
    } else {
        Err(new.problem)
    }
}

/// The module's executable segment with its ELF address. `elf` is its binary or only its debug file.
fn code_segment(module: &Module, elf: &Elf) -> Option<Segment> {
    if elf.has_code() { elf.code_segment() } else { elf.locate_mapping(module.code?) }
}

/// Converts the locations of a module to addresses of `elf`, and marks the module as read.
fn convert_to_elf_addresses(
    id: ModuleId,
    module: &mut Module,
    locations: &mut Table<LocationId, Location>,
    elf: &Elf,
) {
    let code = code_segment(module, elf);
    for location in locations.iter_mut().filter(|location| location.module == id) {
        let offset = module.offset_of(location.address);
        let in_code =
            |code: Segment| ElfAddress(offset.0.wrapping_sub(code.offset).wrapping_add(code.address));
        let address = if elf.has_code() { elf.address_of(offset) } else { code.map(in_code) };
        location.address = address.map_or(Address::None, Address::Elf);
    }
    *module = Module { unreadable: None, is_mapped: false, code, stamp: elf.stamp(), ..module.clone() };
}

/// Copies the references of the old symbols to the new ones at the same addresses. Jump tables and the targets of PLT
/// stubs come from the binary's data, which a debug file lacks.
fn copy_references(old: &SymbolTables, tables: &mut SymbolTables) {
    let by_entry: FxHashMap<_, _> = old
        .symbols
        .iter()
        .filter_map(|symbol| Some(((symbol.module, symbol.pieces.first()?.address), &symbol.references)))
        .collect();
    for symbol in &mut tables.symbols[SymbolId::from(old.symbols.len())..] {
        let references = &mut symbol.references;
        for known in symbol.pieces.iter().filter_map(|piece| by_entry.get(&(symbol.module, piece.address))) {
            references.targets.extend(known.targets.iter().cloned());
            references.jump_tables.extend(known.jump_tables.iter().cloned());
        }
        references.targets.sort_by_key(|target| target.address);
        references.targets.dedup_by_key(|target| target.address);
    }
}
