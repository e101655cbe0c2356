//! Unwinding a precise sample, whose address does not belong to its registers.
//!
//! With `precise_ip`, Intel's PEBS and AMD's IBS note the instruction that caused the event. The interrupt comes a few
//! instructions later, which is called skid. The kernel reports the noted address with the stack of the interrupt. The
//! other registers are those of the interrupt too or, in newer kernels, those just after the noted instruction. The
//! unwind rule of the noted address is then wrong whenever a push, a pop, a call or a return lies in between.
//!
//! So the stack is unwound from an address that fits the registers, and the noted address is put on top afterwards.

use super::{Code, Cursor, Frame, FrameAddress, Memory, Unwound, unwind, visit_none};
use crate::events::Sample;
use crate::processor::locations::ProcessCode;
use callsite_binary::arch::{Flow, Registers, WORD};
use callsite_binary::{CallSearch, Cfa};
use callsite_profile::address::ProcessAddress;
use callsite_profile::{Address, Location, LocationId, StackEnd, Truncation, UnwindError};
use rustc_hash::FxHashMap;

/// A skid is too short to cross more calls than this. A stack that unwinds further than this began correctly.
const MAX_SKIDDED_FRAMES: usize = 3;

/// A cache of what decoding has shown about pairs of a caller and a callee.
#[derive(Default)]
pub struct CallChecks {
    /// The calls that lead from the function of the first location to that of the second.
    paths: FxHashMap<(LocationId, LocationId, CallSearch), Option<Vec<LocationId>>>,
}

/// Adds the sample's frames to `frames`, innermost first, and says how the stack ends. `chain` is the kernel's
/// call chain, which `perf record --call-graph dwarf` leaves out.
pub fn unwind_precise(
    sample: &Sample,
    chain: &[ProcessAddress],
    code: &mut ProcessCode,
    frames: &mut Vec<Frame>,
) -> Unwound {
    let precise = match code.frame(FrameAddress::Instruction(sample.address)) {
        Ok((location, _)) => location,
        Err(end) => return Unwound { end, cut: None },
    };
    let (registers, memory) = (code.or_unknown(sample.registers), Memory::copied_by(sample));
    // The kernel's chain starts from the frame pointer at the interrupt. If the sample's frame pointer leads to another
    // return address, the sample's registers are from an earlier moment.
    let first_return =
        registers.frame_pointer().and_then(|frame| memory.word(frame.wrapping_add_signed(WORD)).ok());
    let is_of_interrupt = first_return.zip(chain.get(1)).is_none_or(|(found, followed)| found == followed.0);
    let at_interrupt = chain.first().filter(|_| is_of_interrupt).map(|address| (*address, registers));
    let just_after = after_instruction(sample.address, precise, registers, code);
    let mut stack = Vec::new();
    for (address, registers) in
        [at_interrupt, just_after, Some((sample.address, registers))].into_iter().flatten()
    {
        stack.clear();
        let cursor = Cursor::at_instruction(address, registers);
        let unwound = unwind(cursor, &memory, chain, &mut visit_none, code, &mut stack);
        if !sample.stack.is_empty()
            && is_plausible(&stack, unwound.end, code)
            && replace_top(precise, &mut stack, code)
        {
            // The frame at which the stack was cut may be one of those that were replaced.
            let cut = unwound.cut.filter(|cut| {
                stack.iter().nth_back(cut.known_callers).is_some_and(|frame| frame.stack_pointer.is_some())
            });
            frames.append(&mut stack);
            return Unwound { end: unwound.end, cut };
        }
    }
    frames.push(Frame::at(precise));
    let error = if sample.registers.is_some() { UnwindError::Skid } else { UnwindError::NoRegisters };
    Unwound { end: StackEnd::Broken(error), cut: None }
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
            let Cfa::Offset(stack_pointer, pushed) = registers.arch().cfa_at_entry() else { return None };
            registers.set(stack_pointer, registers.stack_pointer()?.checked_add_signed(pushed));
            Some((address, registers))
        }
        _ => None,
    }
}

/// Whether a stack looks as if its first address fitted the registers. A rule that does not fit finds no return
/// address, or an old one, whose call goes elsewhere.
fn is_plausible(stack: &[Frame], end: StackEnd, code: &mut ProcessCode) -> bool {
    use {StackEnd::*, UnwindError::*};
    let ends_badly = matches!(
        end,
        Broken(UnmappedCode | FalseReturnAddress | UnusableRule) | Truncated(Truncation::OtherStack)
    );
    (stack.len() > MAX_SKIDDED_FRAMES || !ends_badly)
        && stack
            .windows(2)
            .take(MAX_SKIDDED_FRAMES)
            .all(|pair| code.call_may_lead(pair[1].location, pair[0].location))
}

/// Turns the stack at the interrupt into the stack at the precise address. Returns false if the instructions do not show
/// how the two are linked.
fn replace_top(precise: LocationId, stack: &mut Vec<Frame>, code: &mut ProcessCode) -> bool {
    let near = stack.len().min(MAX_SKIDDED_FRAMES);
    let is_same_function = |Frame { location: frame, .. }: &Frame| {
        let address = code.recording.locations[*frame].address.elf();
        let function = code.function_in_same_module(precise, *frame);
        *frame == precise
            || function.zip(address).is_some_and(|(function, address)| function.contains(&address.0))
    };
    if let Some(depth) = stack[..near].iter().position(is_same_function) {
        stack[depth].location = precise;
        stack.drain(..depth);
        return true;
    }
    // The function of the precise address returned before the interrupt, so look for the calls that had led to it.
    for search in [CallSearch::JustBefore, CallSearch::Anywhere, CallSearch::Indirect] {
        for depth in 0..near {
            if let Some(calls) = recent_calls(stack[depth].location, precise, search, code) {
                stack.splice(..=depth, [precise].into_iter().chain(calls).map(Frame::at));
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
        binary.recent_calls(address, code.function_in_same_module(callee, frame).as_ref(), search)
    });
    let calls = calls.map(|calls| {
        Vec::from_iter(
            calls.into_iter().map(|call| code.intern(Location { module, address: Address::Elf(call) })),
        )
    });
    code.cache.call_checks.paths.insert((frame, callee, search), calls.clone());
    calls
}
