//! Which calls can lead to which functions, as far as the instructions show. Unwinding needs this to check a
//! caller that no unwind table vouches for, and for precise samples, whose stack is copied a few instructions after their
//! address.

use super::Binary;
use crate::arch::{Flow, Instruction};
use crate::derived_rules::call_before;
use crate::elf::plt;
use crate::elf::relocations::Relocation;
use crate::unwind_tables::rule::Rule;
use callsite_profile::address::ElfAddress;
use std::ops::Range;

/// How many tail calls in a row are followed. Beyond that, a function is assumed to be able to lead anywhere.
const MAX_TAIL_CALLS: usize = 3;

/// A retpoline thunk has at most this many bytes.
const MAX_RETPOLINE_SIZE: u64 = 32;

/// Roughly how many bytes of code a thread runs through during a skid.
const MAX_SKID_BYTES: u64 = 48;

/// Where to look for the call that a thread has just returned from. The most reliable search comes first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum CallSearch {
    /// A direct call shortly before the address.
    JustBefore,
    /// A direct call elsewhere in the function, from which a jump may have led to the address.
    Anywhere,
    /// The call just before the address, if it goes through a pointer or a stub, or to a function with a tail call.
    Indirect,
}

impl Binary {
    /// The addresses of the contiguous piece of a function that contains `address`.
    pub fn function_around(&self, ElfAddress(address): ElfAddress) -> Option<Range<u64>> {
        self.go_function(address)
            .map(|function| function.range())
            .or_else(|| plt::stub_at(&self.elf, address))
            .or_else(|| self.unwind_tables().find_map(|table| table.function_at(address)))
    }

    pub fn instruction_at(&self, ElfAddress(address): ElfAddress) -> Option<Instruction> {
        self.elf.instructions_in(&(address..u64::MAX)).next()
    }

    /// Whether the call whose last byte is at `call` can lead to `callee`, which is `None` for a function of another
    /// binary. An indirect call can lead anywhere.
    pub fn call_may_lead_to(&self, ElfAddress(call): ElfAddress, callee: Option<&Range<u64>>) -> bool {
        let Some(instruction) = call_before(call.saturating_add(1), self.elf.arch(), self) else {
            return true;
        };
        let may_lead = match (instruction.destination(), instruction.slot()) {
            (Some(destination), _) => self.may_lead_to(destination, callee, MAX_TAIL_CALLS),
            (None, slot) => slot.is_none_or(|slot| self.slot_may_lead_to(slot, callee)),
        };
        // Go fakes the return address of a goroutine's first function.
        may_lead || self.elf.is_go() && self.is_thread_start(call)
    }

    /// An imported function could come back to this binary only by a tail call through a pointer. That is too rare to allow
    /// for, since every call of a library would then pass as the caller of every function here.
    fn slot_may_lead_to(&self, slot: u64, callee: Option<&Range<u64>>) -> bool {
        match self.relocations().get(&slot) {
            Some(Relocation::Symbol(name)) if callee.is_some() => self.elf.exports(name),
            _ => true,
        }
    }

    /// Whether the function that is entered at `start` is `callee`, or can reach it by tail calls.
    pub fn function_may_lead_to(&self, ElfAddress(start): ElfAddress, callee: Option<&Range<u64>>) -> bool {
        self.may_lead_to(start, callee, MAX_TAIL_CALLS)
    }

    fn may_lead_to(&self, start: u64, callee: Option<&Range<u64>>, tail_calls_left: usize) -> bool {
        let Some(function) = self.estimated_function(ElfAddress(start)) else { return true };
        // The rest of a lazy stub leads to the dynamic linker, which then jumps to the same function.
        if let Some(slot) = plt::stub_at(&self.elf, start).and_then(|stub| plt::got_slot(&self.elf, &stub)) {
            return callee.is_some_and(|callee| {
                callee.contains(&start) || plt::stub_at(&self.elf, callee.start).is_some()
            }) || self.slot_may_lead_to(slot, callee);
        }
        let may_go_on = |to| tail_calls_left == 0 || self.may_lead_to(to, callee, tail_calls_left - 1);
        let may_jump_there = |instruction: Instruction| match instruction.flow() {
            Flow::Jump(to) | Flow::Branch(to) if !function.contains(&to) => may_go_on(to),
            // A retpoline makes its indirect jump with a call into its own body.
            Flow::Call => {
                instruction.destination().is_some_and(|to| to != function.start && function.contains(&to))
                    && function.end - function.start <= MAX_RETPOLINE_SIZE
            }
            Flow::IndirectJump => true,
            Flow::Exit => instruction.slot().is_some_and(|slot| self.slot_may_lead_to(slot, callee)),
            _ => false,
        };
        callee.is_some_and(|callee| callee.contains(&start))
            || self.elf.instructions_in(&function).any(may_jump_there)
            || self.falls_through(&function) && may_go_on(self.after_padding(function.end))
    }

