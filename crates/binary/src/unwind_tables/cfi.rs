//! Reading the unwind tables `.eh_frame` and `.debug_frame`. Each is indexed by one pass over its frame description
//! entries (FDEs), so no `.eh_frame_hdr` is needed.

use super::augmentation::without_arm64_letters;
use super::rule::{Cfa, RegisterRule, Rule, Step};
use crate::arch::{Arch, WORD};
use crate::debug_info::dwarf::Reader;
use crate::debug_info::ranges::RangeIndex;
use crate::elf::{Contents, Elf};
use callsite_profile::logging::LogError;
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
    arch: &'static dyn Arch,
    contents: Contents,
    bases: BaseAddresses,
    /// The offset of each FDE in the section, by the addresses of its function.
    fdes: RangeIndex<usize>,
}

/// Storage for evaluating an FDE. gimli's default has room for only three nested `DW_CFA_remember_state`s.
struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(gimli::Register, gimli::RegisterRule<usize>); 96];
    type Stack = Box<[UnwindTableRow<usize, Self>; 16]>;
}

impl UnwindTable {
    /// Returns `None` if the file has no readable table of this kind.
    pub fn read(elf: &Arc<Elf>, kind: TableKind) -> Option<Self> {
        let name = if kind == TableKind::EhFrame { ".eh_frame" } else { ".debug_frame" };
        let (address, mut contents) = match elf.section(name) {
            Some(section) => (section.addresses.start, elf.contents_or_log(name)?),
            None if kind == TableKind::EhFrame => eh_frame_from_program_header(elf)?,
            None => return None,
        };
        if kind == TableKind::EhFrame
            && elf.arch().dwarf_vendor() == gimli::Vendor::AArch64
            && let Some(changed) = without_arm64_letters(&contents)
        {
            contents = Contents::Expanded(changed);
        }
        let bases = BaseAddresses::default().set_eh_frame(address);
        let fdes = match kind {
            TableKind::EhFrame => index_fdes(&EhFrame::new(&contents, LittleEndian), &bases),
            TableKind::DebugFrame => index_fdes(&DebugFrame::new(&contents, LittleEndian), &bases),
        };
        Some(Self { kind, arch: elf.arch(), contents, bases, fdes })
    }

    /// The table for an `.eh_frame` that is not part of a file, and lies at `address`.
    pub fn in_memory(arch: &'static dyn Arch, address: u64, bytes: Vec<u8>) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address);
        let fdes = index_fdes(&EhFrame::new(&bytes, LittleEndian), &bases);
        Self { kind: TableKind::EhFrame, arch, contents: Contents::Expanded(bytes), bases, fdes }
    }

