//! Names that come after the recording, from the files on this machine that match it.

use super::{Batch, SourceSearch, Symbolizer};
use crate::debug_files::lookup::{Lookup, SearchContext};
use crate::elf::Elf;
use crate::module::{Binary, SymbolSource};
use anyhow::{Result, ensure};
use callsite_profile::address::ElfAddress;
use callsite_profile::merge;
use callsite_profile::{
    Address, Location, LocationId, Module, ModuleId, ModuleKind, Profile, Recording, Segment, SymbolId,
    SymbolTables,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::Path;
use std::sync::Arc;

fn search_context(lookup: &Arc<Lookup>) -> SearchContext {
    SearchContext { lookup: lookup.clone(), root: None, is_online: true }
}

/// For a recording that was never finished.
pub fn symbolize_log(mut recording: Recording, lookup: &Arc<Lookup>, sources: &SourceSearch) -> Profile {
    recording.metadata.notes.push(
        "The recording is unfinished, so its names come from the binaries that are here now.".to_owned(),
    );
    let mut batch = Batch { locations: recording.locations.raw.clone(), ..Batch::default() };
    let mut problems = Vec::new();
    for module in &recording.modules {
        let elf = open(module, lookup).filter(|_| module.unreadable.is_none());
        problems.push(
            elf.as_ref()
                .and_then(|elf| elf.as_ref().err())
                .map(|error| format!("it could not be read: {error}")),
        );
        let binary =
            elf.and_then(Result::ok).map(|elf| Arc::new(Binary::new(Arc::new(elf), search_context(lookup))));
        batch.modules.push((module.clone(), SymbolSource { binary, list: None }));
    }
    let mut symbolizer =
        Symbolizer::new(SourceSearch { is_withheld: recording.metadata.source_withheld, ..sources.clone() });
    symbolizer.add(batch);
    let mut tables = symbolizer.finish();
    for (debug_status, problem) in tables.modules.iter_mut().zip(problems) {
        debug_status.problem = problem.or(debug_status.problem.take());
    }
    Profile { recording, tables }
}

/// `None` for a module that had no file to begin with.
fn open(module: &Module, lookup: &Lookup) -> Option<Result<Elf>> {
    let path = Path::new(&module.path);
    let elf = match module.kind {
        ModuleKind::Vdso => Elf::vdso(),
        _ if path.is_absolute() || module.is_mapped => Elf::open(path, path),
        _ => return None,
    };
    let id = module.build_id.as_ref().and_then(|id| hex::decode(id).ok());
    let checked = elf.and_then(|elf| {
        match &id {
            Some(id) => ensure!(elf.has_build_id(id), "the file at its path has another build ID"),
            None => ensure!(
                elf.stamp() == module.stamp && !has_offsets(module),
                "the file at its path has changed"
            ),
        }
        Ok(elf)
    });
    Some(checked.or_else(|error| id.and_then(|id| lookup.binary(&id)).ok_or(error)))
}

/// Names again the modules of a finished profile for which more is found now.
pub fn resymbolize(profile: Profile, lookup: &Arc<Lookup>, sources: &SourceSearch) -> Result<Profile> {
    let Profile { mut recording, mut tables } = profile;
    let sampled = FxHashSet::from_iter(recording.locations.iter().map(|at| at.module));
    let resolved = recording.locations.iter().zip(&tables.resolved);
    let with_lines =
        FxHashSet::from_iter(resolved.filter(|(_, place)| place.at.file.is_some()).map(|(at, _)| at.module));
    let mut found = Vec::new();
    for (id, module) in recording.modules.iter_enumerated() {
        let known = &tables.modules[id];
        let has_lines = known.debug_file.is_some() || known.is_named_by_profile && with_lines.contains(&id);
        match (sampled.contains(&id) && !(has_lines && known.problem.is_none()))
            .then(|| better(id, module, &tables, lookup))
        {
            Some(Ok(binary)) => found.push((id, binary)),
            Some(Err(Some(problem))) => tables.modules[id].problem = Some(problem),
            _ => {}
        }
    }
    if found.is_empty() {
        return Ok(Profile { recording, tables });
    }

    let old = tables.clone();
    let sources = SourceSearch { is_withheld: recording.metadata.source_withheld, ..sources.clone() };
    let mut symbolizer = Symbolizer::resume(tables, &recording.modules, sources);
    for (id, binary) in found {
        let (module, elf) = (&mut recording.modules[id], binary.elf());
        let mut locations =
            Vec::from_iter(recording.locations.iter_mut_enumerated().filter(|(_, at)| at.module == id));
        if has_offsets(module) {
            let code = if elf.has_code() {
                elf.code_segment()
            } else {
                module.code.and_then(|mapped| elf.place_of(mapped))
            };
            for (_, at) in &mut locations {
                let offset = module.offset_of(at.address);
                let in_code = |code: Segment| offset.0.wrapping_sub(code.offset).wrapping_add(code.address);
                let address =
                    if elf.has_code() { elf.address_of(offset) } else { code.map(in_code).map(ElfAddress) };
                at.address = address.map_or(Address::None, Address::Elf);
            }
            *module =
                Module { unreadable: None, is_mapped: false, code, stamp: elf.stamp(), ..module.clone() };
            module.architecture = Some(elf.architecture());
        }
        // A debug file has no stubs.
        let is_stub = |at: &LocationId| {
            old.symbols[old.resolved[*at].symbol]
                .linkage_name
                .as_ref()
                .is_some_and(|name| name.ends_with(callsite_profile::names::PLT_SUFFIX))
        };
        let locations: Vec<(LocationId, Location)> =
            locations.into_iter().map(|(id, at)| (id, *at)).filter(|(id, _)| !is_stub(id)).collect();
        symbolizer.name_again(id, module, binary, &locations);
    }
    let mut tables = symbolizer.finish();
    keep_references(&old, &mut tables);
    merge([Ok(Profile { recording, tables })])
}

/// Whether its locations are not yet addresses of its ELF file.
fn has_offsets(module: &Module) -> bool {
    module.unreadable.is_some() || module.is_mapped
}

/// The error is why a file in the right place was not used.
fn better(
    id: ModuleId,
    module: &Module,
    tables: &SymbolTables,
    lookup: &Arc<Lookup>,
) -> Result<Binary, Option<String>> {
    let binary = match (
        open(module, lookup).ok_or(None)?,
        module.build_id.as_ref().and_then(|id| hex::decode(id).ok()),
    ) {
        (Ok(elf), _) => Binary::new(Arc::new(elf), search_context(lookup)),
        (Err(_), Some(build_id)) => {
            let pieces =
                tables.symbols.iter().filter(|symbol| symbol.module == id).flat_map(|symbol| &symbol.pieces);
            let code = pieces.map(|piece| (piece.address, piece.code.clone())).collect();
            Binary::described(Path::new(&module.path), &build_id, code, search_context(lookup))?
        }
        _ => return Err(None),
    };
    let elf = binary.elf();
    if has_offsets(module) && !elf.has_code() && module.code.and_then(|mapped| elf.place_of(mapped)).is_none()
    {
        return Err(Some(
            "its debug file does not tell where its code was mapped, so the binary is needed too".to_owned(),
        ));
    }
    let (now, known) = (binary.debug_status(), &tables.modules[id]);
    let gains_symbols = now.symbol_table && !known.symbol_table && known.debug_file.is_none();
    if now.debug_file.is_some() || gains_symbols || module.unreadable.is_some() {
        Ok(binary)
    } else {
        Err(now.problem)
    }
}

/// Jump tables and the targets of stubs are in the binary's data, which a debug file lacks.
fn keep_references(old: &SymbolTables, tables: &mut SymbolTables) {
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
