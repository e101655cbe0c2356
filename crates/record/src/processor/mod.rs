//! Building a recording from events. The processor follows processes and their mappings, unwinds each sample, and
//! then drops the sample's copy of the stack.

mod deep_stacks;
pub(crate) mod locations;
pub(crate) mod mapped_files;
mod mappings;
mod modules;
mod processes;
mod shared;
mod stopped;

pub use shared::{SharedProcessor, SystemTimeUnwinder};

use crate::events::{Backing, Callers, Event, KERNEL_PID, Mapping, Task, UnwoundSample};
use crate::unwind::call_chain::{follow, follow_after_switch};
use crate::unwind::skid;
use crate::unwind::{Code, FrameAddress, FrameSizes, Unwound, unwind};
use callsite_binary::arch::INSTRUCTION_POINTER;
use callsite_binary::{Lookup, SymbolSource};
use callsite_profile::address::{FileOffset, ProcessAddress};
use callsite_profile::{
    Caller, CpuMode, EventId, LocationId, Losses, Metadata, ModuleId, Recording, RunId, Sample, Stack,
    StackEnd, StackId, Thread, ThreadId, Truncation, Usage,
};
use locations::{FrameCache, ProcessCode};
use mapped_files::Provenance;
use modules::Modules;
use processes::Processes;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

pub struct SampleProcessor {
    recording: Recording,
    run: RunId,
    /// The losses of the runs before this one.
    earlier_losses: Losses,
    processes: Processes,
    modules: Modules,
    cache: FrameCache,
    stacks: FxHashMap<Stack, StackId>,
    threads: FxHashMap<(Task, Arc<str>), ThreadId>,
    /// The threads whose system time ptrace adds to an event.
    traced: FxHashSet<(Task, EventId)>,
    frame_sizes: FrameSizes,
    /// The locations of the sample that is being unwound, innermost first. The buffer is reused for every sample.
    locations: Vec<LocationId>,
}

impl SampleProcessor {
    pub fn new(mut metadata: Metadata, lookup: Arc<Lookup>, provenance: Provenance) -> Self {
        let run = metadata.runs.push_and_get_key(Usage::default());
        let (processes, cache, stacks, threads, locations) = Default::default();
        let recording = Recording { metadata, ..Recording::default() };
        Self {
            recording,
            run,
            earlier_losses: Losses::default(),
            processes,
            modules: Modules::new(lookup, provenance),
            cache,
            stacks,
            threads,
            traced: FxHashSet::default(),
            frame_sizes: FrameSizes::default(),
            locations,
        }
    }

    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    /// This lets the caller move the samples to the log. It must not change the other tables.
    pub fn recording_mut(&mut self) -> &mut Recording {
        &mut self.recording
    }

    /// Takes the recording out. No event may be processed after this.
    pub fn take_recording(&mut self) -> Recording {
        std::mem::take(&mut self.recording)
    }

    /// The binary or the symbol list that names the module's code.
    pub fn symbol_source(&self, module: ModuleId) -> SymbolSource {
        let SymbolSource { binary, list } = &self.modules.symbol_sources[module];
        SymbolSource { binary: binary.as_ref().map(|binary| binary.online()), list: list.clone() }
    }

    pub fn take(&mut self, event: Event) {
        match event {
            Event::Sample(sample) if self.is_left_to_ptrace(&sample) => {}
            Event::Sample(sample) => self.sample(&sample),
            Event::TracedForSystemTime { task, event, is_traced } => {
                if is_traced {
                    self.traced.insert((task, event));
                } else {
                    self.traced.remove(&(task, event));
                }
            }
            Event::UnwoundSample(sample) => {
                let is_in_kernel = self.recording.is_in_kernel(sample.stack);
                self.add(sample, if is_in_kernel { CpuMode::Kernel } else { CpuMode::Unknown });
            }
            Event::Map(mapping) => self.map(mapping),
            Event::Fork { parent, child } => self.fork(parent, child),
            Event::Exec { pid, name } => self.processes.exec(pid, &name),
            Event::Name { task, name } => self.processes.name(task, &name),
            Event::Exit(task) => self.processes.exit(task),
            Event::Note(note) if self.recording.metadata.notes.contains(&note) => {}
            Event::Note(note) => self.recording.metadata.notes.push(note),
            Event::Losses(losses) => self.recording.metadata.losses = self.earlier_losses.and(losses),
            Event::CutShort => self.recording.metadata.runs[self.run].is_cut_short = true,
            Event::NextRun => {
                let metadata = &mut self.recording.metadata;
                (self.run, self.earlier_losses) =
                    (metadata.runs.push_and_get_key(Usage::default()), metadata.losses);
                self.processes = Processes::default();
                self.traced.clear();
            }
            Event::Usage(usage) => self.recording.metadata.runs[self.run] = usage,
        }
    }

