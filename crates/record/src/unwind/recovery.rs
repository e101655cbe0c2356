//! Unwinding a whole stack. The unwind tables are used wherever they work. Where they fail, the caller is recovered from
//! the function's instructions or from the frame pointer, and the tables then take over again.
//!
//! A recovered return address must follow a call that can lead to the frame below it. If none does, the stack ends there,
//! with the reason.

use super::call_chain::follow_frame_pointers;
use super::step::{caller_of, cfa_of};
use super::{Code, Cursor, Frame, FrameAddress, Memory, UNUSABLE_RULE, Visit, follow_tables};
use crate::processor::locations::ProcessCode;
use callsite_binary::arch::{Arch, WORD};
use callsite_binary::{Cfa, RegisterRule, Rule, Step};
use callsite_profile::address::ProcessAddress;
use callsite_profile::{LocationId, Recovery, StackEnd, Truncation, UnwindError};

/// A frame of this size takes half of the largest copy that the kernel can make.
const LARGE_FRAME_SIZE: u64 = 32 << 10;
/// A frame is searched for saved addresses up to this many bytes above its stack pointer.
const MAX_SEARCHED_BYTES: u64 = 64 << 10;
/// A function may use this many bytes below its stack pointer, which the kernel does not copy.
const RED_ZONE_SIZE: u64 = 128;

const ON_OTHER_STACK: StackEnd = StackEnd::Truncated(Truncation::OtherStack);
const NO_TABLE: StackEnd = StackEnd::Broken(UnwindError::NoUnwindTable);

pub struct Unwound {
    pub end: StackEnd,
    /// This is set if the stack is truncated only for lack of memory to read.
    pub cut: Option<Cut>,
}

/// The frame whose return address lies outside the copy of the stack.
pub struct Cut {
    pub cursor: Cursor,
    /// The frame's unwind rule, and the canonical frame address (CFA) that it gives.
    pub step: Step,
    pub cfa: u64,
    /// How many of its callers were found with the kernel's chain of frame pointers.
    pub known_callers: usize,
}

/// Unwinds from `cursor`, and adds the frames to `frames`, innermost first. `chain` is the kernel's call chain, or empty.
pub fn unwind(
    mut cursor: Cursor,
    memory: &Memory,
    chain: &[ProcessAddress],
    visit: &mut impl Visit,
    code: &mut ProcessCode,
    frames: &mut Vec<Frame>,
) -> Unwound {
    let first_frame_pointer = cursor.registers.frame_pointer();
    let (first_frame, mut recovery) = (frames.len(), None);
    let complete = |recovery: Option<Recovery>| Unwound {
        end: recovery.map_or(StackEnd::Complete, StackEnd::Recovered),
        cut: None,
    };
    loop {
        let first = frames.len();
        let end = follow_tables(&mut cursor, memory, visit, code, frames);
        let Some(frame) = frames[first..].last_mut().filter(|_| end != StackEnd::Complete) else {
            return if end == StackEnd::Complete { complete(recovery) } else { Unwound { end, cut: None } };
        };
        match (Stuck { cursor, memory, code }).recover(frame, end) {
            Outcome::Caller(caller, how) => (cursor, recovery) = (*caller, recovery.max(Some(how))),
            Outcome::End(StackEnd::Complete) => return complete(recovery),
            Outcome::End(end) => return Unwound { end, cut: None },
            Outcome::OutsideCopy(step, end) => {
                let Ok(cfa) = cfa_of(&step, &cursor.registers, memory) else {
                    return Unwound { end, cut: None };
                };
                let (frame, known) = (*frame, frames.len());
                // The kernel followed the sampled frame pointer. Its chain is of use only if that led to this frame's.
                let record = step.offset_of(cursor.registers.roles().frame_pointer);
                let record = record.map(|offset| cfa.wrapping_add_signed(offset));
                let second = second_frame_pointer(first_frame_pointer, &frames[first_frame..]);
                let position = memory
                    .frame_pointers(first_frame_pointer, second)
                    .position(|pointer| Some(pointer) == record)
                    .filter(|_| cursor.registers.frame_pointer() == record);
                let returns = position.and_then(|position| chain.get(position + 1..)).unwrap_or_default();
                let is_complete = follow_frame_pointers(returns, code, frames);
                if let Some(caller) = frames.get_mut(known) {
                    caller.stack_pointer = Some(cfa);
                }
                if is_complete {
                    return complete(Some(Recovery::FramePointers));
                }
                let is_large =
                    frame.stack_pointer.is_some_and(|bottom| cfa.saturating_sub(bottom) >= LARGE_FRAME_SIZE);
                let end = match end {
                    StackEnd::Truncated(Truncation::CopyLimit) if is_large => {
                        StackEnd::Truncated(Truncation::LargeFrame)
                    }
                    _ if frame.switches_stacks => ON_OTHER_STACK,
                    end => end,
                };
                return Unwound {
                    end,
                    cut: Some(Cut { cursor, step, cfa, known_callers: frames.len() - known }),
                };
            }
        }
    }
}

