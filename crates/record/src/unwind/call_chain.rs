//! Following a call chain that the kernel made from frame pointers or from the CPU's branch records.
//! The kernel does not check these addresses, so each one gets the same checks here as an unwound return address.

use super::{Code, Frame, FrameAddress};
use crate::processor::locations::ProcessCode;
use callsite_binary::{RegisterRule, Rule};
use callsite_profile::address::ProcessAddress;
use callsite_profile::{LocationId, StackEnd, Truncation, UnwindError};

/// A chain is complete if one of this many outermost frames is a function that starts a thread.
const THREAD_START_DEPTH: usize = 3;

/// Adds the frames of a sample that has nothing but its chain, innermost first. `are_calls` says that the chain gives each
/// caller by its call instruction, as branch records do, and not by its return address. `link` is the sample's link
/// register, if it has one. On arm64, that is the only place which has the caller of a leaf function.
pub fn follow(
    chain: &[ProcessAddress],
    are_calls: bool,
    link: Option<ProcessAddress>,
    code: &mut ProcessCode,
    frames: &mut Vec<Frame>,
) -> StackEnd {
    let (mut end, mut skips_caller, mut is_instruction) =
        (StackEnd::Truncated(Truncation::ChainEnded), false, true);
    let mut is_first = true;
    let link =
        link.filter(|_| chain.first().is_some_and(|first| returns_through_link_register(*first, code)));
    for &address in chain.iter().take(1).chain(&link).chain(chain.iter().skip(1)) {
        let (location, rule) = match code.frame(FrameAddress::new(address, is_instruction)) {
            Ok((location, rule)) => (location, rule.clone()),
            Err(reason) => {
                end = reason;
                break;
            }
        };
        if skips_caller && !frames.last().is_some_and(|last| code.is_near_thread_start(last.location)) {
            frames.push(Frame::at(code.skipped_caller()));
        }
        frames.push(Frame::at(location));
        is_instruction = are_calls || rule.is_signal_frame();
        let is_followed_by_link = link.is_some() && std::mem::take(&mut is_first);
        skips_caller = !is_instruction && !is_followed_by_link && is_frameless(location, &rule, code);
        end = match rule {
            Rule::End(StackEnd::Complete) => return StackEnd::Complete,
            Rule::End(unknown @ StackEnd::Broken(UnwindError::NoBinary)) => unknown,
            _ => StackEnd::Truncated(Truncation::ChainEnded),
        };
    }
    if ends_near_thread_start(frames, code) { StackEnd::Complete } else { end }
}

/// Continues a stack beyond its copy. The first of `returns` is the return address of the last of `frames`, which has a
/// frame pointer. The chain is followed for as long as every frame has one, and each call can lead to the frame below it.
/// Returns whether it reaches the outermost frame of the thread.
pub fn follow_frame_pointers(
    returns: &[ProcessAddress],
    code: &mut ProcessCode,
    frames: &mut Vec<Frame>,
) -> bool {
    let mut is_instruction = false;
    for &address in returns {
        let address = FrameAddress::new(address, is_instruction);
        let Ok((location, rule)) = code.frame(address) else { break };
        let rule = rule.clone();
        if !frames.last().is_some_and(|callee| code.call_may_lead(location, callee.location)) {
            break;
        }
        frames.push(Frame::at(location));
        let rule = match rule {
            Rule::End(StackEnd::Complete) => return true,
            Rule::End(StackEnd::Broken(UnwindError::NoBinary)) => break,
            Rule::End(StackEnd::Broken(_)) => code.derived_rule(location, address).unwrap_or(rule),
            rule => rule,
        };
        // Go fakes a call when it preempts a goroutine. A real signal frame leaves the interrupted function out of the chain.
        is_instruction = rule.is_signal_frame();
        if is_frameless(location, &rule, code) || is_instruction && !code.is_go(location) {
            break;
        }
    }
    false
}

/// Whether a chain of frame pointers is as complete as such a chain can be.
pub fn ends_near_thread_start(frames: &[Frame], code: &ProcessCode) -> bool {
    frames.iter().rev().take(THREAD_START_DEPTH).any(|frame| code.is_near_thread_start(frame.location))
}

/// If a function has not set up a frame pointer, the next address in the chain is in its caller's caller.
fn is_frameless(location: LocationId, rule: &Rule, code: &mut ProcessCode) -> bool {
    matches!(rule, Rule::Step(step) if code.is_frameless(location, step))
}

fn returns_through_link_register(address: ProcessAddress, code: &mut ProcessCode) -> bool {
    let roles = code.arch().roles();
    let Ok((_, Rule::Step(step))) = code.frame(FrameAddress::Instruction(address)) else { return false };
    step.rule_for(roles.instruction_pointer) == roles.link_register.map(RegisterRule::Register).as_ref()
}
