//! One executable or library: its unwind tables, symbols and debug information, each read when it
//! is first needed.

pub(crate) mod calls;
pub(crate) mod describe;
pub(crate) mod inventory;
pub(crate) mod references;

use crate::arch;
use crate::debug_files::lookup::SearchContext;
use crate::debug_files::search;
use crate::debug_info::dwarf::{DebugInfo, SplitFiles};
use crate::debug_info::gopclntab::{GoFunction, GoTable};
use crate::debug_info::symbol_list::SymbolList;
use crate::elf::symtab::ElfSymbolTable;
use crate::elf::{Elf, plt};
use crate::unwind_tables::cfi::{TableKind, UnwindTable};
use crate::unwind_tables::rule::Rule;
use callsite_profile::address::ElfAddress;
use callsite_profile::{DebugInfoStatus, StackEnd, UnwindError};
use references::Relocated;
use rustc_hash::FxHashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

/// Code that is the first of its thread, and has no unwind rule to say so.
const THREAD_STARTS: [&str; 7] = [
    "_start",
    "_dl_start_user",
    "__clone",
    "runtime.goexit",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.clone",
];
/// An entry point with no unwind table and no symbol is taken to be at most this long.
const LONGEST_ENTRY_STUB: u64 = 64;

/// What the names of a module can come from.
#[derive(Clone, Default)]
pub struct SymbolSource {
    pub binary: Option<Arc<Binary>>,
    pub list: Option<SymbolList>,
}

pub struct Binary {
    elf: Arc<Elf>,
    around: SearchContext,
    debug_file: OnceLock<search::Search>,
    eh_frame: OnceLock<Option<UnwindTable>>,
    debug_frame: OnceLock<Option<UnwindTable>>,
    go: OnceLock<Option<GoTable>>,
    symbols: OnceLock<ElfSymbolTable>,
    relocations: OnceLock<FxHashMap<u64, Relocated>>,
    debug_info: OnceLock<Option<anyhow::Result<DebugInfo>>>,
}

impl Binary {
    pub fn new(elf: Arc<Elf>, around: SearchContext) -> Self {
        let (debug_file, eh_frame, debug_frame, go, symbols, relocations, debug_info) = Default::default();
        Self { elf, around, debug_file, eh_frame, debug_frame, go, symbols, relocations, debug_info }
    }

    /// One that is known only by its debug file, and by the pieces of its code that a profile holds.
    pub fn described(
        path: &Path,
        id: &[u8],
        code: Vec<(u64, Vec<u8>)>,
        around: SearchContext,
    ) -> Result<Self, Option<String>> {
        let search = search::find_by_build_id(path, id, &around);
        let Some(file) = &search.file else { return Err(search.rejected) };
        let elf = Elf::open(file.path(), path).map_err(|error| error.to_string())?.with_code(code);
        Ok(Self { debug_file: search.into(), ..Self::new(Arc::new(elf), around) })
    }

    /// For naming. Unwinding cannot wait for a server, so the two do not share what they have read.
    pub fn online(self: &Arc<Self>) -> Arc<Self> {
        match self.around.lookup.servers.is_some() && !self.around.is_online && !self.elf.has(".debug_info") {
            true => Arc::new(Self::new(
                self.elf.clone(),
                SearchContext { is_online: true, ..self.around.clone() },
            )),
            false => self.clone(),
        }
    }

    pub fn search_context(&self) -> &SearchContext {
        &self.around
    }

    pub fn elf(&self) -> &Elf {
        &self.elf
    }

    fn debug_search(&self) -> &search::Search {
        self.debug_file.get_or_init(|| search::find(&self.elf, &self.around))
    }

    /// The binary, then its separate debug file.
    fn files(&self) -> impl Iterator<Item = &Arc<Elf>> {
        std::iter::once(&self.elf).chain(std::iter::once_with(|| self.debug_search().file.as_ref()).flatten())
    }