    /// Whether this perf sample is dropped because ptrace covers the same time. `Event::TracedForSystemTime` explains why.
    fn is_left_to_ptrace(&self, sample: &crate::events::Sample) -> bool {
        sample.registers.is_some_and(|registers| registers.has_resume_flag)
            && self.traced.contains(&(sample.task, sample.event))
    }

    fn map(&mut self, mapping: Mapping) {
        let process = self.processes.get(mapping.task.pid);
        // The executable is the first file to be mapped, but not the first mapping: an executable stack comes earlier.
        let is_executable = matches!(mapping.backing, Backing::File { .. }) && !process.has_program;
        process.has_program |= is_executable;
        let image = self.modules.mapped(&mapping, is_executable);
        // A perf map lists JIT code by process address, so that address serves as the offset.
        let is_anonymous = mapping.backing == Backing::Anonymous;
        let offset = if is_anonymous { FileOffset(mapping.range.start.0) } else { mapping.offset };
        Arc::make_mut(&mut process.mappings).map(mapping.range, offset, image);
    }

    fn fork(&mut self, parent: Task, child: Task) {
        self.processes.fork(parent, child);
        let mappings = &mut self.processes.get(child.pid).mappings;
        if child.pid != parent.pid && mappings.images().any(|image| self.modules.is_jit(image)) {
            Arc::make_mut(mappings).replace_images(|image| self.modules.forked(image, child.pid));
        }
    }

    fn sample(&mut self, sample: &crate::events::Sample) {
        let Self { recording, cache, modules, .. } = self;
        let locations = &mut self.locations;
        locations.clear();
        for (depth, &address) in sample.kernel.iter().enumerate() {
            let mut code =
                ProcessCode { mappings: &self.processes.get(KERNEL_PID).mappings, cache, modules, recording };
            // All but the first are return addresses. The kernel's code is not at hand to check them against, so the
            // byte before each is taken to be in its call.
            let frame_address =
                FrameAddress::Instruction(ProcessAddress(address.0.wrapping_sub((depth > 0).into())));
            locations.extend(code.frame(frame_address).map(|(location, _)| location));
        }
        let (task, process) = (sample.task, self.processes.get(sample.task.pid));
        // While the kernel loads a new program, the registers are still those of the program that it replaces.
        let user_address = sample.registers.and_then(|registers| registers.get(INSTRUCTION_POINTER));
        process.is_loading &= !sample.kernel.is_empty()
            && user_address.is_none_or(|address| process.mappings.find(ProcessAddress(address)).is_none());
        let mut code = ProcessCode { mappings: &process.mappings, cache, modules, recording };
        let end = match &sample.callers {
            Callers::InCopy(_) if process.is_loading => StackEnd::Complete,
            Callers::InCopy(chain) if sample.is_precise => {
                skid::unwind_precise(sample, chain, &mut code, locations)
            }
            Callers::InCopy(chain) => match unwind(sample, &mut code, locations) {
                Unwound::End(end) => end,
                Unwound::StackSwitch { frame_pointers } => follow_after_switch(
                    chain.get(frame_pointers + 1..).unwrap_or_default(),
                    &mut code,
                    locations,
                ),
            },
            Callers::Returns(chain) => follow(chain, false, &mut code, locations),
            Callers::Calls(chain) => follow(chain, true, &mut code, locations),
            Callers::Unknown(address) => {
                follow(address.as_slice(), false, &mut code, locations);
                StackEnd::Truncated(Truncation::NotRecorded)
            }
            Callers::None => StackEnd::Complete,
        };
        let crate::events::Sample { time, event, weight, .. } = *sample;
        let stack = self.intern_stack(Caller::None(end));
        let cpu_mode = if sample.kernel.is_empty() { CpuMode::User } else { CpuMode::Kernel };
        self.add(UnwoundSample { task, time, event, stack, count: 1, weight }, cpu_mode);
    }

    /// Interns the stack that `self.locations` holds, as called from `caller`. The locations are never empty, since the
    /// sampled instruction has one.
    fn intern_stack(&mut self, mut caller: Caller) -> StackId {
        let mut innermost = StackId::default();
        for &location in self.locations.iter().rev() {
            let stack = Stack { location, caller };
            innermost =
                *self.stacks.entry(stack).or_insert_with(|| self.recording.stacks.push_and_get_key(stack));
            caller = Caller::Stack(innermost);
        }
        innermost
    }

    fn add(&mut self, sample: UnwoundSample, cpu_mode: CpuMode) {
        let UnwoundSample { task, time, event, stack, count, weight } = sample;
        let process = self.processes.get(task.pid);
        let thread =
            *self.threads.entry((task, process.thread_name(task))).or_insert_with_key(|(_, name)| {
                self.recording.threads.push_and_get_key(Thread {
                    pid: task.pid,
                    tid: task.tid,
                    name: name.to_string(),
                    process_name: process.name(task.pid).filter(|_| task.tid != task.pid).map(str::to_owned),
                })
            });
        self.recording.samples.push(Sample {
            stack,
            time,
            thread,
            event,
            weight,
            count,
            run: self.run,
            labels: None,
            cpu_mode,
        });
    }
}
