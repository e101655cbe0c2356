//! The procedure linkage table (PLT), whose stubs a binary calls other libraries through. The stubs have no symbols,
//! and lld and mold give them no unwind table, so both are derived from their code.

use super::Elf;
use crate::arch::PltSection;
use crate::unwind_tables::rule::Rule;
use std::ops::Range;

fn section_at(elf: &Elf, address: u64) -> Option<PltSection<'_>> {
    let section = elf.code_section_at(address)?;
    let is_plt = section.name.starts_with(".plt") || section.name == ".iplt";
    is_plt
        .then(|| PltSection { addresses: section.addresses.clone(), code: elf.bytes_in(&section.addresses) })
}

/// The addresses of the stub that contains `address`.
pub fn stub_at(elf: &Elf, address: u64) -> Option<Range<u64>> {
    Some(elf.arch().plt_stub_at(&section_at(elf, address)?, address))
}

/// The unwind rule at `address`, if that is in a stub.
pub fn rule_at(elf: &Elf, address: u64) -> Option<Rule> {
    Some(elf.arch().plt_rule(&section_at(elf, address)?, address))
}

/// The address of the GOT slot that a stub jumps through.
pub fn got_slot(elf: &Elf, stub: &Range<u64>) -> Option<u64> {
    elf.arch().plt_got_slot(elf.bytes_in(stub), stub.start)
}