    /// The addresses that the FDE for `address` covers.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        self.fdes.find(address).map(|(range, _)| range.clone())
    }

    pub fn functions(&self) -> impl Iterator<Item = Range<u64>> {
        self.fdes.entries().map(|(range, _)| range.clone())
    }

    /// The start of the first function after `address`.
    pub fn next_start(&self, address: u64) -> Option<u64> {
        self.fdes.next_start(address)
    }

    /// Returns `None` if the table does not cover the address.
    pub fn rule_at(&self, address: u64) -> Option<Rule> {
        let &(_, offset) = self.fdes.find(address)?;
        let rule = match self.kind {
            TableKind::EhFrame => {
                let mut section = EhFrame::new(&self.contents, LittleEndian);
                section.set_vendor(self.arch.dwarf_vendor());
                self.evaluate_fde(&section, offset, address)
            }
            TableKind::DebugFrame => {
                let mut section = DebugFrame::new(&self.contents, LittleEndian);
                section.set_vendor(self.arch.dwarf_vendor());
                self.evaluate_fde(&section, offset, address)
            }
        };
        let rule = rule.ok_or_log(format_args!("evaluate the unwind table at {address:#x}")).flatten();
        Some(rule.unwrap_or(Rule::End(StackEnd::Broken(UnwindError::UnusableRule))))
    }

    /// Runs the FDE at `offset` up to the row for `address`. Returns `None` if there is no such row, or if the row
    /// has no rule for the return address.
    fn evaluate_fde<'a, S: UnwindSection<Reader<'a>>>(
        &self,
        section: &S,
        offset: usize,
        address: u64,
    ) -> gimli::Result<Option<Rule>> {
        let fde = section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset)?;
        let mut context = UnwindContext::<usize, Storage>::new_in();
        let mut rows = fde.rows(section, &self.bases, &mut context)?;
        // How far the stack pointer has been below the CFA. That is unknown once the CFA uses another register.
        let mut max_frame_size = 0;
        let row = loop {
            let Some(row) = rows.next_row()? else { return Ok(None) };
            max_frame_size = max_frame_size.max(match *row.cfa() {
                CfaRule::RegisterAndOffset { register, offset }
                    if register.0 == self.arch.roles().stack_pointer =>
                {
                    offset
                }
                _ => i64::MAX,
            });
            if row.contains(address) {
                break row;
            }
        };
        let return_address = fde.cie().return_address_register();
        let (roles, mut saved) = (self.arch.roles(), Vec::new());
        match row.register(return_address) {
            // A register without a rule has not changed.
            None if roles.link_register.is_some() => {
                saved.push((roles.instruction_pointer, RegisterRule::Register(return_address.0)));
            }
            None => return Ok(None),
            Some(gimli::RegisterRule::Undefined) => return Ok(Some(Rule::End(StackEnd::Complete))),
            Some(_) => {}
        }
        let bytes = |expression: &UnwindExpression<usize>| {
            expression.get(section).map(|expression| Box::<[u8]>::from(expression.0.slice()))
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Cfa::Offset(register.0, *offset),
            CfaRule::Expression(expression) => Cfa::Expression(bytes(expression)?),
        };
        // Unwinding needs neither the vector registers, nor arm64's note that the return address is signed.
        for (register, rule) in
            row.registers().filter(|(register, _)| register.0 <= roles.instruction_pointer)
        {
            let rule = match rule {
                gimli::RegisterRule::Offset(offset) if offset.saturating_add(max_frame_size) < 0 => {
                    RegisterRule::OffsetInRedZone(*offset)
                }
                gimli::RegisterRule::Offset(offset) => RegisterRule::Offset(*offset),
                gimli::RegisterRule::ValOffset(offset) => RegisterRule::ValOffset(*offset),
                gimli::RegisterRule::SameValue => RegisterRule::Register(register.0),
                gimli::RegisterRule::Register(other) => RegisterRule::Register(other.0),
                gimli::RegisterRule::Expression(expression) => RegisterRule::Expression(bytes(expression)?),
                gimli::RegisterRule::ValExpression(expression) => {
                    RegisterRule::ValExpression(bytes(expression)?)
                }
                _ => RegisterRule::Undefined,
            };
            let register = if *register == return_address { roles.instruction_pointer } else { register.0 };
            saved.push((register, rule));
        }
        Ok(Some(Rule::Step(Step { cfa, saved: saved.into(), signal: fde.is_signal_trampoline() })))
    }
}

/// Finds `.eh_frame` in a file without section headers as the program itself does, through `PT_GNU_EH_FRAME`.
/// Returns its address and its contents.
fn eh_frame_from_program_header(elf: &Elf) -> Option<(u64, Contents)> {
    let header_address = elf.eh_frame_header_address()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header_address);
    let address = EhFrameHdr::new(elf.bytes_from(header_address), LittleEndian)
        .parse(&bases, WORD as u8)
        .and_then(|header| header.eh_frame_ptr().direct())
        .ok_or_log(format_args!("parse .eh_frame_hdr of {}", elf.path().display()))?;
    Some((address, Contents::Expanded(elf.bytes_from(address).to_vec())))
}

fn index_fdes<'a, S: UnwindSection<Reader<'a>>>(section: &S, bases: &BaseAddresses) -> RangeIndex<usize> {
    let mut fdes = Vec::new();
    let mut entries = section.entries(bases);
    while let Some(entry) = entries.next().ok_or_log("read an entry of an unwind table").flatten() {
        // The linker moves the FDEs of discarded functions to address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Some(fde) = partial.parse(S::cie_from_offset).ok_or_log("parse an FDE")
            && fde.initial_address() != 0
        {
            fdes.push((fde.initial_address()..fde.end_address(), fde.offset()));
        }
    }
    fdes.into_iter().collect()
}