/// On arm64, Go keeps its frame record one word below the stack pointer, so the copy lacks the innermost one. If
/// `first` points there, this returns the next frame's.
fn second_frame_pointer(first: Option<u64>, frames: &[Frame]) -> Option<u64> {
    let mut records = frames.iter().filter_map(|frame| frame.stack_pointer?.checked_add_signed(-WORD));
    let innermost = records.next().filter(|record| Some(*record) == first)?;
    records.find(|record| *record != innermost)
}

enum Outcome {
    /// The caller was found, in this way.
    Caller(Box<Cursor>, Recovery),
    /// This rule applies, but the words that it needs were not copied.
    OutsideCopy(Step, StackEnd),
    End(StackEnd),
}

/// A frame that the unwind tables do not lead out of.
struct Stuck<'a, 'b> {
    cursor: Cursor,
    memory: &'a Memory<'a>,
    code: &'a mut ProcessCode<'b>,
}

impl Stuck<'_, '_> {
    /// `end` is the reason why the tables failed.
    fn recover(mut self, frame: &mut Frame, end: StackEnd) -> Outcome {
        let rule = self.code.frame(self.cursor.address).map(|(_, rule)| rule.clone());
        match rule {
            _ if frame.stack_pointer.is_none() => Outcome::End(end),
            // On arm64, the rule of Go's `asmcgocall` reads the goroutine, which is in no copy of a stack.
            Ok(Rule::Step(Step { cfa: Cfa::Expression(_), .. }))
                if self.code.is_go(frame.location) && end == ON_OTHER_STACK =>
            {
                frame.switches_stacks = true;
                Outcome::End(end)
            }
            Ok(Rule::Step(step)) if !step.signal => self.after_failed_rule(frame.location, step, end),
            Ok(Rule::End(NO_TABLE | UNUSABLE_RULE)) => self.without_rule(frame.location, end),
            // Go has switched to a system stack. The frame pointer still points into the stack that it came from.
            Ok(Rule::End(ON_OTHER_STACK)) => {
                frame.switches_stacks = true;
                let by_frame_pointer = self.by_frame_pointer(frame.location, switching_step(self.arch()));
                by_frame_pointer.unwrap_or(Outcome::End(end))
            }
            _ => Outcome::End(end),
        }
    }

    /// The table has a rule, which is wrong or needs memory that was not copied.
    fn after_failed_rule(&mut self, location: LocationId, step: Step, end: StackEnd) -> Outcome {
        let derived = match self.code.derived_rule(location, self.cursor.address) {
            Some(Rule::Step(derived)) => self.attempt(location, derived, Recovery::Instructions).ok(),
            _ => None,
        };
        match (derived, end) {
            (Some(caller @ Outcome::Caller(..)), _) => caller,
            (_, ON_OTHER_STACK) => match self.without_red_zone(location, &step) {
                Some(caller) => Outcome::Caller(caller.into(), Recovery::Instructions),
                None => Outcome::OutsideCopy(step, end),
            },
            (_, StackEnd::Truncated(_)) => Outcome::OutsideCopy(step, end),
            _ => Outcome::End(end),
        }
    }

