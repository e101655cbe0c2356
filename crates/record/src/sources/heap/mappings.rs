//! Telling the unwinder about the mappings and the thread names of a process that allocates.
//!
//! The mappings are read when the process starts, exits, or calls `dlopen` or `dlclose`, and it waits meanwhile. Other new
//! code, such as a JIT's, is noticed when a stack leads to an address that is not known to be mapped.

use super::memory;
use crate::events::{Backing, Event, Mapping, Task, Unwinder};
use crate::process::{maps, process_tree};
use crate::throttle::Throttle;
use callsite_profile::address::ProcessAddress;
use rustc_hash::FxHashMap;
use std::path::Path;
use std::time::Instant;

/// Readings that find nothing new may take one part in this many of the time.
const READ_TIME_DIVISOR: u32 = 20;

type ThreadName = [u8; 16];

pub struct KnownMappings {
    pid: u32,
    /// Where the process has mapped the shared memory.
    shared_address: ProcessAddress,
    /// The executable mappings, with the main program's first.
    mappings: Vec<Mapping>,
    names: FxHashMap<u32, ThreadName>,
    throttle: Throttle,
}

impl KnownMappings {
    pub fn new(pid: u32, shared_address: u64, name: ThreadName, unwinder: &dyn Unwinder) -> Self {
        let (mappings, throttle) = Default::default();
        let names = FxHashMap::from_iter([(pid, name)]);
        let known = Self { pid, shared_address: ProcessAddress(shared_address), mappings, names, throttle };
        unwinder.take(known.fresh_start());
        known
    }

    /// The events that make the unwinder forget the mappings of this process, but not the names of its threads.
    fn fresh_start(&self) -> Vec<Event> {
        let names = self.names.iter().map(|(tid, name)| name_event(Task { pid: self.pid, tid: *tid }, name));
        [Event::Exec { pid: self.pid, name: String::new() }].into_iter().chain(names).collect()
    }

    pub fn executable(&self) -> Option<&Path> {
        match &self.mappings.first()?.as_loaded().backing {
            Backing::File { path, .. } => Some(path),
            _ => None,
        }
    }

    pub fn name_thread(&mut self, tid: u32, name: ThreadName, unwinder: &dyn Unwinder) {
        if self.names.insert(tid, name) != Some(name) {
            unwinder.take(vec![name_event(Task { pid: self.pid, tid }, &name)]);
        }
    }

    pub fn forget_thread(&mut self, tid: u32, unwinder: &dyn Unwinder) {
        if tid != self.pid && self.names.remove(&tid).is_some() {
            unwinder.take(vec![Event::Exit(Task { pid: self.pid, tid })]);
        }
    }

    pub fn forget_process(&self, unwinder: &dyn Unwinder) {
        unwinder.take(self.names.keys().map(|tid| Event::Exit(Task { pid: self.pid, tid: *tid })).collect());
    }

    /// Whether this thread is alive, and is still running the program that mapped the shared memory. After `exec`, or in
    /// another PID namespace, its ID leads to a different address space.
    fn is_same_program(&self, task: Task) -> bool {
        let is_shared = |vma: &maps::Vma| {
            vma.range.start == self.shared_address
                && memchr::memmem::find(vma.name, memory::NAME.as_bytes()).is_some()
        };
        maps::read(task).is_some_and(|text| maps::parse(&text).iter().any(is_shared))
    }

    /// Reads the mappings through the thread `tid`, or else through the main thread. Returns whether they have changed.
    pub fn read(&mut self, tid: u32, unwinder: &dyn Unwinder) -> bool {
        let task = Task { pid: self.pid, tid: self.pid };
        let through = |task| process_tree::mappings(task).filter(|_| self.is_same_program(task));
        let Some(mut current) = through(Task { tid, ..task }).or_else(|| through(task)) else { return false };
        current.iter_mut().for_each(|mapping| mapping.task = task);
        let mut events = Vec::new();
        if self.mappings.iter().any(|known| !current.contains(known)) {
            self.mappings.clear();
            events = self.fresh_start();
        }
        events.extend(current.iter().filter(|new| !self.mappings.contains(new)).cloned().map(Event::Map));
        self.mappings = current;
        let has_changed = !events.is_empty();
        unwinder.take(events);
        has_changed
    }

    /// Does what `read` does, unless that has been in vain too often.
    pub fn read_on_suspicion(&mut self, tid: u32, unwinder: &dyn Unwinder) {
        let started = Instant::now();
        if !self.throttle.is_paused(started) && !self.read(tid, unwinder) {
            self.throttle.record(started, started.elapsed(), READ_TIME_DIVISOR);
        }
    }
}

fn name_event(task: Task, name: &ThreadName) -> Event {
    let name = name.split(|byte| *byte == 0).next().unwrap_or_default();
    Event::Name { task, name: String::from_utf8_lossy(name).into_owned() }
}
