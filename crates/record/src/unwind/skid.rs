//! Unwinding a precise sample, whose address does not belong to its registers.
//!
//! With `precise_ip`, Intel's PEBS and AMD's IBS note the instruction that caused the event. The interrupt comes a few
//! instructions later, which is called skid. The kernel reports the noted address with the stack of the interrupt. The
//! other registers are those of the interrupt too or, in newer kernels, those just after the noted instruction. The
//! unwind rule of the noted address is then wrong whenever a push, a pop, a call or a return lies in between.
//!
//! So the stack is unwound from an address that fits the registers, and the noted address is put on top afterwards.

use super::call_chain::follow_after_switch;
use super::{Code, FrameAddress, Memory, Unwound, unwind_from, visit_none};
use crate::events::Sample;
use crate::processor::locations::ProcessCode;
use callsite_binary::CallSearch;
use callsite_binary::arch::{FRAME_POINTER, Flow, Registers, STACK_POINTER, WORD};
use callsite_profile::address::ProcessAddress;
use callsite_profile::{Address, Location, LocationId, StackEnd, Truncation, UnwindError};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A skid is too short to cross more calls than this. A stack that unwinds further than this began correctly.
const MAX_SKIDDED_FRAMES: usize = 3;

/// A cache of what decoding has shown about pairs of a caller and a callee.
#[derive(Default)]
pub struct CallChecks {
    /// Whether the call at the first location can lead to the function of the second.
    may_lead: FxHashMap<(LocationId, LocationId), bool>,
    /// The calls that lead from the function of the first location to that of the second.
    paths: FxHashMap<(LocationId, LocationId, CallSearch), Option<Vec<LocationId>>>,
}

/// Adds the sample's locations to `locations`, innermost first, and says how the stack ends. `chain` is the kernel's
/// call chain, which `perf record --call-graph dwarf` leaves out.
pub fn unwind_precise(
    sample: &Sample,
    chain: &[ProcessAddress],
    code: &mut ProcessCode,
    locations: &mut Vec<LocationId>,
) -> StackEnd {
    let precise = match code.frame(FrameAddress::Instruction(sample.address)) {
        Ok((location, _)) => location,
        Err(end) => return end,
    };
    let (registers, memory) = (sample.registers.unwrap_or_default(), Memory::copied_by(sample));
    // The kernel's chain starts from the frame pointer at the interrupt. If the sample's frame pointer leads to another
    // return address, the sample's registers are from an earlier moment.
    let first_return =
        registers.get(FRAME_POINTER).and_then(|frame| memory.word(frame.wrapping_add_signed(WORD)).ok());
    let is_of_interrupt = first_return.zip(chain.get(1)).is_none_or(|(found, followed)| found == followed.0);
    let at_interrupt = chain.first().filter(|_| is_of_interrupt).map(|address| (*address, registers));
    let just_after = after_instruction(sample.address, precise, registers, code);
    let mut stack = Vec::new();
    for (address, registers) in
        [at_interrupt, just_after, Some((sample.address, registers))].into_iter().flatten()
    {
        stack.clear();
        let end = match unwind_from(address, registers, &memory, visit_none, code, &mut stack) {
            Unwound::End(end) => end,
            Unwound::StackSwitch { frame_pointers } => {
                follow_after_switch(chain.get(frame_pointers + 1..).unwrap_or_default(), code, &mut stack)
            }
        };
        if !sample.stack.is_empty()
            && is_plausible(&stack, end, code)
            && replace_top(precise, &mut stack, code)
        {
            locations.append(&mut stack);
            return end;
        }
    }
    locations.push(precise);
    StackEnd::Broken(if sample.registers.is_some() { UnwindError::Skid } else { UnwindError::NoRegisters })
}

/// An address and registers that fit each other, if the registers are those just after the precise instruction.
fn after_instruction(
    address: ProcessAddress,
    location: LocationId,
    mut registers: Registers,
    code: &ProcessCode,
) -> Option<(ProcessAddress, Registers)> {
    let (binary, at) = code.in_binary(location)?;
    let instruction = binary.instruction_at(at)?;
    match instruction.flow() {
        Flow::Next => Some((ProcessAddress(address.0.checked_add(instruction.length.into())?), registers)),
        Flow::Call => {
            registers.set(STACK_POINTER, registers.get(STACK_POINTER)?.checked_add_signed(WORD));
            Some((address, registers))
        }
        _ => None,
    }
}

