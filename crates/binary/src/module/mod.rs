//! One executable or library, with its unwind tables, symbols and debug information. Each of those is read when it is
//! first needed.
//!
//! This file holds that state. The other files of the folder each answer one kind of question about a [`Binary`].

pub(crate) mod call_targets;
pub(crate) mod calls;
pub(crate) mod describe;
pub(crate) mod exits;
pub(crate) mod inventory;
mod references;
#[cfg(test)]
mod tests;
mod untabled_code;
mod unwind_rules;

use crate::debug_files::search::{self, DebugFileSearch};
use crate::debug_files::search_paths::SearchContext;
use crate::debug_info::dwarf::{DebugInfo, SplitFiles};
use crate::debug_info::gopclntab::{GoFunction, GoTable};
use crate::debug_info::ranges::RangeIndex;
use crate::debug_info::symbol_list::SymbolList;
use crate::elf::Elf;
use crate::elf::relocations::{self, Relocations};
use crate::elf::symtab::ElfSymbolTable;
use crate::jitdump::JitDump;
use crate::unwind_tables::cfi::{TableKind, UnwindTable};
use callsite_profile::DebugInfoStatus;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

type JumpDestinations = BTreeMap<u64, Vec<u64>>;

/// Where the names of a module's code come from.
#[derive(Clone, Default)]
pub struct SymbolSource {
    pub binary: Option<Arc<Binary>>,
    pub list: Option<SymbolList>,
    pub jitdump: Option<Arc<JitDump>>,
    /// Where to look for the source of scripts and JIT code. Without this, their paths are not trusted.
    pub source_context: Option<SearchContext>,
}

/// An ELF file together with everything that describes it, which may be in other files.
pub struct Binary {
    elf: Arc<Elf>,
    search_context: SearchContext,
    debug_file: OnceLock<DebugFileSearch>,
    eh_frame: OnceLock<Option<UnwindTable>>,
    debug_frame: OnceLock<Option<UnwindTable>>,
    /// The functions that no unwind table covers, as far as their code shows them.
    untabled_functions: OnceLock<RangeIndex<()>>,
    /// For each function that a rule has been derived in, the destinations of each of its indirect jumps.
    jump_tables: Mutex<FxHashMap<Range<u64>, JumpDestinations>>,
    go_table: OnceLock<Option<GoTable>>,
    symbols: OnceLock<ElfSymbolTable>,
    relocations: OnceLock<Relocations>,
    /// `None` inside the lock means that no file has DWARF.
    debug_info: OnceLock<Option<anyhow::Result<DebugInfo>>>,
}

impl Binary {
    pub fn new(elf: Arc<Elf>, search_context: SearchContext) -> Self {
        Self {
            elf,
            search_context,
            debug_file: OnceLock::new(),
            eh_frame: OnceLock::new(),
            debug_frame: OnceLock::new(),
            untabled_functions: OnceLock::new(),
            jump_tables: Mutex::default(),
            go_table: OnceLock::new(),
            symbols: OnceLock::new(),
            relocations: OnceLock::new(),
            debug_info: OnceLock::new(),
        }
    }

    /// Stands in for a binary that is missing, with its debug file and the pieces of code that a profile has saved.
    /// If a debug file was found but could not be used, the error says why.
    pub(crate) fn from_debug_file(
        path: &Path,
        build_id: &[u8],
        saved_code: Vec<(u64, Vec<u8>)>,
        search_context: SearchContext,
    ) -> Result<Self, Option<String>> {
        let search = search::find_by_build_id(path, build_id, &search_context);
        let Some(file) = &search.file else { return Err(search.rejection) };
        let elf =
            Elf::open(file.path(), path).map_err(|error| error.to_string())?.with_saved_code(saved_code);
        Ok(Self { debug_file: search.into(), ..Self::new(Arc::new(elf), search_context) })
    }

    /// Returns a `Binary` for symbolization, which may ask debuginfod servers. Unwinding cannot wait for a download,
    /// so if one could help, the result shares nothing that it reads with `self`.
    pub fn online(self: &Arc<Self>) -> Arc<Self> {
        let context = &self.search_context;
        if context.lookup.servers.is_none() || context.is_online || self.elf.has(".debug_info") {
            return self.clone();
        }
        Arc::new(Self::new(self.elf.clone(), SearchContext { is_online: true, ..context.clone() }))
    }

