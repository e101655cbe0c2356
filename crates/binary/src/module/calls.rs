//! Which calls can lead to which functions, as far as the instructions tell.

use super::Binary;
use crate::arch;
use crate::arch::{Flow, Instruction};
use crate::elf::plt;
use callsite_profile::address::ElfAddress;
use std::ops::Range;

/// How many tail calls in a row are followed. Beyond that, a function is taken to lead anywhere.
const MAX_TAIL_CALLS: usize = 3;

/// About as far as the instructions of a skid reach.
const NEARBY_BYTES: u64 = 48;

/// Where to look for the call that a thread has just returned from. The most certain way comes first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Search {
    /// A direct call shortly before the address.
    JustBefore,
    /// A direct call elsewhere in the function, from which a jump may have led to the address.
    Anywhere,
    /// The call just before the address, if it goes through a pointer or a stub, or to a function that jumps on.
    Indirect,
}

impl Binary {
    /// The piece of a function that holds `address`.
    pub fn function_around(&self, ElfAddress(address): ElfAddress) -> Option<Range<u64>> {
        let in_go = self.go_function(address).map(|function| function.range());
        in_go
            .or_else(|| plt::stub_at(&self.elf, address))
            .or_else(|| self.unwind_tables().find_map(|table| table.function_at(address)))
    }

    pub fn instruction_at(&self, ElfAddress(address): ElfAddress) -> Option<Instruction> {
        arch::instructions(self.elf.code_from(address), address).next()
    }

    /// Whether the call that ends with the byte at `call` can lead to `callee`, which is `None` for a function of
    /// another binary. An indirect call can lead anywhere.
    pub fn call_may_lead_to(&self, ElfAddress(call): ElfAddress, callee: Option<&Range<u64>>) -> bool {
        let end = call.saturating_add(1);
        let destination = arch::direct_call_destination(self.elf.code_before(end, arch::LONGEST_CALL), end);
        destination.is_none_or(|destination| self.may_lead_to(destination, callee, MAX_TAIL_CALLS))
    }

    fn may_lead_to(&self, start: u64, callee: Option<&Range<u64>>, tail_calls: usize) -> bool {
        let Some(function) = self.function_around(ElfAddress(start)) else { return true };
        let leads_there = |instruction: Instruction| match instruction.flow() {
            Flow::Jump(to) | Flow::Branch(to) if !function.contains(&to) => {
                tail_calls == 0 || self.may_lead_to(to, callee, tail_calls - 1)
            }
            flow => flow == Flow::ComputedJump || flow == Flow::Leave && instruction.slot().is_some(),
        };
        callee.is_some_and(|callee| callee.contains(&start))
            || arch::instructions(self.elf.code(&function), function.start).any(leads_there)
    }

    /// The calls in the function around `address`, in order of address.
    fn calls_around(&self, address: u64) -> Vec<Instruction> {
        let Some(function) = self.function_around(ElfAddress(address)) else { return Vec::new() };
        let code = arch::instructions(self.elf.code(&function), function.start);
        code.filter(|instruction| instruction.flow() == Flow::Call).collect()
    }

    /// How a thread that stands at `address` got into `callee` a few instructions ago: the last byte of each call,
    /// innermost first. `callee` is `None` for a function of another binary.
    pub fn recent_calls(
        &self,
        ElfAddress(address): ElfAddress,
        callee: Option<&Range<u64>>,
        search: Search,
    ) -> Option<Vec<ElfAddress>> {
        let last_byte = |call: &Instruction| ElfAddress(call.end() - 1);
        let is_direct =
            |call: &&Instruction| callee.is_some_and(|callee| call.destination() == Some(callee.start));
        let path_from = |call: &Instruction| match call.destination() {
            _ if is_direct(&call) => Some(vec![last_byte(call)]),
            // The function that it called has returned too, soon after its own last call.
            Some(between) => {
                let inner = self.calls_around(between).iter().rfind(is_direct).map(last_byte)?;
                Some(vec![inner, last_byte(call)])
            }
            None => None,
        };
        let calls = self.calls_around(address);
        let mut earlier = calls.iter().rev().filter(|call| call.end() <= address);
        match search {
            Search::JustBefore => {
                earlier.filter(|call| address - call.end() <= NEARBY_BYTES).find_map(path_from)
            }
            Search::Anywhere => match Vec::from_iter(calls.iter().filter_map(path_from)) {
                only if only.len() == 1 => only.into_iter().next(),
                _ => Some(vec![last_byte(earlier.find(is_direct)?)]),
            },
            Search::Indirect => {
                let call =
                    earlier.next().filter(|call| address - call.end() <= NEARBY_BYTES).map(last_byte)?;
                self.call_may_lead_to(call, callee).then(|| vec![call])
            }
        }
    }
}
