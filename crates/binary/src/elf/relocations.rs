//! Dynamic relocations, which say what the dynamic linker will write into pointers and GOT slots.

use super::Elf;
use callsite_profile::logging::LogError;
use object::elf::{R_AARCH64_IRELATIVE, R_X86_64_IRELATIVE};
use object::read::elf::{ElfFile64, Rela, SectionHeader};
use object::{LittleEndian, Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

pub enum Relocation {
    /// The pointer will point at this address of the same file.
    Relative(u64),
    /// The pointer will point at the symbol with this name, which may be in another file.
    Symbol(Box<str>),
    /// The pointer will point at the function that the IFUNC resolver at this address returns.
    Ifunc(u64),
}

/// A file's dynamic relocations, sorted by the address that each one writes to. A hash table would take longer to build than
/// all the lookups do.
#[derive(Default)]
pub struct Relocations(Vec<(u64, Relocation)>);

impl Relocations {
    /// If several relocations write to this address, the last one counts.
    pub fn get(&self, address: &u64) -> Option<&Relocation> {
        let (found, relocation) = self.0[..self.0.partition_point(|(each, _)| each <= address)].last()?;
        (found == address).then_some(relocation)
    }

    pub fn values(&self) -> impl Iterator<Item = &Relocation> {
        self.0.iter().map(|(_, relocation)| relocation)
    }
}

/// Relative relocations without an explicit addend are left out, since their targets are in the file's own bytes.
pub fn read(elf: &Elf) -> Relocations {
    let Some(file) = elf.object() else { return Relocations::default() };
    let symbol_name = |index| file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok();
    let mut relocations = Vec::new();
    for (address, relocation) in file.dynamic_relocations().into_iter().flatten() {
        if let RelocationTarget::Symbol(index) = relocation.target() {
            if let Some(name) = symbol_name(index) {
                relocations.push((address, Relocation::Symbol(name.into())));
            }
        } else if !relocation.has_implicit_addend() {
            relocations.push((address, Relocation::Relative(relocation.addend() as u64)));
        }
    }
    relocations.extend(ifuncs(&file));
    relocations.sort_by_key(|(address, _)| *address);
    Relocations(relocations)
}

/// The `IRELATIVE` relocations. A static executable has them too, although it has no dynamic symbols.
fn ifuncs<'f>(file: &'f ElfFile64<LittleEndian>) -> impl Iterator<Item = (u64, Relocation)> + 'f {
    let sections = file.elf_section_table().iter();
    let tables = sections
        .filter_map(|section| section.rela(LittleEndian, file.data()).ok_or_log("read relocations")?);
    let entries = tables.flat_map(|(entries, _)| entries);
    entries
        .filter(|entry| {
            [R_X86_64_IRELATIVE, R_AARCH64_IRELATIVE].contains(&entry.r_type(LittleEndian, false))
        })
        .map(|entry| (entry.r_offset(LittleEndian), Relocation::Ifunc(entry.r_addend(LittleEndian) as u64)))
}
