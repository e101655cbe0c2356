//! Building a recording from events. The processor follows processes and their mappings, unwinds each sample, and
//! then drops the sample's copy of the stack.

mod branches;
mod code_checks;
mod copied_code;
mod cut_stacks;
mod deep_stacks;
mod heap;
mod heap_programs;
mod images;
mod intervals;
mod joins;
pub(crate) mod locations;
pub(crate) mod mapped_files;
mod mappings;
mod modules;
mod processes;
mod reused_addresses;
mod sampled;
mod script_frames;
mod shared;
mod stack_table;
mod stopped;
mod thread_starts;
mod trace_demand;
mod traced_stacks;

pub use intervals::Interval;
pub use shared::{SecondUnwinder, SharedProcessor};

use crate::events::{Backing, Event, Mapping, Task, UnwoundSample};
use crate::unwind::{Frame, FrameSizes};
use callsite_binary::{Lookup, SymbolSource};
use callsite_profile::address::{FileOffset, ProcessAddress};
use callsite_profile::{
    CpuMode, EventId, Losses, Metadata, ModuleId, Recording, RunId, Sample, StackId, Thread, ThreadId, Usage,
};
use cut_stacks::CutStacks;
use heap_programs::HeapPrograms;
use intervals::Intervals;
use locations::FrameCache;
use mapped_files::Provenance;
use modules::Modules;
use processes::Processes;
use rustc_hash::{FxHashMap, FxHashSet};
use script_frames::Scripts;
use stack_table::StackTable;
use std::sync::Arc;
use trace_demand::TraceDemand;
use traced_stacks::TracedStacks;

pub struct SampleProcessor {
    recording: Recording,
    run: RunId,
    /// The losses of the runs before this one.
    earlier_losses: Losses,
    /// When each run started, on the clock of jitdump files.
    clock_origins: FxHashMap<RunId, u64>,
    processes: Processes,
    /// The processes as each `SecondUnwinder` sees them.
    second_processes: Vec<Processes>,
    intervals: Intervals,
    scripts: Scripts,
    modules: Modules,
    cache: FrameCache,
    stacks: StackTable,
    cut_stacks: CutStacks,
    /// The number of samples so far, including those that have been moved to the log.
    sample_count: usize,
    /// Whether the processes are running, so that their memory can be read.
    is_live: bool,
    threads: FxHashMap<(Task, Arc<str>), ThreadId>,
    /// The threads whose system time ptrace adds to an event.
    traced: FxHashSet<(Task, EventId)>,
    trace_demand: TraceDemand,
    traced_stacks: TracedStacks,
    heap_programs: HeapPrograms,
    frame_sizes: FrameSizes,
    /// The frames of the sample that is being unwound, innermost first. The buffer is reused for every sample.
    frames: Vec<Frame>,
}

impl SampleProcessor {
    /// `metadata.script_frames` says what to do about interpreters. It stays in the recording only if one turns up.
    pub fn new(mut metadata: Metadata, lookup: Arc<Lookup>, provenance: Provenance) -> Self {
        let scripts = Scripts::new(metadata.script_frames.take());
        let run = metadata.runs.push_and_get_key(Usage::default());
        let (processes, cache, stacks, threads, frames) = Default::default();
        let recording = Recording { metadata, ..Recording::default() };
        Self {
            recording,
            run,
            earlier_losses: Losses::default(),
            clock_origins: FxHashMap::default(),
            processes,
            second_processes: Vec::new(),
            intervals: Intervals::default(),
            scripts,
            modules: Modules::new(lookup, provenance),
            cache,
            stacks,
            cut_stacks: CutStacks::default(),
            sample_count: 0,
            is_live: matches!(provenance, Provenance::Live { .. }),
            threads,
            traced: FxHashSet::default(),
            trace_demand: TraceDemand::default(),
            traced_stacks: TracedStacks::default(),
            heap_programs: HeapPrograms::default(),
            frame_sizes: FrameSizes::default(),
            frames,
        }
    }

    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    /// This lets the caller move the samples to the log. It must not change the other tables.
    pub fn recording_mut(&mut self) -> &mut Recording {
        &mut self.recording
    }

    /// Whether samples should reach the processor without waiting for their buffer to fill.
    pub fn are_samples_urgent(&self) -> bool {
        self.cut_stacks.are_samples_urgent()
    }

    /// Completes the truncated stacks that can be completed, and takes the recording out. It must hold all its samples. No
    /// event may be processed after this, except by way of `take_interval`. It may gain locations here.
    pub fn take_recording(&mut self) -> Recording {
        self.cut_stacks.join(&mut self.recording, &mut self.stacks, &self.modules.symbol_sources);
        // The positions of the samples are no longer known if some of them are missing.
        if self.recording.samples.len() == self.sample_count {
            self.apply_traced_stacks();
        }
        self.note_programs_without_library();
        let sources = &self.modules.symbol_sources;
        reused_addresses::resolve(&mut self.recording, &mut self.stacks, sources, &self.clock_origins);
        std::mem::take(&mut self.recording)
    }

    /// The binary or the symbol list that names the module's code.
    pub fn symbol_source(&self, module: ModuleId) -> SymbolSource {
        let source = &self.modules.symbol_sources[module];
        SymbolSource { binary: source.binary.as_ref().map(|binary| binary.online()), ..source.clone() }
    }

