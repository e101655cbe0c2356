//! All the code of one binary, function by function, for comparing it with another's.

use super::Binary;
use super::references::Relocated;
use crate::arch;
use crate::arch::Flow;
use anyhow::{Result, ensure};
use callsite_profile::names;
use object::elf::PT_TLS;
use object::read::elf::ProgramHeader;
use object::{LittleEndian, Object, ObjectKind, ObjectSegment};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;
use std::ops::Range;

/// BOLT leaves here both the functions that it did not touch and the old copies of those that it did.
const BEFORE_BOLT: &str = ".bolt.org.text";

pub struct Inventory<'b> {
    pub path: String,
    pub build_id: Option<String>,
    pub is_program: bool,
    pub functions: Vec<Stretch<'b>>,
    /// The code that no table parts into functions.
    pub unlisted: Vec<Stretch<'b>>,
    /// Whether it has a name for every function.
    pub has_names: bool,
    pub imports: FxHashSet<&'b str>,
    /// Empty if its code holds no absolute address.
    pub fixed_addresses: Range<i64>,
    /// The offsets of its thread-local variables from the thread pointer.
    pub thread_offsets: Range<i64>,
}

pub struct Stretch<'b> {
    pub address: u64,
    pub code: &'b [u8],
    pub names: Vec<&'b str>,
}

impl Binary {
    pub fn inventory(&self) -> Result<Inventory<'_>> {
        let elf = &self.elf;
        ensure!(elf.has_code(), "it is a debug file, which has no code");
        let file = elf.object().filter(|file| file.segments().next().is_some());
        let file = file.ok_or_else(|| anyhow::anyhow!("it is an object file, and not yet linked"))?;
        let listed = self.unwind_tables().flat_map(|table| table.functions()).chain(self.symbols().sized());
        let ranges = BTreeSet::from_iter(listed.map(|range| (range.start, range.end)));
        let stretch = |range: Range<u64>| Stretch {
            address: range.start,
            code: elf.code(&range),
            names: self
                .symbols()
                .starting_at(range.start)
                .into_iter()
                .map(|(_, symbol)| symbol.name())
                .collect(),
        };

        let mut unlisted = Vec::new();
        let segment = elf.code_segment().map(|code| code.address..code.address.saturating_add(code.size));
        if let Some(text) = elf.section(".text").map(|text| text.addresses.clone()).or(segment) {
            let mut covered = text.start;
            for &(start, end) in ranges.range((text.start, 0)..(text.end, 0)).chain([&(text.end, text.end)]) {
                unlisted.extend((covered < start).then(|| stretch(covered..start)));
                covered = covered.max(end);
            }
        }
        let has_names = self.files().any(|file| file.has(".symtab")) || self.go().is_some();
        let mut functions = Vec::from_iter(ranges.iter().map(|&(start, end)| stretch(start..end)));
        if let Some(old) = elf.section(BEFORE_BOLT) {
            drop_replaced(&mut functions, &old.addresses, has_names);
        }

        let loaded = || {
            file.segments()
                .map(|segment| (segment.address(), segment.address().saturating_add(segment.size())))
        };
        let (start, end) = (loaded().map(|(start, _)| start).min(), loaded().map(|(_, end)| end).max());
        let is_fixed = file.kind() == ObjectKind::Executable;
        let tls = file.elf_program_headers().iter().find(|header| header.p_type(LittleEndian) == PT_TLS);
        let tls = tls.map_or(0, |tls| tls.p_memsz(LittleEndian).saturating_add(tls.p_align(LittleEndian)));
        let imports = self.relocations().values().filter_map(|relocated| match relocated {
            Relocated::Symbol(name) => Some(&**name),
            Relocated::Address(_) => None,
        });
        Ok(Inventory {
            path: elf.path().display().to_string(),
            build_id: elf.build_id().map(hex::encode),
            is_program: is_fixed || elf.can_be_started(),
            functions,
            unlisted,
            has_names,
            imports: imports.collect(),
            fixed_addresses: start
                .zip(end)
                .filter(|_| is_fixed)
                .map_or(0..0, |(start, end)| start as i64..(end as i64).saturating_add(1)),
            thread_offsets: (tls as i64).saturating_neg()..0,
        })
    }
}

/// An old copy has lost its name, and the new code does not call it.
fn drop_replaced(functions: &mut Vec<Stretch>, old: &Range<u64>, has_names: bool) {
    let new = functions.iter().filter(|function| !has_names && !old.contains(&function.address));
    let instructions = new.flat_map(|function| arch::disassemble(function.code, function.address));
    let called = FxHashSet::from_iter(
        instructions
            .filter(|each| matches!(each.flow(), Flow::Call | Flow::Jump(_)))
            .filter_map(|each| each.destination()),
    );
    let is_named = |function: &Stretch| {
        function.names.iter().any(|name| !names::without_clone_suffix(name).ends_with(".org"))
    };
    functions.retain(|function| {
        !old.contains(&function.address) || is_named(function) || called.contains(&function.address)
    });
}
