//! Unwinding a sample of perf events, from its copy of the stack or from its call chain.

use super::SampleProcessor;
use super::cut_stacks::fill_untouched_pages;
use super::joins::{CutSample, Source};
use super::locations::ProcessCode;
use super::trace_demand::Prospect;
use super::traced_stacks::{KernelEntry, exceeds_copy};
use crate::events::{Callers, KERNEL_PID, Sample};
use crate::unwind::call_chain::{ends_near_thread_start, follow};
use crate::unwind::{Code, Cursor, Frame, FrameAddress, Memory, Unwound, skid, unwind, visit_none};
use callsite_profile::address::ProcessAddress;
use callsite_profile::{Caller, Recovery, StackEnd, StackId, Truncation, Unit};

impl SampleProcessor {
    /// Returns the stack of the sample that is added to the recording next.
    pub(super) fn unwind_sample(&mut self, sample: &Sample) -> StackId {
        self.frames.clear();
        self.add_kernel_frames(sample);
        let unwound = self.add_user_frames(sample);
        let metadata = &self.recording.metadata;
        let is_clock = metadata.events[sample.event].unit == Unit::Nanoseconds;
        let ends_at_switch =
            !unwound.end.is_complete() && self.frames.last().is_some_and(|last| last.switches_stacks);
        let exceeds_copy = ends_at_switch
            || exceeds_copy(&self.frames, unwound.cut.as_ref().map(|cut| cut.cfa), metadata.stack_size);
        let (stack, prospect) = self.keep_stack(sample, unwound, is_clock);
        if is_clock && self.is_live {
            self.trace_demand.count(sample.task.pid, if exceeds_copy { prospect } else { Prospect::InCopy });
            if exceeds_copy || self.processes.get(sample.task.pid).interpreter.is_some() {
                let Self { recording, cache, modules, .. } = self;
                let mappings = &self.processes.get(sample.task.pid).mappings;
                let code = ProcessCode { mappings, cache, modules, recording, running: None };
                let entry = KernelEntry::of(sample.registers, &code);
                self.traced_stacks.add_sample(self.run, sample.task, entry, sample.time, self.sample_count);
            }
        }
        stack
    }

    fn add_kernel_frames(&mut self, sample: &Sample) {
        let Self { recording, cache, modules, frames, .. } = self;
        for (depth, &address) in sample.kernel.iter().enumerate() {
            let mappings = &self.processes.get(KERNEL_PID).mappings;
            let mut code = ProcessCode { mappings, cache, modules, recording, running: None };
            // All but the first are return addresses. The kernel's code is not at hand to check them against, so the
            // byte before each is taken to be in its call.
            let frame_address =
                FrameAddress::Instruction(ProcessAddress(address.0.wrapping_sub((depth > 0).into())));
            frames.extend(code.frame(frame_address).map(|(location, _)| Frame::at(location)));
        }
    }

    fn add_user_frames(&mut self, sample: &Sample) -> Unwound {
        let user_address = sample.registers.and_then(|registers| registers.instruction_pointer());
        self.refresh_copies(sample.task, user_address.map_or(sample.address, ProcessAddress));
        let Self { recording, cache, modules, frames, .. } = self;
        let (process, running) = (self.processes.get(sample.task.pid), self.is_live.then_some(sample.task));
        // While the kernel loads a new program, the registers are still those of the program that it replaces.
        process.is_loading &= !sample.kernel.is_empty()
            && user_address.is_none_or(|address| process.mappings.find(ProcessAddress(address)).is_none());
        let code = &mut ProcessCode { mappings: &process.mappings, cache, modules, recording, running };
        match sample.callers {
            Callers::InCopy(_) if process.is_loading => Unwound { end: StackEnd::Complete, cut: None },
            _ => user_frames(sample, code, frames),
        }
    }

