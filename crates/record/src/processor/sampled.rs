//! Unwinding a sample of perf events, from its copy of the stack or from its call chain.

use super::SampleProcessor;
use super::cut_stacks::fill_untouched_pages;
use super::division::{Fate, is_uncopied};
use super::joins::CutSample;
use super::locations::ProcessCode;
use crate::events::{Callers, KERNEL_PID, Sample};
use crate::unwind::call_chain::{ends_near_thread_start, follow};
use crate::unwind::{Code, Cursor, Frame, FrameAddress, Memory, Unwound, skid, unwind, visit_none};
use callsite_binary::arch::{INSTRUCTION_POINTER, STACK_POINTER};
use callsite_profile::address::ProcessAddress;
use callsite_profile::{Caller, Recovery, StackEnd, StackId, Truncation, Unit};

impl SampleProcessor {
    /// Returns the stack of the sample that is added to the recording next, or `None` if ptrace samples the same time.
    pub(super) fn unwind_sample(&mut self, sample: &Sample) -> Option<StackId> {
        let traced = self.division.traced_parts(sample);
        if traced.system_time && sample.registers.is_some_and(|registers| registers.has_resume_flag) {
            return None;
        }
        self.frames.clear();
        self.add_kernel_frames(sample);
        let unwound = self.add_user_frames(sample);
        let metadata = &self.recording.metadata;
        let is_clock = metadata.events[sample.event].unit == Unit::Nanoseconds;
        let is_uncopied =
            is_uncopied(&self.frames, unwound.cut.as_ref().map(|cut| cut.cfa), metadata.stack_size);
        let (stack, fate) = if is_uncopied && traced.uncopied_stacks {
            (None, Fate::Recovered)
        } else {
            let (stack, fate) = self.keep_stack(sample, unwound);
            (Some(stack), fate)
        };
        if is_clock {
            self.division.count(sample.task.pid, if is_uncopied { fate } else { Fate::InCopy });
        }
        self.cut_stacks.advance_to(sample.time);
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
        let user_address = sample.registers.and_then(|registers| registers.get(INSTRUCTION_POINTER));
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
    fn keep_stack(&mut self, sample: &Sample, Unwound { mut end, mut cut }: Unwound) -> (StackId, Fate) {
        let Self { recording, cache, modules, frames, stacks, cut_stacks, .. } = self;
        let (task, copy_size) = (sample.task, recording.metadata.stack_size);
        let (process, running) = (self.processes.get(task.pid), self.is_live.then_some(task));
        let code = &mut ProcessCode { mappings: &process.mappings, cache, modules, recording, running };
        let is_unwound_to_start =
            end.is_complete() && frames.last().is_some_and(|last| last.stack_pointer.is_some());
        if let Some(at) = &cut {
            if end == StackEnd::Truncated(Truncation::UntouchedPage)
                && let Some((task, bottom)) = running.zip(at.cursor.registers.get(STACK_POINTER))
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
            if is_uncopied(frames, None, copy_size / 2) {
                cut_stacks.watch(task);
            }
            cut_stacks.observe(task, sample.time, frames, stack, code);
        }
        let is_lost = cut.is_some_and(|cut| {
            let cut_sample = CutSample { index: self.sample_count, stack, known_callers: cut.known_callers };
            !cut_stacks.add(task, sample.time, cut_sample, frames, &cut, code)
        });
        let fate = match frames.last() {
            Some(last) if is_lost && last.switches_stacks => Fate::LostInC,
            _ if is_lost => Fate::Lost,
            _ => Fate::Recovered,
        };
        (stack, fate)
    }
}

/// Adds the sample's frames in user space to `frames`.
fn user_frames(sample: &Sample, code: &mut ProcessCode, frames: &mut Vec<Frame>) -> Unwound {
    let end = match &sample.callers {
        Callers::InCopy(chain) if sample.is_precise => {
            return skid::unwind_precise(sample, chain, code, frames);
        }
        Callers::InCopy(chain) => {
            let registers = sample.registers.unwrap_or_default();
            // A counter's interrupt can arrive late, when the thread is in the kernel. The sample's address is then the
            // kernel's, but its registers are still those of user space.
            let address = registers.get(INSTRUCTION_POINTER).map_or(sample.address, ProcessAddress);
            let cursor = Cursor { address: FrameAddress::Instruction(address), registers };
            return unwind(cursor, &Memory::copied_by(sample), chain, &mut visit_none, code, frames);
        }
        Callers::Returns(chain) => follow(chain, false, code, frames),
        Callers::Calls(chain) => follow(chain, true, code, frames),
        Callers::Unknown(address) => {
            follow(address.as_slice(), false, code, frames);
            StackEnd::Truncated(Truncation::NotRecorded)
        }
        Callers::None => StackEnd::Complete,
    };
    Unwound { end, cut: None }
}
