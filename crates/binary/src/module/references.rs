//! What a symbol's code refers to outside itself: the functions that it calls, and its jump tables.
//! A profile stores these, so that its code can be read without the binary.

use super::Binary;
use crate::arch::{Flow, Instruction, ReadOnlyData};
use crate::elf::plt;
use crate::elf::relocations::Relocation;
use crate::unwind_tables::rule::Rule;
use callsite_profile::address::ElfAddress;
use callsite_profile::names;
use callsite_profile::{JumpTable, Piece, References, Target};
use std::collections::BTreeSet;

/// Library functions that never return. Their code is in another binary, so it cannot be analysed.
#[rustfmt::skip]
const NORETURN_IMPORTS: [&str; 19] = [
    "abort", "exit", "_exit", "_Exit", "quick_exit", "pthread_exit", "longjmp", "_longjmp", "siglongjmp",
    "__longjmp_chk", "__assert_fail", "__stack_chk_fail", "__cxa_throw", "__cxa_rethrow",
    "__cxa_throw_bad_array_new_length", "_Unwind_Resume", "_ZSt9terminatev", "err", "errx",
];
/// A function that only panics or aborts is short. One with more bytes than this is assumed to return.
const MAX_NORETURN_SIZE: u64 = 1024;

impl ReadOnlyData for Binary {
    fn pointer_at(&self, address: u64) -> Option<u64> {
        match self.relocations().get(&address) {
            Some(Relocation::Relative(target) | Relocation::Ifunc(target)) => Some(*target),
            Some(Relocation::Symbol(_)) => None,
            None => self.elf.bytes_from(address).first_chunk().map(|bytes| u64::from_le_bytes(*bytes)),
        }
    }

    fn bytes_from(&self, address: u64) -> &[u8] {
        self.elf.bytes_from(address)
    }
}

impl Binary {
    /// `pieces` are the code of one symbol, and the first of them has its entry point.
    pub(super) fn references(&self, pieces: &[Piece]) -> References {
        let instructions =
            || pieces.iter().flat_map(|piece| self.elf.arch().instructions(&piece.code, piece.address));
        let is_inside = |address: &u64| pieces.iter().any(|piece| piece.holds(*address));
        let (mut destinations, mut slots) = (BTreeSet::new(), BTreeSet::new());
        let (mut count, mut has_indirect_jump) = (0, false);
        for instruction in instructions() {
            let flow = instruction.flow();
            destinations.extend(instruction.destination().filter(|to| flow == Flow::Call || !is_inside(to)));
            slots.extend(instruction.slot());
            has_indirect_jump |= flow == Flow::IndirectJump;
            count += 1;
        }
        // Decoded instructions take much memory, so they are kept only for a symbol that may have a jump table.
        let mut jump_tables = Vec::new();
        if has_indirect_jump && let Some(first) = pieces.first() {
            let mut code = Vec::with_capacity(count);
            code.extend(instructions());
            code.sort_unstable_by_key(|instruction| instruction.address);
            jump_tables = self.jump_tables(&code, first.address);
        }
        References { targets: self.targets(destinations, slots), jump_tables }
    }

    /// The functions at these addresses and in these slots of the GOT, sorted by address.
    fn targets(&self, destinations: BTreeSet<u64>, slots: BTreeSet<u64>) -> Vec<Target> {
        let mut targets =
            Vec::from_iter(destinations.into_iter().filter_map(|address| self.target_at(address)));
        targets.extend(slots.into_iter().filter_map(|slot| self.target_of_got_slot(slot)));
        targets.sort_by_key(|target| target.address);
        targets
    }

    fn jump_tables(&self, code: &[Instruction], entry: u64) -> Vec<JumpTable> {
        let arch = self.elf.arch();
        let mut destinations_by_jump = arch.jump_tables(code, entry, self);
        // A function that makes calls has a frame. If the frame is gone at an indirect jump, the jump is a tail call,
        // which is stored as a table without destinations.
        if code.iter().any(|instruction| instruction.flow() == Flow::Call) {
            for jump in code.iter().filter(|instruction| instruction.flow() == Flow::IndirectJump) {
                if matches!(self.rule_at(ElfAddress(jump.address)), Rule::Step(step) if step.cfa == arch.cfa_at_entry())
                {
                    destinations_by_jump.entry(jump.address).or_default();
                }
            }
        }
        let mut tables = Vec::<JumpTable>::new();
        for (jump, destinations) in destinations_by_jump {
            match tables.iter_mut().find(|table| table.destinations == destinations) {
                Some(shared) => shared.jumps.push(jump),
                None => tables.push(JumpTable { jumps: vec![jump], destinations }),
            }
        }
        tables
    }

    /// The function that a direct call or jump to `address` reaches.
    fn target_at(&self, address: u64) -> Option<Target> {
        if let Some(stub) = plt::stub_at(&self.elf, address) {
            let target = self.target_of_got_slot(plt::got_slot(&self.elf, &stub)?)?;
            return Some(Target { address, name: target.name + names::PLT_SUFFIX, ..target });
        }
        let (symbol, range) = self.symbol_around(address)?;
        let may_return = |instruction: Instruction| match instruction.flow() {
            Flow::Jump(to) | Flow::Branch(to) => !range.contains(&to),
            Flow::Exit => !instruction.is_padding(),
            Flow::IndirectJump | Flow::Unknown => true,
            Flow::Next | Flow::Call => false,
        };
        let returns = self.elf.bytes_in(&range).is_empty()
            || range.end - range.start > MAX_NORETURN_SIZE
            || self.elf.instructions_in(&range).any(may_return);
        Some(Target { address, name: symbol.name().to_owned(), offset: address - range.start, returns })
    }

    pub(super) fn is_in_got(&self, slot: u64) -> bool {
        let mut sections = self.elf.sections().iter();
        sections.any(|section| section.addresses.contains(&slot) && section.name.starts_with(".got"))
    }

    /// The function that the pointer at `slot` points to. Pointers outside the GOT give `None`, because the program
    /// may have changed them by the time that they are used.
    pub(super) fn target_of_got_slot(&self, slot: u64) -> Option<Target> {
        if !self.is_in_got(slot) {
            return None;
        }
        if let Some(Relocation::Symbol(name)) = self.relocations().get(&slot) {
            // This matches libstdc++'s helpers, such as `std::__throw_length_error`.
            let throws = name.starts_with("_ZSt") && name.contains("__throw_");
            let returns = !throws && !NORETURN_IMPORTS.contains(&&**name);
            return Some(Target { address: slot, name: name.to_string(), offset: 0, returns });
        }
        // Until it is bound, a slot points back into the PLT.
        let address = self.pointer_at(slot).filter(|address| plt::stub_at(&self.elf, *address).is_none())?;
        Some(Target { address: slot, ..self.target_at(address)? })
    }
}
