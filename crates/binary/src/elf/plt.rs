//! The stubs through which a binary calls other libraries. They have no symbols, and from lld and
//! mold no unwind table, so both are worked out from their code.

use super::{Elf, Section};
use crate::arch;
use crate::arch::PLT_ENTRY;
use crate::unwind_tables::rule::Rule;

use std::ops::Range;

fn section_at(elf: &Elf, address: u64) -> Option<&Section> {
    elf.code_section_at(address).filter(|section| section.name.starts_with(".plt") || section.name == ".iplt")
}

/// The stub around `address`. A table of bare jumps has them at half the usual distance.
pub fn stub_at(elf: &Elf, address: u64) -> Option<Range<u64>> {
    let table = &section_at(elf, address)?.addresses;
    let half = table.start..table.start + PLT_ENTRY / 2;
    let is_bare = arch::plt_slot(elf.code(&half), 0).is_some()
        && arch::bytes_pushed(elf.code(&(table.start..table.end.min(table.start + PLT_ENTRY)))) == 0;
    let size = if is_bare { PLT_ENTRY / 2 } else { PLT_ENTRY };
    let start = address - (address - table.start) % size;
    Some(start..table.end.min(start + size))
}

pub fn rule_at(elf: &Elf, address: u64) -> Option<Rule> {
    let (stub, table) = (stub_at(elf, address)?, &section_at(elf, address)?.addresses);
    let pushed = |range: Range<u64>| arch::bytes_pushed(elf.code(&range));
    // A lazy table starts with a header, which a stub jumps to with what it has pushed.
    let is_header = stub.start == table.start && pushed(stub.clone()) > 0;
    let inherited = if is_header { pushed(table.end.saturating_sub(PLT_ENTRY)..table.end) } else { 0 };
    Some(Rule::after_pushing(inherited + pushed(stub.start..address)))
}

/// The GOT slot that a stub jumps through.
pub fn slot(elf: &Elf, stub: &Range<u64>) -> Option<u64> {
    arch::plt_slot(elf.code(stub), stub.start)
}
