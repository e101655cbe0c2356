//! Finding the functions in code that no unwind table covers, and giving that code to the derivation of unwind rules.

use super::Binary;
use crate::arch::{Flow, Instruction};
use crate::debug_info::ranges::RangeIndex;
use crate::derived_rules::MachineCode;
use crate::elf::plt;
use crate::elf::symtab::SymbolKind;
use callsite_profile::address::ElfAddress;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::PoisonError;

/// A shorter gap between two functions of an unwind table is only padding.
const MIN_GAP_SIZE: u64 = 16;
/// Functions are never aligned with more padding than this.
const MAX_PADDING_SIZE: u64 = 64;
/// A function that only aborts or exits is short. One with more bytes than this is assumed to return.
const MAX_NORETURN_SIZE: u64 = 1024;

impl Binary {
    /// Like `function_around`, but also for code without an unwind table. In a stripped file, the range then reaches to
    /// the next known entry point, so it may hold several functions.
    pub fn estimated_function(&self, ElfAddress(address): ElfAddress) -> Option<Range<u64>> {
        let by_symbol =
            || self.symbol_around(address).filter(|(symbol, _)| symbol.kind != SymbolKind::LocalLabel);
        self.function_around(ElfAddress(address)).or_else(|| by_symbol().map(|(_, range)| range)).or_else(
            || {
                let functions = self.untabled_functions.get_or_init(|| self.find_untabled_functions());
                functions.find(address).map(|(range, ())| range.clone())
            },
        )
    }

    /// The ranges of code that no unwind table covers.
    fn gaps_in_tables(&self) -> Vec<Range<u64>> {
        let mut covered = Vec::from_iter(self.unwind_tables().flat_map(|table| table.functions()));
        covered.extend(
            self.go_table().iter().flat_map(|table| table.functions()).map(|function| function.range()),
        );
        covered.sort_unstable_by_key(|range| range.start);
        let mut gaps = Vec::new();
        for section in self.elf.sections().iter().filter(|section| section.is_code) {
            let mut start = section.addresses.start;
            for function in covered.iter().filter(|function| section.addresses.contains(&function.start)) {
                gaps.push(start..function.start);
                start = start.max(function.end);
            }
            gaps.push(start..section.addresses.end);
        }
        gaps.retain(|gap| gap.end.saturating_sub(gap.start) >= MIN_GAP_SIZE);
        gaps
    }

    /// Divides the gaps at every address that their code calls, or takes the address of.
    fn find_untabled_functions(&self) -> RangeIndex<()> {
        let gaps = self.gaps_in_tables();
        let mut entries = vec![self.elf.entry()];
        for gap in &gaps {
            entries.push(self.after_padding(gap.start));
            entries.extend(self.elf.instructions_in(gap).filter_map(
                |instruction| match instruction.flow() {
                    Flow::Call => instruction.destination(),
                    _ => instruction.address_taken(),
                },
            ));
        }
        entries.extend(
            self.symbols().sized_ranges().flat_map(|range| [range.start, self.after_padding(range.end)]),
        );
        entries.sort_unstable();
        entries.dedup();
        let functions = gaps.iter().flat_map(|gap| {
            let position = |address| entries.partition_point(|entry| *entry < address);
            let starts = &entries[position(gap.start)..position(gap.end)];
            starts.iter().zip(starts.iter().skip(1).chain([&gap.end])).map(|(start, end)| (*start..*end, ()))
        });
        functions.collect()
    }

    /// The address of the first instruction from `address` on that is not padding.
    pub(super) fn after_padding(&self, address: u64) -> u64 {
        let code = self.elf.instructions_in(&(address..address.saturating_add(MAX_PADDING_SIZE)));
        code.take_while(Instruction::is_padding).last().map_or(address, |padding| padding.end())
    }

    fn starts_function(&self, address: u64) -> bool {
        self.estimated_function(ElfAddress(address)).is_some_and(|function| function.start == address)
    }

    /// Whether the function that is entered at `address` has any way to leave.
    fn may_return(&self, address: u64) -> bool {
        let Some(function) = self.estimated_function(ElfAddress(address)) else { return true };
        let leaves = |instruction: Instruction| match instruction.flow() {
            Flow::Jump(to) | Flow::Branch(to) => !function.contains(&to),
            Flow::Exit => instruction.is_return() || instruction.slot().is_some(),
            Flow::IndirectJump | Flow::Unknown => true,
            Flow::Next | Flow::Call => false,
        };
        function.end - function.start > MAX_NORETURN_SIZE
            || self.falls_through(&function)
            || self.elf.instructions_in(&function).any(leaves)
    }

    /// Whether control can run off the end of `function` into the next one, as it often does in hand-written code.
    pub(super) fn falls_through(&self, function: &Range<u64>) -> bool {
        let last = self.elf.instructions_in(function).filter(|instruction| !instruction.is_padding()).last();
        last.is_some_and(|last| matches!(last.flow(), Flow::Next | Flow::Branch(_)))
    }
}

impl MachineCode for Binary {
    fn bytes_from(&self, address: u64) -> Cow<'_, [u8]> {
        self.elf.bytes_from(address).into()
    }

    fn call_returns(&self, call: &Instruction) -> bool {
        let stub = call.destination().and_then(|address| plt::stub_at(&self.elf, address));
        let slot = stub.and_then(|stub| plt::got_slot(&self.elf, &stub)).or(call.slot());
        !self.starts_function(self.after_padding(call.end()))
            && slot.and_then(|slot| self.target_of_got_slot(slot)).is_none_or(|target| target.returns)
            && call.destination().is_none_or(|address| self.may_return(address))
    }

    /// A `.cold` part is entered by a jump, when its function already has a frame, so it has no entry point.
    fn entry_point(&self, address: u64) -> Option<u64> {
        let is_cold = self.symbol_around(address).is_some_and(|(symbol, _)| symbol.name().contains(".cold"));
        self.estimated_function(ElfAddress(address)).filter(|_| !is_cold).map(|function| function.start)
    }

    fn can_start_thread(&self, address: u64) -> bool {
        self.estimated_function(ElfAddress(address)).is_some_and(|function| {
            let mut earlier_code = self.elf.instructions_in(&(function.start..address));
            function.start == self.elf.entry()
                || earlier_code.any(|instruction| self.is_after_clone(ElfAddress(instruction.end())))
        })
    }

    fn jump_destinations(&self, address: u64) -> Vec<u64> {
        let Some(function) = self.estimated_function(ElfAddress(address)) else { return Vec::new() };
        let mut known = self.jump_tables.lock().unwrap_or_else(PoisonError::into_inner);
        let tables = known.entry(function.clone()).or_insert_with(|| {
            let code = Vec::from_iter(self.elf.instructions_in(&function));
            self.elf.arch().jump_tables(&code, function.start, self)
        });
        tables.get(&address).cloned().unwrap_or_default()
    }
}