    fn without_rule(&mut self, location: LocationId, end: StackEnd) -> Outcome {
        let derived = match self.code.derived_rule(location, self.cursor.address) {
            Some(Rule::Step(step)) => self.attempt(location, step, Recovery::Instructions),
            Some(Rule::End(end)) => return Outcome::End(end),
            None => Err(end),
        };
        match derived {
            Ok(caller @ Outcome::Caller(..)) => caller,
            _ if self.code.in_binary(location).is_some_and(|(binary, at)| binary.is_after_clone(at)) => {
                Outcome::End(StackEnd::Complete)
            }
            // This tells the ptrace sampler to stop a blocked thread for its registers.
            _ if self.cursor.registers.frame_pointer().is_none() => Outcome::End(UNUSABLE_RULE),
            _ => {
                let by_frame_pointer = self
                    .has_own_frame_pointer(location)
                    .then(|| self.by_frame_pointer(location, self.arch().frame_pointer_step()).ok());
                match (by_frame_pointer.flatten(), derived) {
                    (Some(caller @ Outcome::Caller(..)), _) => caller,
                    (_, Ok(outside_copy)) | (Some(outside_copy), _) => outside_copy,
                    (None, Err(_)) => Outcome::End(end),
                }
            }
        }
    }

    fn arch(&self) -> &'static dyn Arch {
        self.cursor.registers.arch()
    }

    /// Follows the frame pointer with `step`. On arm64 a frame record can be anywhere in its frame, so that does not give
    /// the caller's stack pointer. It follows from the caller's own frame pointer and rule instead.
    fn by_frame_pointer(&mut self, location: LocationId, step: Step) -> Result<Outcome, StackEnd> {
        let roles = self.cursor.registers.roles();
        let mut outcome = self.attempt(location, step, Recovery::FramePointers)?;
        if let Outcome::Caller(caller, _) = &mut outcome
            && let Cursor { address, registers, .. } = &mut **caller
            && roles.link_register.is_some()
            && let (location, rule) =
                self.code.frame(*address).map(|(location, rule)| (location, rule.clone()))?
            && let Some(Rule::Step(step)) = match rule {
                Rule::End(NO_TABLE) => self.code.derived_rule(location, *address),
                rule => Some(rule),
            }
            && let Cfa::Offset(base, size) = step.cfa
            && base == roles.stack_pointer
        {
            let is_placed =
                !step.signal && !self.code.is_frameless(location, &step) || self.code.is_go(location);
            let record = step.offset_of(roles.frame_pointer).filter(|_| is_placed).ok_or(UNUSABLE_RULE)?;
            let frame_pointer = registers.frame_pointer().ok_or(UNUSABLE_RULE)?;
            registers.set(base, Some(frame_pointer.wrapping_sub(record.wrapping_add(size) as u64)));
        }
        Ok(outcome)
    }

    /// Applies a rule that no table vouches for, and checks the caller that it gives.
    fn attempt(&mut self, location: LocationId, step: Step, how: Recovery) -> Result<Outcome, StackEnd> {
        match caller_of(&step, &self.cursor, self.memory) {
            Ok(caller) if self.code.can_have_called(caller.address, location) => {
                Ok(Outcome::Caller(caller.into(), how))
            }
            Ok(_) => Err(StackEnd::Broken(UnwindError::FalseReturnAddress)),
            // Only a switch of stacks can lead to another stack. Otherwise the rule has taken a number for an address.
            Err(ON_OTHER_STACK) if step != switching_step(self.arch()) => Err(UNUSABLE_RULE),
            Err(end @ StackEnd::Truncated(_)) => Ok(Outcome::OutsideCopy(step, end)),
            Err(end) => Err(end),
        }
    }

    /// The words of the frame, from the stack pointer upwards, with their addresses.
    fn words(&self) -> impl Iterator<Item = (u64, u64)> + use<'_> {
        words_above(self.cursor.registers.stack_pointer().unwrap_or(0), self.memory)
    }

    /// A function that has not set up a frame pointer still has that of an outer frame, which would skip its caller. Its
    /// own return address then lies between the stack pointer and the frame pointer.
    ///
    /// A copy of the frame's present address does not count. Java's interpreter leaves one when it calls compiled code.
    fn has_own_frame_pointer(&mut self, location: LocationId) -> bool {
        let registers = self.cursor.registers;
        let (Some(bottom), Some(top)) = (registers.stack_pointer(), registers.frame_pointer()) else {
            return false;
        };
        // A leaf function's return address is in the link register, and leads to another function. After a call has
        // returned, that register points into the function itself.
        if let Some(link) = registers.link_register().map(ProcessAddress)
            && self.memory.word(top.wrapping_add_signed(WORD)) != Ok(link.0)
            && let Ok((call, _)) = self.code.frame(FrameAddress::ReturnAddress(link))
            && [call, location].iter().any(|at| self.code.in_binary(*at).is_some())
            && self.code.function_start(call) != self.code.function_start(location)
        {
            return false;
        }
        top.wrapping_sub(bottom) <= MAX_SEARCHED_BYTES
            && !self
                .words()
                .take_while(|(address, _)| *address < top)
                .map(|(_, word)| ProcessAddress(word))
                .any(|word| {
                    FrameAddress::ReturnAddress(word) != self.cursor.address
                        && self.code.could_return_to(word)
                })
    }

    /// Applies a rule that reads the former stack pointer from the red zone, as OpenSSL's SHA-2 does while it moves its
    /// frame. Such a function keeps that value in its frame too, so each word there is tried in its place.
    fn without_red_zone(&mut self, location: LocationId, step: &Step) -> Option<Cursor> {
        let bottom =
            self.cursor.registers.stack_pointer().filter(|_| matches!(step.cfa, Cfa::Expression(_)))?;
        let (mut found, mut top) = (None, u64::MAX);
        for (address, candidate) in words_above(bottom, self.memory) {
            if address >= top {
                break;
            }
            let read = |at: u64| match bottom.wrapping_sub(at) {
                1..=RED_ZONE_SIZE => Some(candidate),
                _ => self.memory.word(at).ok(),
            };
            if candidate > address
                && candidate - address < MAX_SEARCHED_BYTES
                && let Ok(caller) = caller_of(step, &self.cursor, &Memory::Live(&read))
                && self.code.can_have_called(caller.address, location)
            {
                // An earlier call may have left its own value behind.
                if found.replace(caller).is_some_and(|other| other != caller) {
                    return None;
                }
                top = caller.registers.stack_pointer()?;
            }
        }
        found
    }
}

fn words_above<'a>(bottom: u64, memory: &'a Memory) -> impl Iterator<Item = (u64, u64)> + use<'a> {
    let addresses = (bottom..bottom.saturating_add(MAX_SEARCHED_BYTES)).step_by(WORD as usize);
    addresses.map_while(|address| Some((address, memory.word(address).ok()?)))
}

/// The rule for a frame pointer that points into another stack, which may lie below this one.
fn switching_step(arch: &dyn Arch) -> Step {
    let Step { cfa, saved, signal } = arch.frame_pointer_step();
    let stack_pointer = (arch.roles().stack_pointer, RegisterRule::ValOffset(0));
    Step { cfa, saved: saved.into_iter().chain([stack_pointer]).collect(), signal }
}
