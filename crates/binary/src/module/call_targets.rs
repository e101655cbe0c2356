//! Finding what a call on a stack has called, as far as one binary tells.

use super::Binary;
use crate::arch::pointers::CodePointer;
use crate::arch::{Flow, Instruction};
use crate::elf::plt;
use crate::elf::relocations::Relocation;
use std::ops::Range;

/// What the dynamic linker puts into a slot of the GOT.
pub enum Binding<'b> {
    /// This address of the same binary.
    Local(u64),
    /// The function of this name, from whichever binary defines it first.
    Import(&'b str),
    /// The function that the IFUNC resolver at this address returns.
    Ifunc(u64),
}

impl Binary {
    /// Whether the call whose last byte is at `call` goes straight to `entry`. Most do, and this check is fast.
    pub fn calls_directly(&self, call: u64, entry: u64) -> bool {
        let end = call.saturating_add(1);
        self.elf.arch().direct_call_destination(self.elf.call_bytes_before(end), end) == Some(entry)
    }

    /// The targets of some calls in one symbol, whose code is `pieces`. Each call is given by its last byte. A target is
    /// `None` if it can vary.
    pub fn call_targets(&self, pieces: Vec<Range<u64>>, calls: &[u64]) -> Vec<Option<CodePointer>> {
        let mut targets = Vec::with_capacity(calls.len());
        let mut through_registers = Vec::new();
        for (position, &call) in calls.iter().enumerate() {
            let stated = self
                .possible_calls(call)
                .find_map(|each| each.stated_target().filter(|to| self.is_callable(*to)));
            if stated.is_none() && self.possible_calls(call).any(|each| each.target_register().is_some()) {
                through_registers.push((position, call));
            }
            targets.push(stated);
        }
        let Some(entry) = pieces.first().map(|piece| piece.start) else { return targets };
        // A `.cold` part that is a symbol of its own starts with a frame, and the jumps into it are not seen here.
        if through_registers.is_empty() || !self.is_entry(entry) || self.has_frame_at(entry) {
            return targets;
        }
        let code = self.function_code(entry, pieces);
        let jumps = self.indirect_jumps(&code);
        let Some(mut definitions) = code.reaching_definitions(&jumps) else { return targets };
        for (position, call) in through_registers {
            let index = code.instructions.binary_search_by_key(&call.saturating_add(1), Instruction::end);
            if let (Ok(index), Some(target)) = (index, targets.get_mut(position)) {
                *target = definitions.target_of(index);
            }
        }
        targets
    }

    /// The calls that can have their last byte at `address`. Instructions vary in length, so there may be several, but
    /// a false one is all but sure to lead to no function.
    fn possible_calls(&self, address: u64) -> impl Iterator<Item = Instruction> {
        let end = address.saturating_add(1);
        let starts = end.saturating_sub(self.elf.call_bytes_before(end).len() as u64)..end;
        let instructions = starts.filter_map(move |start| self.elf.instructions_in(&(start..end)).next());
        instructions.filter(move |instruction| instruction.flow() == Flow::Call && instruction.end() == end)
    }

    fn is_callable(&self, target: CodePointer) -> bool {
        match target {
            CodePointer::Direct(address) => self.stub_slot(address).is_some() || self.is_entry(address),
            CodePointer::Slot(slot) => self.is_in_got(slot),
        }
    }

    /// If a PLT stub starts at `address`, returns the slot that it jumps through.
    pub fn stub_slot(&self, address: u64) -> Option<u64> {
        plt::got_slot(&self.elf, &plt::stub_at(&self.elf, address).filter(|stub| stub.start == address)?)
    }

    /// Pointers outside the GOT give `None`, because the program may change them.
    pub fn binding_of(&self, slot: u64) -> Option<Binding<'_>> {
        if !self.is_in_got(slot) {
            return None;
        }
        Some(match self.relocations().get(&slot) {
            Some(Relocation::Symbol(name)) => Binding::Import(name),
            Some(Relocation::Ifunc(resolver)) => Binding::Ifunc(*resolver),
            Some(Relocation::Relative(address)) => Binding::Local(*address),
            None => Binding::Local(u64::from_le_bytes(*self.elf.bytes_from(slot).first_chunk()?)),
        })
    }

    /// The functions that the IFUNC resolver at `resolver` chooses from, which are those whose addresses it loads.
    pub fn ifunc_candidates(&self, resolver: u64) -> Vec<u64> {
        let Some(piece) = self.piece_around(resolver) else { return Vec::new() };
        let addresses = self.elf.instructions_in(&piece).filter_map(|each| match each.loaded_pointer()? {
            CodePointer::Direct(address) => Some(address),
            CodePointer::Slot(slot) => match self.binding_of(slot)? {
                Binding::Local(address) => Some(address),
                _ => None,
            },
        });
        addresses.filter(|address| self.is_entry(*address)).collect()
    }
}