    pub fn take(&mut self, event: Event) {
        match event {
            Event::Sample(sample) if self.is_left_to_ptrace(&sample) => {}
            Event::Sample(sample) => self.sample(&sample),
            Event::Branches(branches) => self.add_branches(&branches),
            Event::Heap(update) => self.update_heap(update),
            Event::TracedForSystemTime { task, event, is_traced } => {
                if is_traced {
                    self.traced.insert((task, event));
                } else {
                    self.traced.remove(&(task, event));
                }
            }
            Event::UnwoundSample(UnwoundSample { task, time, event, stack, count, weight }) => {
                let stack = stack.id();
                let cpu_mode =
                    if self.recording.is_in_kernel(stack) { CpuMode::Kernel } else { CpuMode::Unknown };
                self.add(UnwoundSample { task, time, event, stack, count, weight }, cpu_mode);
            }
            Event::IntervalEnd(end) => self.note_interval_end(end),
            Event::RunStarted(time) => self.cut_stacks.start_run(self.run, time),
            Event::ClockOrigin(time) => drop(self.clock_origins.insert(self.run, time)),
            Event::Map(mapping) => self.map(mapping),
            Event::Fork { parent, child } => self.fork(parent, child),
            Event::Exec { pid, name } => {
                self.processes.exec(pid, &name);
                // ptrace also sends this event when it first reads the mappings of a forked child.
                if self.recording.metadata.heap.is_some() && !self.recording.metadata.is_traced {
                    self.heap_programs.exec(pid);
                }
                self.trace_demand.forget(pid);
            }
            Event::Name { task, name } => self.processes.name(task, &name),
            Event::Exit(task) => {
                self.processes.exit(task);
                if task.tid == task.pid {
                    self.trace_demand.forget(task.pid);
                }
            }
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
                self.trace_demand = TraceDemand::default();
            }
            Event::Usage(usage) => self.recording.metadata.runs[self.run] = usage,
        }
    }

    /// Whether this perf sample is dropped because ptrace covers the same time. `Event::TracedForSystemTime` explains why.
    fn is_left_to_ptrace(&self, sample: &crate::events::Sample) -> bool {
        sample.registers.is_some_and(|registers| registers.has_resume_flag)
            && self.traced.contains(&(sample.task, sample.event))
    }

    fn map(&mut self, mut mapping: Mapping) {
        for replaced in std::mem::take(&mut mapping.replaces) {
            self.map(Mapping { task: mapping.task, ..replaced });
        }
        let process = self.processes.get(mapping.task.pid);
        // The executable is the first file to be mapped, but not the first mapping: an executable stack comes earlier.
        let is_executable = matches!(mapping.backing, Backing::File { .. }) && !process.has_program;
        process.has_program |= is_executable;
        let image = self.modules.mapped(&mapping, is_executable);
        if let Some(heap) = self.recording.metadata.heap.as_mut().filter(|_| is_executable) {
            heap.unseen.extend(self.heap_programs.add(&mapping, self.modules.elf_of(image)));
        }
        // Go links the C library's start-up code only if the program can call C.
        if self.modules.elf_of(image).is_some_and(|elf| elf.is_go() && elf.has(".init")) {
            self.cut_stacks.make_samples_urgent();
        }
        if let Some(elf) = self.modules.elf_of(image).filter(|_| process.interpreter.is_none()) {
            let status = &mut self.recording.metadata.script_frames;
            process.interpreter = self.scripts.interpreter_in(&mapping, (image, elf), is_executable, status);
        }
        // A perf map lists JIT code by process address, so that address serves as the offset.
        let is_anonymous = mapping.backing == Backing::Anonymous;
        let offset = if is_anonymous { FileOffset(mapping.range.start.0) } else { mapping.offset };
        let mappings = Arc::make_mut(&mut process.mappings);
        if self.modules.may_be_copy(image) {
            let running = self.is_live.then_some(mapping.task);
            mappings.map_possible_copy(mapping.range, offset, image, running, &self.modules);
        } else {
            mappings.map(mapping.range, offset, image);
        }
    }

    /// Call this before unwinding a stack of `task` whose innermost user-space instruction is at `address`.
    fn refresh_copies(&mut self, task: Task, address: ProcessAddress) {
        if let Some(warning) = self.processes.get(task.pid).mappings.refresh_copies(task, address) {
            self.take(Event::Note(warning));
        }
    }

    fn fork(&mut self, parent: Task, child: Task) {
        self.processes.fork(parent, child);
        let mappings = &mut self.processes.get(child.pid).mappings;
        if child.pid != parent.pid && mappings.images().any(|image| self.modules.is_jit(image)) {
            Arc::make_mut(mappings).replace_images(|image| self.modules.forked(image, child.pid));
        }
    }

    fn sample(&mut self, sample: &crate::events::Sample) {
        let crate::events::Sample { task, time, event, weight, .. } = *sample;
        if let Some(branches) = &sample.branches {
            self.add_branches(branches);
        }
        let cpu_mode = if sample.kernel.is_empty() { CpuMode::User } else { CpuMode::Kernel };
        self.cache.code_checks.time =
            self.clock_origins.get(&self.run).map(|origin| origin.saturating_add(time));
        let stack = self.unwind_sample(sample);
        self.add(UnwoundSample { task, time, event, stack, count: 1, weight }, cpu_mode);
    }

    fn thread_id(&mut self, task: Task) -> ThreadId {
        let process = self.processes.get(task.pid);
        *self.threads.entry((task, process.thread_name(task))).or_insert_with_key(|(_, name)| {
            self.recording.threads.push_and_get_key(Thread {
                pid: task.pid,
                tid: task.tid,
                name: name.to_string(),
                process_name: process.name(task.pid).filter(|_| task.tid != task.pid).map(str::to_owned),
            })
        })
    }

    fn add(&mut self, sample: UnwoundSample<StackId>, cpu_mode: CpuMode) {
        let UnwoundSample { task, time, event, stack, count, weight } = sample;
        let thread = self.thread_id(task);
        self.sample_count += 1;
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
