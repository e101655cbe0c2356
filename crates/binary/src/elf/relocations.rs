//! Dynamic relocations, which say what the dynamic linker will write into pointers and GOT slots.

use super::Elf;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

pub enum Relocation {
    /// The pointer will point at this address of the same file.
    Relative(u64),
    /// The pointer will point at the symbol with this name, which may be in another file.
    Symbol(Box<str>),
}

/// A file's dynamic relocations, by the address that each one writes to.
pub type Relocations = FxHashMap<u64, Relocation>;

/// Relative relocations without an explicit addend are left out, since their targets are in the file's own bytes.
pub fn read(elf: &Elf) -> Relocations {
    let mut relocations = Relocations::default();
    let Some(file) = elf.object() else { return relocations };
    let symbol_name = |index| file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok();
    for (address, relocation) in file.dynamic_relocations().into_iter().flatten() {
        if let RelocationTarget::Symbol(index) = relocation.target() {
            if let Some(name) = symbol_name(index) {
                relocations.insert(address, Relocation::Symbol(name.into()));
            }
        } else if !relocation.has_implicit_addend() {
            relocations.insert(address, Relocation::Relative(relocation.addend() as u64));
        }
    }
    relocations
}
