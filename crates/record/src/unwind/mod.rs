//! Unwinding one stack by its rules. This does no I/O and guesses nothing: where a rule or the
//! copied stack gives out, the stack ends with the reason.

pub(crate) mod call_chain;
mod expression;
pub(crate) mod skid;

use crate::events::Sample;
use callsite_binary::arch;
use callsite_binary::arch::{FRAME_POINTER, INSTRUCTION_POINTER, Registers, STACK_POINTER};
use callsite_binary::{Cfa, RegisterRule, Rule, Step};
use callsite_profile::address::ProcessAddress;
use callsite_profile::{LocationId, StackEnd, Truncation, UnwindError};
use expression::evaluate;
use rustc_hash::FxHashMap;

pub const UNUSABLE: StackEnd = StackEnd::Broken(UnwindError::UnusableRule);
/// No thread's stack is so large that an address this far beyond the copy could be part of it.
const FARTHEST: u64 = 1 << 30;

/// Where a frame stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameAddress {
    /// The instruction that was sampled, or that a signal interrupted.
    Instruction(ProcessAddress),
    /// The one after a call.
    ReturnAddress(ProcessAddress),
}

pub trait Code {
    /// The frame's location and the rule for leaving it. Only a return address can be refused.
    fn frame(&mut self, frame_address: FrameAddress) -> Result<(LocationId, &Rule), StackEnd>;
}

/// Deeper than the frames that fit in a stack of 8 MB.
const MAX_FRAMES: usize = 1 << 20;

pub enum Memory<'a> {
    Copy {
        start: u64,
        bytes: &'a [u8],
        at_limit: bool,
    },
    /// Of a thread that stands still.
    InPlace(&'a dyn Fn(u64) -> Option<u64>),
}

impl<'a> Memory<'a> {
    pub fn copied_by(sample: &'a Sample) -> Self {
        let start = sample.registers.and_then(|registers| registers.get(STACK_POINTER)).unwrap_or(0);
        Self::Copy { start, bytes: &sample.stack, at_limit: sample.stack_at_limit }
    }

    pub fn word(&self, address: u64) -> Result<u64, StackEnd> {
        match *self {
            Self::InPlace(read) => read(address).ok_or(UNUSABLE),
            Self::Copy { start, bytes, at_limit } => {
                let offset = address.wrapping_sub(start);
                let word = bytes.get(offset as usize..).and_then(<[u8]>::first_chunk);
                word.map(|word| u64::from_ne_bytes(*word)).ok_or(StackEnd::Truncated(match at_limit {
                    _ if offset > FARTHEST => Truncation::OtherStack,
                    true => Truncation::CopyLimit,
                    false => Truncation::UntouchedPage,
                }))
            }
        }
    }

    /// Each frame takes a word, so only a forged signal context could go on for longer.
    fn most_frames(&self) -> usize {
        match self {
            Self::Copy { bytes, .. } => bytes.len() / arch::WORD as usize + 4,
            Self::InPlace(_) => MAX_FRAMES,
        }
    }

    /// Where frame pointers lead, from this one on.
    pub fn links(&self, first: Option<u64>) -> impl Iterator<Item = u64> {
        std::iter::successors(first, |link| self.word(*link).ok().filter(|next| next != link))
            .take(self.most_frames())
    }
}

/// How far the frame pointer was above the stack pointer at each location, unless that varied. A thread
/// that waits shows only the second.
#[derive(Default)]
pub struct FrameSizes(FxHashMap<LocationId, Option<u64>>);

impl FrameSizes {
    fn learn_or_fill_in(&mut self, location: LocationId, registers: &mut Registers) {
        let Some(pointer) = registers.get(STACK_POINTER) else { return };
        match registers.get(FRAME_POINTER).map(|frame| frame.wrapping_sub(pointer)) {
            Some(size) => drop(self.0.entry(location).or_insert(Some(size)).take_if(|known| *known != size)),
            None => registers.set(
                FRAME_POINTER,
                self.0.get(&location).copied().flatten().map(|size| pointer.wrapping_add(size)),
            ),
        }
    }
}

pub enum Unwound {
    To(StackEnd),
    /// The last frame has switched stacks. So many of the sample's frame pointers lie before its own.
    ToSwitch {
        frame_pointers: usize,
    },
}

/// Adds the sample's locations to `locations`, innermost first, and says how the stack ends.
pub fn unwind(sample: &Sample, code: &mut impl Code, locations: &mut Vec<LocationId>) -> Unwound {
    let registers = sample.registers.unwrap_or_default();
    // A counter's interrupt can come late, inside the kernel. The registers are always the program's.
    let address = registers.get(INSTRUCTION_POINTER).map_or(sample.address, ProcessAddress);
    unwind_from(address, registers, &Memory::copied_by(sample), None, code, locations)
}