    /// The calls in the function that contains `address`, sorted by address.
    fn calls_in_function(&self, address: u64) -> Vec<Instruction> {
        let Some(function) = self.function_around(ElfAddress(address)) else { return Vec::new() };
        self.elf.instructions_in(&function).filter(|instruction| instruction.flow() == Flow::Call).collect()
    }

    /// Whether the function that makes `call` has another call which leads to the same frames at the same stack addresses.
    /// That one has the same callee, or a callee that repeats `inner`, the next call inwards, from a frame of the same size.
    pub fn has_twin(&self, ElfAddress(call): ElfAddress, inner: Option<ElfAddress>) -> bool {
        let last_byte = |call: &Instruction| call.end() - 1;
        let destination_and_cfa = |call: &Instruction| match self.rule_at(ElfAddress(call.address)) {
            Rule::Step(step) => Some((call.destination()?, step.cfa)),
            Rule::End(_) => None,
        };
        let inner = inner.and_then(|inner| call_before(inner.0.saturating_add(1), self.elf.arch(), self));
        let inner = inner.as_ref().and_then(destination_and_cfa);
        let repeats_inner = |other: &Instruction| {
            inner.as_ref().is_some_and(|inner| {
                other.destination() == Some(inner.0) && destination_and_cfa(other).as_ref() == Some(inner)
            })
        };
        let (own, others): (Vec<_>, Vec<_>) =
            self.calls_in_function(call).into_iter().partition(|each| last_byte(each) == call);
        let callee = own.first().and_then(Instruction::destination);
        let mut other_callees = others.iter().filter_map(Instruction::destination);
        other_callees
            .any(|other| Some(other) == callee || self.calls_in_function(other).iter().any(repeats_inner))
    }

    /// Finds the calls through which a thread that is now at `address` was in `callee` a few instructions ago. Returns
    /// the last byte of each call, innermost first. `callee` is `None` for a function of another binary.
    pub fn recent_calls(
        &self,
        ElfAddress(address): ElfAddress,
        callee: Option<&Range<u64>>,
        search: CallSearch,
    ) -> Option<Vec<ElfAddress>> {
        let last_byte = |call: &Instruction| ElfAddress(call.end() - 1);
        let calls_callee =
            |call: &&Instruction| callee.is_some_and(|callee| call.destination() == Some(callee.start));
        let path_from = |call: &Instruction| {
            if calls_callee(&call) {
                return Some(vec![last_byte(call)]);
            }
            // The function that it called may have returned too, soon after its own last call to `callee`.
            let inner =
                self.calls_in_function(call.destination()?).iter().rfind(calls_callee).map(last_byte)?;
            Some(vec![inner, last_byte(call)])
        };
        let calls = self.calls_in_function(address);
        let mut earlier = calls.iter().rev().filter(|call| call.end() <= address);
        let is_near = |call: &&Instruction| address - call.end() <= MAX_SKID_BYTES;
        match search {
            CallSearch::JustBefore => earlier.filter(is_near).find_map(path_from),
            CallSearch::Anywhere => {
                let mut paths = Vec::from_iter(calls.iter().filter_map(path_from));
                if paths.len() == 1 {
                    paths.pop()
                } else {
                    Some(vec![last_byte(earlier.find(calls_callee)?)])
                }
            }
            CallSearch::Indirect => {
                let call = last_byte(earlier.next().filter(is_near)?);
                self.call_may_lead_to(call, callee).then(|| vec![call])
            }
        }
    }
}