    pub fn search_context(&self) -> &SearchContext {
        &self.search_context
    }

    pub fn elf(&self) -> &Elf {
        &self.elf
    }

    fn debug_file(&self) -> &DebugFileSearch {
        self.debug_file.get_or_init(|| search::find(&self.elf, &self.search_context))
    }

    /// The binary, then its debug file. The search for the debug file runs only if the iterator gets that far.
    fn files(&self) -> impl Iterator<Item = &Arc<Elf>> {
        std::iter::once(&self.elf).chain(std::iter::once_with(|| self.debug_file().file.as_ref()).flatten())
    }

    fn go_table(&self) -> Option<&GoTable> {
        let read = || if self.elf.is_go() { GoTable::read(&self.elf, self.relocations()) } else { None };
        self.go_table.get_or_init(read).as_ref()
    }

    fn go_function(&self, address: u64) -> Option<GoFunction<'_>> {
        self.go_table()?.function_at(address)
    }

    fn symbols(&self) -> &ElfSymbolTable {
        self.symbols.get_or_init(|| {
            ElfSymbolTable::read(&self.elf, self.files().find(|file| file.has(".symtab")), self.go_table())
        })
    }

    /// Whether every function has a name, and not only the exported ones.
    fn has_full_symbol_table(&self) -> bool {
        self.go_table().is_some() || self.files().any(|file| file.has(".symtab"))
    }

    fn relocations(&self) -> &Relocations {
        self.relocations.get_or_init(|| relocations::read(&self.elf))
    }

    /// Returns `None` if there is no DWARF or it cannot be read. `debug_status` reports the error.
    fn debug_info(&self) -> Option<&DebugInfo> {
        let read = || {
            let file = self.debug_file().file.as_ref().filter(|file| file.has(".debug_info"))?;
            let paths = [self.elf.path().to_owned(), file.path().to_owned()];
            let split_files = SplitFiles::new(self.search_context.clone(), paths);
            Some(DebugInfo::read(file, search::find_supplement(file, &self.search_context), split_files))
        };
        self.debug_info.get_or_init(read).as_ref()?.as_ref().ok()
    }

    /// `.eh_frame`, then `.debug_frame`, which is read only if the iterator gets that far.
    fn unwind_tables(&self) -> impl Iterator<Item = &UnwindTable> {
        [TableKind::EhFrame, TableKind::DebugFrame].into_iter().filter_map(|kind| match kind {
            TableKind::EhFrame => self.eh_frame.get_or_init(|| UnwindTable::read(&self.elf, kind)).as_ref(),
            TableKind::DebugFrame => self
                .debug_frame
                .get_or_init(|| self.files().find_map(|file| UnwindTable::read(file, kind)))
                .as_ref(),
        })
    }

    /// Says where the binary's names come from. Damage is reported only in the parts that have been read so far.
    pub fn debug_status(&self) -> DebugInfoStatus {
        let (debug_info, search) = (self.debug_info(), self.debug_file());
        let found_file = search.file.as_ref().map(|file| file.path().display().to_string());
        let go_file = self.go_table().map(|_| self.elf.path().display().to_string());
        let (debug_file, symbol_file) = match debug_info {
            Some(_) => (found_file, None),
            None if search.found_by.is_some() => (go_file, found_file),
            None => (go_file, None),
        };
        let problem = match self.debug_info.get() {
            Some(Some(Err(error))) => Some(format!("its debug information cannot be read: {error:#}")),
            _ => debug_info.and_then(DebugInfo::problem).or_else(|| search.rejection.clone()),
        };
        DebugInfoStatus {
            debug_file,
            symbol_file,
            found_by: search.found_by.map(str::to_owned),
            debug_parts: debug_info.map(DebugInfo::other_files).unwrap_or_default(),
            is_named_by_profile: false,
            symbol_table: self.has_full_symbol_table(),
            compiler: self.elf.compiler(),
            crate_root: debug_info.and_then(DebugInfo::crate_root),
            problem,
        }
    }
}
