//! Reading executables and libraries: their ELF layout, unwind tables, debug information and machine code.
//!
//! A plain `u64` address in this crate is always an address of the ELF file, never one of a process.

pub mod arch;
pub mod debug_files;
mod debug_info;
pub mod disassembly;
mod elf;
mod module;
pub mod remarks;
pub mod symbolize;
mod unwind_tables;

pub use debug_files::debuginfod::Debuginfod;
pub use debug_files::lookup::{Lookup, Root, SearchContext};
pub use debug_info::symbol_list::SymbolList;
pub use elf::mmap::MappedFile;
pub use elf::{Elf, stamp};
pub use module::calls::Search as CallSearch;
pub use module::inventory::Inventory;
pub use module::{Binary, SymbolSource};
pub use unwind_tables::rule::{Cfa, RegisterRule, Rule, Step};
