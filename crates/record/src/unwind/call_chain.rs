//! Following a call chain that the kernel made from frame pointers or from the CPU's branch records.
//! The kernel does not check these addresses, so each one gets the same checks here as an unwound return address.

use super::{Code, FrameAddress};
use crate::processor::locations::ProcessCode;
use callsite_binary::{Rule, Step};
use callsite_profile::address::ProcessAddress;
use callsite_profile::{LocationId, StackEnd, Truncation, UnwindError};

/// A chain is complete if one of this many outermost frames is a function that starts a thread.
const THREAD_START_DEPTH: usize = 3;

/// Adds the chain's frames to `locations`, innermost first. `are_calls` says that the chain gives each caller by its call
/// instruction, as branch records do, and not by its return address.
pub fn follow(
    chain: &[ProcessAddress],
    are_calls: bool,
    code: &mut ProcessCode,
    locations: &mut Vec<LocationId>,
) -> StackEnd {
    walk(chain, true, are_calls, code, locations)
}

/// Continues a stack above a Go frame that has switched stacks. The C code that it called may have put anything in the
/// frame pointer, so the addresses in `returns` are used only if the first is in Go and all of them pass the checks.
pub fn follow_after_switch(
    returns: &[ProcessAddress],
    code: &mut ProcessCode,
    locations: &mut Vec<LocationId>,
) -> StackEnd {
    let known = locations.len();
    let end = walk(returns, false, false, code, locations);
    if !matches!(end, StackEnd::Broken(_)) && locations.get(known).is_some_and(|first| code.is_go(*first)) {
        return end;
    }
    locations.truncate(known);
    StackEnd::Truncated(Truncation::OtherStack)
}

fn walk(
    chain: &[ProcessAddress],
    mut is_instruction: bool,
    are_calls: bool,
    code: &mut ProcessCode,
    locations: &mut Vec<LocationId>,
) -> StackEnd {
    let (mut end, mut skips_caller) = (StackEnd::Truncated(Truncation::ChainEnded), false);
    for &address in chain {
        let frame_address = if is_instruction {
            FrameAddress::Instruction(address)
        } else {
            FrameAddress::ReturnAddress(address)
        };
        let (location, rule) = match code.frame(frame_address) {
            Ok((location, rule)) => (location, rule.clone()),
            Err(reason) => {
                end = reason;
                break;
            }
        };
        let is_near_start = |location: &LocationId| code.is_near_thread_start(*location);
        if skips_caller && !locations.last().is_some_and(is_near_start) {
            locations.push(code.skipped_caller());
        }
        locations.push(location);
        is_instruction = are_calls || rule.is_signal_frame();
        // If a function has not set up a frame pointer, the next address in the chain is in its caller's caller.
        let is_frameless =
            |step: &Step| code.binary_at(location).is_some_and(|binary| binary.is_frameless(step));
        skips_caller = !is_instruction && matches!(&rule, Rule::Step(step) if is_frameless(step));
        end = match rule {
            Rule::End(StackEnd::Complete) => return StackEnd::Complete,
            Rule::End(unknown @ StackEnd::Broken(UnwindError::NoBinary)) => unknown,
            _ => StackEnd::Truncated(Truncation::ChainEnded),
        };
    }
    if locations.iter().rev().take(THREAD_START_DEPTH).any(|location| code.is_near_thread_start(*location)) {
        StackEnd::Complete
    } else {
        end
    }
}
