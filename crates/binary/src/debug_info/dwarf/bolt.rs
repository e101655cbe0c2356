//! Repairing the file numbers that BOLT leaves wrong in gcc's DWARF 5.
//!
//! gcc lists a unit's main source file twice: as file 0, and again under the number that the lines and the DIEs use. If the
//! file was compiled as a bare `name.c`, BOLT drops the second entry but renumbers nothing. Its number then names the next
//! file, and every higher number is one too high.

use super::declaration::MAX_REFERENCES;
use super::instances::file_number;
use super::units::Unit;
use crate::debug_info::body::FileName;
use crate::elf::Elf;
use gimli::UnitOffset;
use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashSet;

/// The addresses of the global functions that are not weak, if BOLT has rewritten the file. A header cannot define such a
/// function, so it is in the main file of its unit.
pub fn strong_functions(file: &Elf) -> Option<FxHashSet<u64>> {
    let object = file.object().filter(|_| file.is_rewritten_by_bolt())?;
    let is_strong = |symbol: &object::read::elf::ElfSymbol64<_>| {
        symbol.kind() == SymbolKind::Text && symbol.is_global() && !symbol.is_weak()
    };
    Some(object.symbols().filter(is_strong).map(|symbol| symbol.address()).collect())
}

impl Unit<'_, '_> {
    /// Puts the main file's second entry back into `files`, if BOLT has dropped it. If its number cannot be told, it is better
    /// to name no file than the wrong one.
    pub(super) fn restore_file_dropped_by_bolt(&self, files: &mut Vec<Option<FileName>>) {
        let Some(strong) = self.units.strong_functions.as_ref().filter(|_| self.has_dropped_file()) else {
            return;
        };
        let functions = self.subprograms().entries().filter(|(range, _)| strong.contains(&range.start));
        let numbers =
            FxHashSet::from_iter(functions.filter_map(|(_, offset)| self.declared_file_number(*offset)));
        match Vec::from_iter(numbers)[..] {
            [number] if (1..files.len()).contains(&number) => files.insert(number, files[0].clone()),
            _ => {
                files.clear();
                self.units.note_problem(
                    "BOLT has mixed up the source files in some of its debug information. Compile with -gdwarf-4".to_owned(),
                );
            }
        }
    }

    fn has_dropped_file(&self) -> bool {
        let (Some(program), Some(name)) = (&self.dies.line_program, self.dies.name) else { return false };
        let root = self.dies.entry(self.dies.root_offset()).ok();
        let producer = root.and_then(|root| self.attr_bytes(root.attr_value(gimli::DW_AT_producer)?));
        let mut later_names =
            program.header().file_names().iter().skip(1).map(|file| self.attr_bytes(file.path_name()));
        program.header().version() >= 5
            && producer.is_some_and(|producer| producer.starts_with(b"GNU C"))
            && !name.contains(&b'/')
            && later_names.all(|later| later != Some(name.slice()))
    }

    fn declared_file_number(&self, mut offset: UnitOffset) -> Option<usize> {
        for _ in 0..MAX_REFERENCES {
            let entry = self.dies.entry(offset).ok()?;
            if let Some(number) = entry.attr_value(gimli::DW_AT_decl_file).and_then(file_number) {
                return usize::try_from(number).ok();
            }
            let reference = entry
                .attr_value(gimli::DW_AT_abstract_origin)
                .or(entry.attr_value(gimli::DW_AT_specification));
            let gimli::AttributeValue::UnitRef(next) = reference? else { return None };
            offset = next;
        }
        None
    }
}