    fn go(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| GoTable::read(&self.elf, || self.relocations())).as_ref()
    }

    fn go_function(&self, address: u64) -> Option<GoFunction<'_>> {
        self.go()?.function_at(address)
    }

    fn symbols(&self) -> &ElfSymbolTable {
        self.symbols.get_or_init(|| {
            ElfSymbolTable::read(&self.elf, self.files().find(|file| file.has(".symtab")), self.go())
        })
    }

    fn relocations(&self) -> &FxHashMap<u64, Relocated> {
        self.relocations.get_or_init(|| references::read_relocations(&self.elf))
    }

    fn debug_info(&self) -> Option<&DebugInfo> {
        let read = || {
            let file = self.debug_search().file.as_ref().filter(|file| file.has(".debug_info"))?;
            let split =
                SplitFiles::new(self.around.clone(), [&self.elf, file].map(|each| each.path().to_owned()));
            Some(DebugInfo::read(file, search::supplement(file, &self.around), split))
        };
        self.debug_info.get_or_init(read).as_ref()?.as_ref().ok()
    }

    /// `.eh_frame`, then `.debug_frame`, which is read only if the first does not do.
    fn unwind_tables(&self) -> impl Iterator<Item = &UnwindTable> {
        [TableKind::EhFrame, TableKind::DebugFrame].into_iter().filter_map(|kind| match kind {
            TableKind::EhFrame => self.eh_frame.get_or_init(|| UnwindTable::read(&self.elf, kind)).as_ref(),
            TableKind::DebugFrame => self
                .debug_frame
                .get_or_init(|| self.files().find_map(|file| UnwindTable::read(file, kind)))
                .as_ref(),
        })
    }

    /// How to leave the frame whose next instruction is at `address`.
    pub fn rule_at(&self, ElfAddress(address): ElfAddress) -> Rule {
        let in_table = || self.unwind_tables().find_map(|table| table.rule_at(address));
        let in_go = self.go_function(address).and_then(|function| function.rule_at(address));
        match in_go.or_else(in_table).or_else(|| plt::rule_at(&self.elf, address)) {
            Some(_) if self.elf.is_go() && self.is_thread_start(address) => Rule::End(StackEnd::Complete),
            Some(rule) => rule,
            None if arch::is_signal_trampoline(self.elf.code_from(address)) => Rule::signal_return(),
            None if self.is_entry_stub(address) || self.is_thread_start(address) => {
                Rule::End(StackEnd::Complete)
            }
            None => Rule::End(StackEnd::Broken(UnwindError::NoUnwindTable)),
        }
    }

    /// The frame that returns to `address`: where it stands, and how to leave it. An address that
    /// nothing could return to ends the stack, since to go on would invent a caller.
    pub fn frame_returning_to(
        &self,
        ElfAddress(address): ElfAddress,
    ) -> Result<(ElfAddress, Rule), StackEnd> {
        // The call may be the last instruction of its line, its inlined instance or its function.
        let call = address.saturating_sub(1);
        let code = self.elf.code_from(address);
        if arch::is_signal_trampoline(code) {
            Ok((ElfAddress(address), Rule::signal_return()))
        } else if arch::is_coroutine_start(code) && !self.follows_call(address) {
            Ok((ElfAddress(address), Rule::End(StackEnd::Complete)))
        } else if self.elf.is_go() && self.is_thread_start(call) {
            Ok((ElfAddress(call), Rule::End(StackEnd::Complete)))
        } else {
            match self.rule_at(ElfAddress(call)) {
                rule if self.follows_call(address) || rule.is_signal_frame() => Ok((ElfAddress(call), rule)),
                _ => Err(StackEnd::Broken(UnwindError::FalseReturnAddress)),
            }
        }
    }

    fn follows_call(&self, address: u64) -> bool {
        arch::ends_in_call(self.elf.code_before(address, arch::LONGEST_CALL))
    }

    /// The dynamic linker's entry point has no rule, and in a stripped file no name either.
    fn is_entry_stub(&self, address: u64) -> bool {
        let entry = self.elf.entry();
        let next_function = self.unwind_tables().filter_map(|table| table.next_start(entry)).min();
        let end = next_function.filter(|next| next - entry <= LONGEST_ENTRY_STUB);
        self.elf.can_be_started() && end.is_some_and(|end| (entry..end).contains(&address))
    }

    fn is_thread_start(&self, address: u64) -> bool {
        self.symbol_around(address)
            .is_some_and(|(symbol, _)| THREAD_STARTS.contains(&symbol.name().trim_end_matches(".abi0")))
    }

    /// Whether a chain of frame pointers that has come this far has come as far as it can: the C
    /// library's own start-up code keeps none.
    pub fn is_near_thread_start(&self, ElfAddress(address): ElfAddress) -> bool {
        let starts = ["main", "start_thread", "__libc_start_main", "__libc_start_call_main"];
        self.symbol_around(address).is_some_and(|(symbol, _)| starts.contains(&symbol.name()))
    }

    /// What is known of the binary by now. Damage shows only in the parts that were read.
    pub fn debug_status(&self) -> DebugInfoStatus {
        let debug_info = self.debug_info();
        let search = self.debug_search();
        let file = search.file.as_ref().map(|file| file.path().display().to_string());
        let unreadable = self.debug_info.get().and_then(|read| read.as_ref()?.as_ref().err());
        DebugInfoStatus {
            debug_file: file
                .clone()
                .filter(|_| debug_info.is_some())
                .or(self.go().map(|_| self.elf.path().display().to_string())),
            symbol_file: file.filter(|_| debug_info.is_none() && search.way.is_some()),
            found_by: search.way.map(str::to_owned),
            debug_parts: debug_info.map(DebugInfo::parts).unwrap_or_default(),
            is_named_by_profile: false,
            symbol_table: self.go().is_some() || self.files().any(|file| file.has(".symtab")),
            compiler: self.elf.compiler(),
            crate_root: debug_info.and_then(DebugInfo::crate_root),
            problem: unreadable
                .map(|error| format!("its debug information cannot be read: {error:#}"))
                .or_else(|| debug_info?.problem())
                .or_else(|| search.rejected.clone()),
        }
    }
}
