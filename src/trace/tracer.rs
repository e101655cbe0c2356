//! Takes events in order and grows a recording from them. A sample's stack bytes end here.

use super::modules::Modules;
use super::processes::Processes;
use super::sites::{ProcessCode, Sites};
use super::unwind::unwind;
use crate::binary::Binary;
use crate::capture::{self, Event, Task};
use crate::profile::{
    About, Caller, LocationId, ModuleId, Recording, RunId, Sample, Stack, StackId, Thread, ThreadId, Usage,
};
use rustc_hash::FxHashMap;
use std::{path::PathBuf, sync::Arc};

pub struct Tracer {
    recording: Recording,
    run: RunId,
    processes: Processes,
    modules: Modules,
    sites: Sites,
    stacks: FxHashMap<Stack, StackId>,
    threads: FxHashMap<(Task, Arc<str>), ThreadId>,
    /// Of the sample in hand.
    locations: Vec<LocationId>,
}

impl Tracer {
    pub fn new(mut about: About, debug_dirs: Arc<[PathBuf]>) -> Self {
        let run = about.runs.push_and_get_key(Usage::default());
        let (processes, sites, stacks, threads, locations) = Default::default();
        let recording = Recording { about, ..Recording::default() };
        Self {
            recording,
            run,
            processes,
            modules: Modules::new(debug_dirs),
            sites,
            stacks,
            threads,
            locations,
        }
    }

    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    /// No event can be taken afterwards.
    pub fn take_recording(&mut self) -> Recording {
        std::mem::take(&mut self.recording)
    }

    pub fn binary(&self, module: ModuleId) -> Option<Arc<Binary>> {
        self.modules.binaries[module].clone()
    }

    pub fn take(&mut self, event: Event) {
        match event {
            Event::Sample(sample) => self.sample(&sample),
            Event::Map(mapping) => {
                let process = self.processes.get(mapping.task.pid);
                // The stack, if it is executable, is mapped before the program.
                let is_file = matches!(mapping.backing, capture::Backing::File { .. });
                let image =
                    self.modules.mapped(&mapping, is_file && std::mem::take(&mut process.is_new_program));
                Arc::make_mut(&mut process.mappings).map(mapping.range, mapping.offset, image);
            }
            Event::Fork { parent, child } => self.processes.fork(parent, child),
            Event::Exec { pid, name } => self.processes.exec(pid, &name),
            Event::Name { task, name } => self.processes.name(task, &name),
            Event::Exit(task) => self.processes.exit(task),
            Event::Note(note) => self.recording.about.notes.push(note),
            Event::Losses(losses) => self.recording.about.losses = losses,
            Event::Usage(usage) => self.recording.about.runs[self.run] = usage,
        }
    }

    fn sample(&mut self, sample: &capture::Sample) {
        let Self { recording, sites, modules, .. } = self;
        let (task, process) = (sample.task, self.processes.get(sample.task.pid));
        self.locations.clear();
        let mut code = ProcessCode { mappings: &process.mappings, sites, modules, recording };
        let mut caller = Caller::None(unwind(sample, &mut code, &mut self.locations));
        for &location in self.locations.iter().rev() {
            let stack = Stack { location, caller };
            caller = Caller::Stack(
                *self.stacks.entry(stack).or_insert_with(|| recording.stacks.push_and_get_key(stack)),
            );
        }
        // The sampled instruction always has a location.
        let Caller::Stack(stack) = caller else { return };
        let thread =
            *self.threads.entry((task, process.thread_name(task))).or_insert_with_key(|(_, name)| {
                recording.threads.push_and_get_key(Thread {
                    pid: task.pid,
                    tid: task.tid,
                    name: name.to_string(),
                })
            });
        let capture::Sample { time, event, weight, .. } = *sample;
        recording.samples.push(Sample { stack, time, thread, event, weight, run: self.run });
    }
}
