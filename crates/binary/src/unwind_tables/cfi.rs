//! Unwind tables: `.eh_frame` and `.debug_frame`. They are indexed by reading them through once,
//! which also serves where there is no `.eh_frame_hdr`.

use super::rule::{Cfa, RegisterRule, Rule, Step};
use crate::arch;
use crate::debug_info::dwarf::Reader;
use crate::debug_info::ranges::RangeIndex;
use crate::elf::{Contents, Elf};
use callsite_profile::{StackEnd, UnwindError};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, LittleEndian, UnwindContext,
    UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow,
};
use std::{ops::Range, sync::Arc};

#[derive(Clone, Copy, PartialEq)]
pub enum TableKind {
    EhFrame,
    DebugFrame,
}

pub struct UnwindTable {
    kind: TableKind,
    contents: Contents,
    bases: BaseAddresses,
    /// The offset of each function's entry.
    functions: RangeIndex<usize>,
}

/// gimli's own has room for only three remembered states.
struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(gimli::Register, gimli::RegisterRule<usize>); 64];
    type Stack = Box<[UnwindTableRow<usize, Self>; 16]>;
}

impl UnwindTable {
    pub fn read(elf: &Arc<Elf>, kind: TableKind) -> Option<Self> {
        let name = if kind == TableKind::EhFrame { ".eh_frame" } else { ".debug_frame" };
        let (address, contents) = match elf.section(name) {
            Some(section) => (section.addresses.start, elf.contents(name).ok()?),
            None if kind == TableKind::EhFrame => without_section_headers(elf)?,
            None => return None,
        };
        let bases = BaseAddresses::default().set_eh_frame(address);
        let functions = match kind {
            TableKind::EhFrame => index(&EhFrame::new(&contents, LittleEndian), &bases),
            TableKind::DebugFrame => index(&DebugFrame::new(&contents, LittleEndian), &bases),
        };
        Some(Self { kind, contents, bases, functions })
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        self.functions.find(address).map(|(range, _)| range.clone())
    }

    pub fn functions(&self) -> impl Iterator<Item = Range<u64>> {
        self.functions.entries().map(|(range, _)| range.clone())
    }

    pub fn next_start(&self, address: u64) -> Option<u64> {
        self.functions.next_start(address)
    }

    /// `None` if the table does not cover the address.
    pub fn rule_at(&self, address: u64) -> Option<Rule> {
        let &(_, offset) = self.functions.find(address)?;
        let rule = match self.kind {
            TableKind::EhFrame => {
                rule(&EhFrame::new(&self.contents, LittleEndian), &self.bases, offset, address)
            }
            TableKind::DebugFrame => {
                rule(&DebugFrame::new(&self.contents, LittleEndian), &self.bases, offset, address)
            }
        };
        Some(rule.unwrap_or(Rule::End(StackEnd::Broken(UnwindError::UnusableRule))))
    }
}

/// Finds `.eh_frame` as the program itself does, through its program header.
fn without_section_headers(elf: &Elf) -> Option<(u64, Contents)> {
    let header_address = elf.eh_frame_header_address()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header_address);
    let header =
        EhFrameHdr::new(elf.code_from(header_address), LittleEndian).parse(&bases, arch::WORD as u8).ok()?;
    let address = header.eh_frame_ptr().direct().ok()?;
    Some((address, Contents::Expanded(elf.code_from(address).to_vec())))
}

fn index<'a, S: UnwindSection<Reader<'a>>>(section: &S, bases: &BaseAddresses) -> RangeIndex<usize> {
    let mut functions = Vec::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        // The linker moves the entries of discarded functions to address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(S::cie_from_offset)
            && function.initial_address() != 0
        {
            functions.push((function.initial_address()..function.end_address(), function.offset()));
        }
    }
    functions.into_iter().collect()
}

fn rule<'a, S: UnwindSection<Reader<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    offset: usize,
    address: u64,
) -> Option<Rule> {
    let function = section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()?;
    let mut context = UnwindContext::<usize, Storage>::new_in();
    let (mut rows, mut deepest) = (function.rows(section, bases, &mut context).ok()?, 0);
    let row = loop {
        let row = rows.next_row().ok()??;
        deepest = deepest.max(match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } if register.0 == arch::STACK_POINTER => offset,
            _ => i64::MAX,
        });
        if row.contains(address) {
            break row;
        }
    };
    let return_address = function.cie().return_address_register();
    if row.register(return_address)? == gimli::RegisterRule::Undefined {
        return Some(Rule::End(StackEnd::Complete));
    }
    let bytes = |expression: &UnwindExpression<usize>| {
        expression.get(section).ok().map(|found| found.0.slice().into())
    };
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => Cfa::Offset(register.0, *offset),
        CfaRule::Expression(expression) => Cfa::Expression(bytes(expression)?),
    };
    let saved = row.registers().map(|(register, rule)| {
        let saved = match rule {
            gimli::RegisterRule::Offset(offset) if offset.saturating_add(deepest) < 0 => {
                RegisterRule::OffsetInRedZone(*offset)
            }
            gimli::RegisterRule::Offset(offset) => RegisterRule::Offset(*offset),
            gimli::RegisterRule::ValOffset(offset) => RegisterRule::ValOffset(*offset),
            gimli::RegisterRule::SameValue => RegisterRule::Register(register.0),
            gimli::RegisterRule::Register(other) => RegisterRule::Register(other.0),
            gimli::RegisterRule::Expression(expression) => RegisterRule::Expression(bytes(expression)?),
            gimli::RegisterRule::ValExpression(expression) => RegisterRule::ValExpression(bytes(expression)?),
            _ => RegisterRule::Undefined,
        };
        Some((if *register == return_address { arch::INSTRUCTION_POINTER } else { register.0 }, saved))
    });
    Some(Rule::Step(Step {
        cfa,
        saved: saved.collect::<Option<_>>()?,
        signal: function.is_signal_trampoline(),
    }))
}
