//! Reading executables and libraries: their ELF layout, unwind tables, debug information and machine code.
//!
//! | Folder | Job |
//! |---|---|
//! | `arch` | Everything that depends on a processor architecture |
//! | `elf` | The ELF file itself: segments, sections, symbol tables, relocations and the PLT |
//! | `unwind_tables` | Call frame information |
//! | `derived_rules` | Unwind rules from the instructions, for code without that information |
//! | `debug_info` | DWARF, Go's `pclntab`, perf maps and `/proc/kallsyms` |
//! | `jitdump` | The files in which JIT compilers describe their code |
//! | `debug_files` | Finding separate debug files, locally and with debuginfod |
//! | `module` | [`Binary`], which combines all of these for one executable or library |
//! | `symbolize` | Filling a profile's symbol tables from binaries |
//! | `disassembly` | Instructions, basic blocks and loops of the code in a profile |
//! | `remarks` | Compilers' optimisation remarks |
//!
//! A plain `u64` address in this crate is an address of the ELF file. Only JIT code, which has no such file, keeps the
//! addresses of its process.

pub mod arch;
pub mod debug_files;
mod debug_info;
mod derived_rules;
pub mod disassembly;
mod elf;
mod jitdump;
mod module;
pub mod remarks;
pub mod symbolize;
#[cfg(test)]
mod testing;
mod unwind_tables;

pub use debug_files::debuginfod::Debuginfod;
pub use debug_files::root::Root;
pub use debug_files::search_paths::{Lookup, SearchContext};
pub use debug_info::symbol_list::SymbolList;
pub use derived_rules::{MachineCode, derive_rule};
pub use elf::mmap::MappedFile;
pub use elf::{Elf, stamp};
pub use jitdump::JitDump;
pub use module::calls::CallSearch;
pub use module::inventory::Inventory;
pub use module::{Binary, SymbolSource};
pub use unwind_tables::rule::{Cfa, RegisterRule, Rule, Step};