pub fn unwind_from(
    address: ProcessAddress,
    mut registers: Registers,
    stack: &Memory,
    mut sizes: Option<&mut FrameSizes>,
    code: &mut impl Code,
    locations: &mut Vec<LocationId>,
) -> Unwound {
    let (start, first_link) = (registers.get(STACK_POINTER), registers.get(FRAME_POINTER));
    let mut frame_address = FrameAddress::Instruction(address);
    for _ in 0..stack.most_frames() {
        let (location, rule) = match code.frame(frame_address) {
            Ok(frame) => frame,
            Err(end) => return Unwound::To(end),
        };
        locations.push(location);
        let step = match rule {
            _ if start.is_none() => return Unwound::To(StackEnd::Broken(UnwindError::NoRegisters)),
            Rule::Step(step) => step,
            Rule::End(StackEnd::Truncated(Truncation::OtherStack)) => {
                let unwound = start.unwrap_or(0)..registers.get(STACK_POINTER).unwrap_or(0);
                let links = stack.links(first_link).take(locations.len());
                return Unwound::ToSwitch {
                    frame_pointers: links.take_while(|link| unwound.contains(link)).count(),
                };
            }
            Rule::End(end) => return Unwound::To(*end),
        };
        if let (Some(sizes), Cfa::Offset(FRAME_POINTER, _)) = (&mut sizes, &step.cfa) {
            sizes.learn_or_fill_in(location, &mut registers);
        }
        registers =
            match leave(step, &registers, stack, matches!(frame_address, FrameAddress::Instruction(_))) {
                Ok(caller) => caller,
                Err(end) => return Unwound::To(end),
            };
        frame_address = match registers.get(INSTRUCTION_POINTER).map(ProcessAddress) {
            Some(address) if step.signal => FrameAddress::Instruction(address),
            Some(address) => FrameAddress::ReturnAddress(address),
            None => break,
        };
    }
    Unwound::To(UNUSABLE)
}

