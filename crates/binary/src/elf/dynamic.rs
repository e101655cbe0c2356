//! What the dynamic linker reads in order to bind one file's imports to another file's functions.

use super::Elf;
use callsite_profile::logging::LogError;
use object::elf::{DT_NEEDED, DT_SONAME, STT_GNU_IFUNC};
use object::read::elf::Dyn;
use object::{LittleEndian, Object, ObjectSymbol};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

#[derive(Default)]
pub struct DynamicTables<'e> {
    /// The exported symbols, sorted by the hash of their names. A name has one definition for each of its versions.
    exports: Vec<Export<'e>>,
    /// The names of the libraries that the file was linked with.
    needed: Vec<&'e [u8]>,
    /// The name by which other files ask for this one.
    soname: &'e [u8],
}

pub struct Export<'e> {
    hash: u64,
    name: &'e [u8],
    pub address: u64,
    /// Whether `address` is that of a resolver, which returns the function that the name is bound to.
    pub is_ifunc: bool,
}

impl<'e> DynamicTables<'e> {
    pub fn read(elf: &'e Elf) -> Self {
        let soname = elf.path().file_name().unwrap_or_default().as_encoded_bytes();
        let mut tables = Self { soname, ..Self::default() };
        let Some(file) = elf.object() else { return tables };
        for symbol in file.dynamic_symbols().filter(|symbol| !symbol.is_undefined()) {
            let is_ifunc = symbol.elf_symbol().st_type() == STT_GNU_IFUNC;
            let name = symbol.name_bytes().unwrap_or_default();
            tables.exports.push(Export {
                hash: FxBuildHasher.hash_one(name),
                name,
                address: symbol.address(),
                is_ifunc,
            });
        }
        tables.exports.sort_unstable_by_key(|export| export.hash);
        let sections = file.elf_section_table();
        let dynamic = sections.dynamic(LittleEndian, file.data()).ok_or_log("read the dynamic section");
        let Some((entries, link)) = dynamic.flatten() else { return tables };
        let strings = sections.strings(LittleEndian, file.data(), link).unwrap_or_default();
        for entry in entries {
            let name = || entry.string(LittleEndian, strings).ok_or_log("read the name of a library");
            match entry.d_tag(LittleEndian) {
                DT_NEEDED => tables.needed.extend(name()),
                DT_SONAME => tables.soname = name().unwrap_or(soname),
                _ => {}
            }
        }
        tables
    }

    pub fn exports_of(&self, name: &str) -> impl Iterator<Item = &Export<'e>> {
        let hash = FxBuildHasher.hash_one(name.as_bytes());
        let first = self.exports.partition_point(|export| export.hash < hash);
        let with_hash = self.exports.iter().skip(first).take_while(move |export| export.hash == hash);
        with_hash.filter(move |export| export.name == name.as_bytes())
    }

    /// Whether this file was linked with `library`, so that it is loaded wherever this file is.
    pub fn needs(&self, library: &Self) -> bool {
        // A library without a `DT_SONAME` is named by the path that the linker was given.
        self.needed.iter().any(|path| path.rsplit(|byte| *byte == b'/').next() == Some(library.soname))
    }
}