    /// Interns the stack in `self.frames`. A stack that was cut is completed if it can be, and is otherwise kept for joining.
    fn keep_stack(
        &mut self,
        sample: &Sample,
        Unwound { mut end, mut cut }: Unwound,
        is_clock: bool,
    ) -> (StackId, Prospect) {
        let Self { recording, cache, modules, frames, stacks, cut_stacks, .. } = self;
        let (task, copy_size) = (sample.task, recording.metadata.stack_size);
        let (process, running) = (self.processes.get(task.pid), self.is_live.then_some(task));
        let code = &mut ProcessCode { mappings: &process.mappings, cache, modules, recording, running };
        let is_unwound_to_start =
            end.is_complete() && frames.last().is_some_and(|last| last.stack_pointer.is_some());
        if let Some(at) = &cut {
            if end == StackEnd::Truncated(Truncation::UntouchedPage)
                && let Some((task, bottom)) = running.zip(at.cursor.registers.stack_pointer())
            {
                fill_untouched_pages(task, bottom, copy_size);
            }
            let has_chain = at.known_callers > 0;
            let mut is_complete = has_chain && process.thread_starts.complete(frames, code);
            if !is_complete && let Some(callers) = cut_stacks.read_callers(frames, at, code, stacks) {
                process.thread_starts.learn(&callers);
                is_complete = has_chain && process.thread_starts.complete(frames, code);
            }
            if is_complete || has_chain && ends_near_thread_start(frames, code) {
                (end, cut) = (StackEnd::Recovered(Recovery::FramePointers), None);
            }
        }

        let stack =
            stacks.intern(code.recording, frames.iter().map(|frame| frame.location), Caller::None(end));
        if is_unwound_to_start {
            process.thread_starts.learn(frames);
            if exceeds_copy(frames, None, copy_size / 2) {
                cut_stacks.watch(task);
            }
            cut_stacks.observe(task, sample.time, Source::Sample, frames, stack, code);
        }
        let Some(cut) = cut else {
            cut_stacks.note_whole_sample(task, sample.time);
            let is_lost = !end.is_complete() && frames.last().is_some_and(|last| last.switches_stacks);
            return (stack, if is_lost { Prospect::LostInC } else { Prospect::Recoverable });
        };
        let cut_sample = CutSample {
            index: self.sample_count,
            stack,
            known_callers: cut.known_callers,
            time: sample.time,
            period: if is_clock { sample.weight } else { 0 },
            is_too_deep: end != StackEnd::Truncated(Truncation::UntouchedPage),
        };
        (stack, cut_stacks.add(task, cut_sample, frames, &cut, code))
    }
}

/// Adds the sample's frames in user space to `frames`.
fn user_frames(sample: &Sample, code: &mut ProcessCode, frames: &mut Vec<Frame>) -> Unwound {
    let end = match &sample.callers {
        Callers::InCopy(chain) if sample.is_precise => {
            return skid::unwind_precise(sample, chain, code, frames);
        }
        Callers::InCopy(chain) => {
            let registers = code.or_unknown(sample.registers);
            // A counter's interrupt can arrive late, when the thread is in the kernel. The sample's address is then the
            // kernel's, but its registers are still those of user space.
            let address = registers.instruction_pointer().map_or(sample.address, ProcessAddress);
            let cursor = Cursor::at_instruction(address, registers);
            return unwind(cursor, &Memory::copied_by(sample), chain, &mut visit_none, code, frames);
        }
        Callers::Returns(chain) => {
            let link = sample.registers.and_then(|registers| registers.link_register());
            follow(chain, false, link.map(ProcessAddress), code, frames)
        }
        Callers::Calls(chain) => follow(chain, true, None, code, frames),
        Callers::Unknown(address) => {
            follow(address.as_slice(), false, None, code, frames);
            StackEnd::Truncated(Truncation::NotRecorded)
        }
        Callers::None => StackEnd::Complete,
    };
    Unwound { end, cut: None }
}