/// Whether a stack looks as if its first address fitted the registers. A rule that does not fit finds no return
/// address, or an old one, whose call goes elsewhere.
fn is_plausible(stack: &[LocationId], end: StackEnd, code: &mut ProcessCode) -> bool {
    use {StackEnd::*, UnwindError::*};
    let ends_badly = matches!(
        end,
        Broken(UnmappedCode | FalseReturnAddress | UnusableRule) | Truncated(Truncation::OtherStack)
    );
    (stack.len() > MAX_SKIDDED_FRAMES || !ends_badly)
        && stack.windows(2).take(MAX_SKIDDED_FRAMES).all(|pair| call_may_lead(pair[1], pair[0], code))
}

/// The function around `location`, if that lies in the same module as `other`.
fn function_in_same_module(
    location: LocationId,
    other: LocationId,
    code: &ProcessCode,
) -> Option<Range<u64>> {
    let (binary, address) = code.in_binary(location)?;
    let [module, other_module] = [location, other].map(|id| code.recording.locations[id].module);
    binary.function_around(address).filter(|_| module == other_module)
}

fn call_may_lead(call: LocationId, callee: LocationId, code: &mut ProcessCode) -> bool {
    if let Some(known) = code.cache.call_checks.may_lead.get(&(call, callee)) {
        return *known;
    }
    let may_lead = code.in_binary(call).is_none_or(|(binary, address)| {
        // A signal handler is entered by no call, and neither is the code that it interrupted.
        let is_signal = |location| {
            code.in_binary(location).is_some_and(|(binary, at)| binary.rule_at(at).is_signal_frame())
        };
        is_signal(call)
            || is_signal(callee)
            || binary.call_may_lead_to(address, function_in_same_module(callee, call, code).as_ref())
    });
    code.cache.call_checks.may_lead.insert((call, callee), may_lead);
    may_lead
}

/// Turns the stack at the interrupt into the stack at the precise address. Returns false if the instructions do not show
/// how the two are linked.
fn replace_top(precise: LocationId, stack: &mut Vec<LocationId>, code: &mut ProcessCode) -> bool {
    let near = stack.len().min(MAX_SKIDDED_FRAMES);
    let is_same_function = |frame: &LocationId| {
        let address = code.recording.locations[*frame].address.elf();
        let function = function_in_same_module(precise, *frame, code);
        *frame == precise
            || function.zip(address).is_some_and(|(function, address)| function.contains(&address.0))
    };
    if let Some(depth) = stack[..near].iter().position(is_same_function) {
        stack.splice(..=depth, [precise]);
        return true;
    }
    // The function of the precise address returned before the interrupt, so look for the calls that had led to it.
    for search in [CallSearch::JustBefore, CallSearch::Anywhere, CallSearch::Indirect] {
        for depth in 0..near {
            if let Some(calls) = recent_calls(stack[depth], precise, search, code) {
                stack.splice(..=depth, [precise].into_iter().chain(calls));
                return true;
            }
        }
    }
    false
}

fn recent_calls(
    frame: LocationId,
    callee: LocationId,
    search: CallSearch,
    code: &mut ProcessCode,
) -> Option<Vec<LocationId>> {
    if let Some(known) = code.cache.call_checks.paths.get(&(frame, callee, search)) {
        return known.clone();
    }
    let module = code.recording.locations[frame].module;
    let calls = code.in_binary(frame).and_then(|(binary, address)| {
        binary.recent_calls(address, function_in_same_module(callee, frame, code).as_ref(), search)
    });
    let calls = calls.map(|calls| {
        Vec::from_iter(
            calls.into_iter().map(|call| code.intern(Location { module, address: Address::Elf(call) })),
        )
    });
    code.cache.call_checks.paths.insert((frame, callee, search), calls.clone());
    calls
}
