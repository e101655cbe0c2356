//! All the code of one binary, function by function. `callsite verify` compares a profile's code with it.

use super::Binary;
use crate::arch::{Arch, Flow};
use crate::elf::relocations::Relocation;
use anyhow::{Context, Result, ensure};
use callsite_profile::{Architecture, Piece, References, names};
use object::elf::PT_TLS;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectKind, ObjectSegment};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;
use std::ops::Range;

/// In this section, BOLT leaves both the functions that it did not touch and the old copies of those that it rewrote.
const BOLT_ORIGINAL_TEXT: &str = ".bolt.org.text";

pub struct Inventory<'b> {
    binary: &'b Binary,
    pub path: String,
    pub build_id: Option<String>,
    pub architecture: Architecture,
    pub(crate) arch: &'static dyn Arch,
    /// Whether it is an executable and not a library.
    pub is_program: bool,
    pub functions: Vec<CodeRange<'b>>,
    /// The code that no symbol and no unwind table divides into functions.
    pub unlisted: Vec<CodeRange<'b>>,
    /// Whether it has a name for every function.
    pub has_names: bool,
    /// The names of the symbols that the dynamic linker resolves for it.
    pub imports: FxHashSet<&'b str>,
    /// The absolute addresses that its code may contain. The range is empty for position-independent code.
    pub fixed_addresses: Range<i64>,
    /// The offsets of its thread-local variables from the thread pointer.
    pub tls_offsets: Range<i64>,
}

/// A contiguous range of a binary's code.
pub struct CodeRange<'b> {
    pub address: u64,
    pub code: &'b [u8],
    /// The symbols that start at `address`.
    pub names: Vec<&'b str>,
}

impl Inventory<'_> {
    /// The callees and the jump tables of the code at `address`.
    pub(crate) fn references(&self, code: &[u8], address: u64) -> References {
        self.binary.references(&[Piece { address, code: code.to_vec(), spans: Vec::new() }])
    }
}

impl Binary {
    pub fn inventory(&self) -> Result<Inventory<'_>> {
        let elf = &self.elf;
        ensure!(elf.has_code(), "it is a debug file, which has no code");
        let file = elf.object().filter(|file| file.segments().next().is_some());
        let file = file.context("it is an object file, and not yet linked")?;

        let in_tables = self.unwind_tables().flat_map(|table| table.functions());
        let listed = in_tables.chain(self.symbols().sized_ranges());
        let listed = BTreeSet::from_iter(listed.map(|range| (range.start, range.end)));
        let has_names = self.has_full_symbol_table();
        let mut functions = Vec::from_iter(listed.iter().map(|&(start, end)| self.code_range(start..end)));
        if let Some(original) = elf.section(BOLT_ORIGINAL_TEXT) {
            remove_copies_replaced_by_bolt(elf.arch(), &mut functions, &original.addresses, has_names);
        }
        let imports = self.relocations().values().filter_map(|relocation| match relocation {
            Relocation::Symbol(name) => Some(&**name),
            Relocation::Relative(_) | Relocation::Ifunc(_) => None,
        });
        Ok(Inventory {
            binary: self,
            path: elf.path().display().to_string(),
            build_id: elf.build_id().map(hex::encode),
            architecture: elf.architecture(),
            arch: elf.arch(),
            is_program: file.kind() == ObjectKind::Executable || elf.can_be_started(),
            functions,
            unlisted: self.unlisted_code(&listed),
            has_names,
            imports: imports.collect(),
            fixed_addresses: fixed_addresses(&file).unwrap_or(0..0),
            tls_offsets: (max_tls_size(&file) as i64).saturating_neg()..0,
        })
    }

    fn code_range(&self, range: Range<u64>) -> CodeRange<'_> {
        let names = self.symbols().starting_at(range.start).into_iter().map(|symbol| symbol.name()).collect();
        CodeRange { address: range.start, code: self.elf.bytes_in(&range), names }
    }

    /// The gaps in `.text` between the functions in `listed`, each of which is a start and an end.
    fn unlisted_code(&self, listed: &BTreeSet<(u64, u64)>) -> Vec<CodeRange<'_>> {
        let section = self.elf.section(".text").map(|text| text.addresses.clone());
        let segment =
            self.elf.code_segment().map(|code| code.address..code.address.saturating_add(code.size));
        let Some(text) = section.or(segment) else { return Vec::new() };
        let (mut gaps, mut covered_until) = (Vec::new(), text.start);
        for &(start, end) in listed.range((text.start, 0)..(text.end, 0)).chain([&(text.end, text.end)]) {
            if covered_until < start {
                gaps.push(self.code_range(covered_until..start));
            }
            covered_until = covered_until.max(end);
        }
        gaps
    }
}

/// The addresses that a position-dependent executable is loaded at, including the one just past its end.
fn fixed_addresses(file: &ElfFile64<LittleEndian>) -> Option<Range<i64>> {
    if file.kind() != ObjectKind::Executable {
        return None;
    }
    let start = file.segments().map(|segment| segment.address()).min()?;
    let end = file.segments().map(|segment| segment.address().saturating_add(segment.size())).max()?;
    Some(start as i64..(end as i64).saturating_add(1))
}

/// The size of the thread-local storage, with the most padding that its alignment can need.
fn max_tls_size(file: &ElfFile64<LittleEndian>) -> u64 {
    let tls = file.elf_program_headers().iter().find(|header| header.p_type(LittleEndian) == PT_TLS);
    tls.map_or(0, |tls| tls.p_memsz(LittleEndian).saturating_add(tls.p_align(LittleEndian)))
}

/// A function in `original_text` is still in use if it has kept its name or, in a stripped binary, if the new code
/// calls it.
fn remove_copies_replaced_by_bolt(
    arch: &dyn Arch,
    functions: &mut Vec<CodeRange>,
    original_text: &Range<u64>,
    has_names: bool,
) {
    let mut called = FxHashSet::default();
    if !has_names {
        for function in functions.iter().filter(|function| !original_text.contains(&function.address)) {
            let instructions = arch.instructions(function.code, function.address);
            let calls = instructions.filter(|each| matches!(each.flow(), Flow::Call | Flow::Jump(_)));
            called.extend(calls.filter_map(|call| call.destination()));
        }
    }
    let has_kept_name = |function: &CodeRange| {
        function.names.iter().any(|name| !names::without_clone_suffix(name).ends_with(".org"))
    };
    functions.retain(|function| {
        !original_text.contains(&function.address)
            || has_kept_name(function)
            || called.contains(&function.address)
    });
}
