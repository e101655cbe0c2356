//! What a symbol's code refers to outside itself: the functions that it calls, and its jump tables.
//! A profile keeps these, so that the code can be read with the binary gone.

use super::Binary;
use crate::arch;
use crate::arch::{Flow, Instruction, ReadOnlyData};
use crate::elf::Elf;
use crate::elf::plt;
use crate::unwind_tables::rule::{Cfa, Rule, Step};
use callsite_profile::address::ElfAddress;
use callsite_profile::names;
use callsite_profile::{JumpTable, Piece, References, Target};
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// Those of other libraries, whose code is not at hand to tell.
#[rustfmt::skip]
const NEVER_RETURN: [&str; 19] = [
    "abort", "exit", "_exit", "_Exit", "quick_exit", "pthread_exit", "longjmp", "_longjmp", "siglongjmp",
    "__longjmp_chk", "__assert_fail", "__stack_chk_fail", "__cxa_throw", "__cxa_rethrow",
    "__cxa_throw_bad_array_new_length", "_Unwind_Resume", "_ZSt9terminatev", "err", "errx",
];
/// A function that only fails is short. A longer one is taken to return.
const LONGEST_FAILURE: u64 = 1024;

/// What the dynamic linker will write at an address.
pub enum Relocated {
    Address(u64),
    Symbol(Box<str>),
}

pub fn read_relocations(elf: &Elf) -> FxHashMap<u64, Relocated> {
    let Some(file) = elf.object() else { return FxHashMap::default() };
    let relocations =
        file.dynamic_relocations().into_iter().flatten().filter_map(|(address, relocation)| match relocation
            .target()
        {
            RelocationTarget::Symbol(index) => Some((
                address,
                Relocated::Symbol(
                    file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()?.into(),
                ),
            )),
            _ => (!relocation.has_implicit_addend())
                .then(|| (address, Relocated::Address(relocation.addend() as u64))),
        });
    relocations.collect()
}

impl ReadOnlyData for Binary {
    fn pointer_at(&self, address: u64) -> Option<u64> {
        match self.relocations().get(&address) {
            Some(Relocated::Address(target)) => Some(*target),
            Some(Relocated::Symbol(_)) => None,
            None => self.elf.code_from(address).first_chunk().map(|bytes| u64::from_le_bytes(*bytes)),
        }
    }

    fn offset_at(&self, address: u64) -> Option<i32> {
        self.elf.code_from(address).first_chunk().map(|bytes| i32::from_le_bytes(*bytes))
    }
}

impl Binary {
    pub(crate) fn references(&self, pieces: &[Piece]) -> References {
        let mut code = Vec::with_capacity(pieces.iter().map(|piece| piece.code.len() / 4).sum());
        pieces.iter().for_each(|piece| code.extend(arch::instructions(&piece.code, piece.address)));
        code.sort_unstable_by_key(|instruction| instruction.address);
        let entry = pieces.first().map_or(0, |piece| piece.address);
        let is_inside = |address: &u64| pieces.iter().any(|piece| piece.holds(*address));

        let leaving = code
            .iter()
            .filter_map(|each| each.destination().filter(|to| each.flow() == Flow::Call || !is_inside(to)));
        let direct = BTreeSet::from_iter(leaving).into_iter().filter_map(|address| self.target_at(address));
        let slots = BTreeSet::from_iter(code.iter().filter_map(Instruction::slot))
            .into_iter()
            .filter_map(|slot| self.target_in(slot));
        let mut targets: Vec<Target> = direct.chain(slots).collect();
        targets.sort_by_key(|target| target.address);

        let mut tables = arch::jump_tables(&code, entry, self);
        // In a function that has a frame, a jump after the frame is gone is a tail call.
        if code.iter().any(|instruction| instruction.flow() == Flow::Call) {
            let bare = Cfa::Offset(arch::STACK_POINTER, arch::WORD);
            for jump in code.iter().filter(|instruction| instruction.flow() == Flow::ComputedJump) {
                if matches!(self.rule_at(ElfAddress(jump.address)), Rule::Step(Step { cfa, .. }) if cfa == bare)
                {
                    tables.entry(jump.address).or_default();
                }
            }
        }
        let mut jump_tables = Vec::<JumpTable>::new();
        for (jump, destinations) in tables {
            match jump_tables.iter_mut().find(|table| table.destinations == destinations) {
                Some(shared) => shared.jumps.push(jump),
                None => jump_tables.push(JumpTable { jumps: vec![jump], destinations }),
            }
        }
        References { targets, jump_tables }
    }

    fn target_at(&self, address: u64) -> Option<Target> {
        if let Some(stub) = plt::stub_at(&self.elf, address) {
            let target = self.target_in(plt::slot(&self.elf, &stub)?)?;
            return Some(Target { address, name: target.name + names::PLT_SUFFIX, ..target });
        }
        let (symbol, range) = self.symbol_around(address)?;
        let code = self.elf.code(&range);
        let can_leave = |instruction: Instruction| match instruction.flow() {
            Flow::Jump(to) | Flow::Branch(to) => !range.contains(&to),
            Flow::Leave => !instruction.is_padding(),
            flow => flow == Flow::ComputedJump || flow == Flow::Unknown,
        };
        let returns = code.is_empty()
            || range.end - range.start > LONGEST_FAILURE
            || arch::instructions(code, range.start).any(can_leave);
        Some(Target { address, name: symbol.name().to_owned(), offset: address - range.start, returns })
    }

    /// The function that a slot points to.
    pub(crate) fn target_in(&self, slot: u64) -> Option<Target> {
        // A writable pointer to a function may point elsewhere by the time that it is used.
        self.elf
            .sections()
            .iter()
            .find(|section| section.name.starts_with(".got") && section.addresses.contains(&slot))?;
        let target = match self.relocations().get(&slot) {
            Some(Relocated::Symbol(name)) => {
                let throws = name.starts_with("_ZSt") && name.contains("__throw_");
                Target {
                    address: slot,
                    name: name.to_string(),
                    offset: 0,
                    returns: !throws && !NEVER_RETURN.contains(&&**name),
                }
            }
            _ => self
                .pointer_at(slot)
                .filter(|address| plt::stub_at(&self.elf, *address).is_none())
                .and_then(|address| self.target_at(address))?,
        };
        Some(Target { address: slot, ..target })
    }
}