/// The caller's registers. `was_stopped` tells that the frame is not in a call.
fn leave(
    step: &Step,
    registers: &Registers,
    stack: &Memory,
    was_stopped: bool,
) -> Result<Registers, StackEnd> {
    let pointer = registers.get(STACK_POINTER).ok_or(UNUSABLE)?;
    let cfa = match &step.cfa {
        Cfa::Offset(register, offset) => {
            registers.get(*register).ok_or(UNUSABLE)?.wrapping_add_signed(*offset)
        }
        Cfa::Expression(code) => evaluate(code, None, registers, stack)?,
    };
    // A caller's frame lies above its callee's, unless the code is switching stacks, as `longjmp` does.
    let switches = || step.signal || step.saved.iter().any(|(register, _)| *register == STACK_POINTER);
    if (cfa < pointer || cfa == pointer && !was_stopped) && !switches() {
        return Err(UNUSABLE);
    }
    let mut caller = registers.preserved_across_calls();
    caller.set(STACK_POINTER, Some(cfa));
    for (register, saved) in &step.saved {
        let load = |address: u64| match stack.word(address) {
            // In an epilogue, tables go on naming a slot that has been popped into its register.
            Err(_) if was_stopped && *register != INSTRUCTION_POINTER && address < pointer => {
                registers.get(*register).ok_or(UNUSABLE)
            }
            word => word,
        };
        let value = match saved {
            RegisterRule::Offset(offset) => load(cfa.wrapping_add_signed(*offset)),
            RegisterRule::OffsetInRedZone(offset) => stack.word(cfa.wrapping_add_signed(*offset)),
            RegisterRule::ValOffset(offset) => Ok(cfa.wrapping_add_signed(*offset)),
            RegisterRule::Register(other) => registers.get(*other).ok_or(UNUSABLE),
            RegisterRule::Expression(code) => evaluate(code, Some(cfa), registers, stack).and_then(load),
            RegisterRule::ValExpression(code) => evaluate(code, Some(cfa), registers, stack),
            RegisterRule::Undefined => Err(UNUSABLE),
        };
        // Any other register that is lost matters only if a later rule needs it.
        let is_vital = [INSTRUCTION_POINTER, STACK_POINTER].contains(register);
        caller.set(*register, if is_vital { Some(value?) } else { value.ok() });
    }
    Ok(caller)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::Task;
    use callsite_binary::arch::x86_64::unwind::{rule_after_pushing, signal_return_rule};
    use callsite_profile::EventId;

    const START: u64 = 0x7000;

    /// A rule for each address, which is also its location.
    struct Rules(Vec<(FrameAddress, Rule)>);

    impl Code for Rules {
        fn frame(&mut self, frame_address: FrameAddress) -> Result<(LocationId, &Rule), StackEnd> {
            let (FrameAddress::Instruction(address) | FrameAddress::ReturnAddress(address)) = frame_address;
            let (_, rule) = self
                .0
                .iter()
                .find(|(at, _)| *at == frame_address)
                .ok_or(StackEnd::Broken(UnwindError::UnmappedCode))?;
            Ok((LocationId(address.0 as u32), rule))
        }
    }

    fn at(address: u64) -> FrameAddress {
        FrameAddress::Instruction(ProcessAddress(address))
    }

    fn after(address: u64) -> FrameAddress {
        FrameAddress::ReturnAddress(ProcessAddress(address))
    }

    fn step(cfa: Cfa, saved: &[(u16, RegisterRule)]) -> Rule {
        let saved = saved.iter().cloned().chain([(INSTRUCTION_POINTER, RegisterRule::Offset(-8))]).collect();
        Rule::Step(Step { cfa, saved, signal: false })
    }

    fn unwound(
        words: &[u64],
        stack_at_limit: bool,
        rules: Vec<(FrameAddress, Rule)>,
    ) -> (Vec<u32>, StackEnd) {
        let mut registers = Registers::default();
        registers.set(STACK_POINTER, Some(START));
        registers.set(FRAME_POINTER, Some(START + 16));
        let sample = Sample {
            task: Task { pid: 1, tid: 1 },
            time: 0,
            event: EventId(0),
            weight: 1,
            address: ProcessAddress(1),
            is_precise: false,
            kernel: Vec::new(),
            callers: crate::events::Callers::InCopy(Vec::new()),
            registers: Some(registers),
            stack: words.iter().flat_map(|word| word.to_ne_bytes()).collect(),
            stack_at_limit,
        };
        let mut locations = Vec::new();
        let Unwound::To(end) = unwind(&sample, &mut Rules(rules), &mut locations) else {
            panic!("no rule switches")
        };
        (locations.into_iter().map(|location| location.0).collect(), end)
    }

    const ROOT: Rule = Rule::End(StackEnd::Complete);

    #[test]
    fn a_copy_that_runs_out_says_why() {
        let rules =
            || vec![(at(1), rule_after_pushing(0)), (after(2), rule_after_pushing(8)), (after(3), ROOT)];
        assert_eq!(unwound(&[2, 0, 3], true, rules()), (vec![1, 2, 3], StackEnd::Complete));
        assert_eq!(unwound(&[2, 0], true, rules()), (vec![1, 2], StackEnd::Truncated(Truncation::CopyLimit)));
        assert_eq!(
            unwound(&[2, 0], false, rules()),
            (vec![1, 2], StackEnd::Truncated(Truncation::UntouchedPage))
        );
    }

    #[test]
    fn a_frame_pointer_that_was_just_popped_is_taken_from_its_register() {
        let epilogue = step(Cfa::Offset(STACK_POINTER, 8), &[(FRAME_POINTER, RegisterRule::Offset(-16))]);
        let rules =
            vec![(at(1), epilogue), (after(2), step(Cfa::Offset(FRAME_POINTER, 16), &[])), (after(3), ROOT)];
        assert_eq!(unwound(&[2, 0, 0, 3], true, rules), (vec![1, 2, 3], StackEnd::Complete));
    }

    #[test]
    fn a_signal_leads_to_the_interrupted_instruction_itself() {
        let mut words = vec![0; 24];
        (words[0], words[1 + 20], words[1 + 21]) = (2, START + 23 * 8, 3);
        let rules = vec![(at(1), rule_after_pushing(0)), (after(2), signal_return_rule()), (at(3), ROOT)];
        assert_eq!(unwound(&words, true, rules), (vec![1, 2, 3], StackEnd::Complete));
    }

    #[test]
    fn a_realigned_frame_is_left_through_memory() {
        let load_from_frame_pointer = Cfa::Expression([0x76, 0x78, 0x06].into()); // breg6 -8, deref
        let rules = vec![(at(1), step(load_from_frame_pointer, &[])), (after(2), ROOT)];
        assert_eq!(unwound(&[0, START + 32, 0, 2], true, rules), (vec![1, 2], StackEnd::Complete));
    }

    #[test]
    fn a_rule_that_makes_no_progress_breaks_the_stack() {
        let rules =
            vec![(at(1), rule_after_pushing(0)), (after(2), step(Cfa::Offset(STACK_POINTER, 0), &[]))];
        assert_eq!(unwound(&[2, 2, 2], true, rules), (vec![1, 2], UNUSABLE));
    }
}
