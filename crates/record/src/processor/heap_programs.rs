//! Noticing the programs whose allocations a recording of the heap lacks.

use crate::events::{Backing, Mapping};
use crate::process::allocator;
use callsite_binary::Elf;
use callsite_profile::{Recording, UnseenCause, UnseenHeap};
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::PathBuf;

/// A process with fewer samples than this may have been killed before it could load the library.
const MIN_SAMPLES: u64 = 3;

#[derive(Default)]
pub struct HeapPrograms {
    /// The executables that any sampler has seen.
    started: FxHashSet<PathBuf>,
    /// Those that have loaded the library at least once, and those that are known not to be able to.
    connected: FxHashSet<PathBuf>,
    obstructed: FxHashSet<PathBuf>,
    /// The processes whose `exec` perf events have reported, until they map their executable.
    executing: FxHashSet<u32>,
    /// For each process and executable, the number of such calls of `exec`, less the times that the library was loaded.
    unmatched_execs: FxHashMap<(u32, PathBuf), i64>,
}

impl HeapPrograms {
    pub fn exec(&mut self, pid: u32) {
        self.executing.insert(pid);
    }

    /// Notes the executable of a process. If it is new, this returns what its file shows to be in the way.
    pub fn add(&mut self, mapping: &Mapping, elf: Option<&Elf>) -> Option<UnseenHeap> {
        let Backing::File { path, .. } = &mapping.backing else { return None };
        if self.executing.remove(&mapping.task.pid) {
            *self.unmatched_execs.entry((mapping.task.pid, path.clone())).or_default() += 1;
        }
        let is_new = self.started.insert(path.clone());
        let obstacle = allocator::obstacle(elf.filter(|_| is_new)?)?;
        self.obstructed.insert(path.clone());
        Some(obstacle)
    }

    pub fn connect(&mut self, pid: u32, path: PathBuf, is_forked: bool) {
        if !is_forked {
            *self.unmatched_execs.entry((pid, path.clone())).or_default() -= 1;
        }
        self.connected.insert(path);
    }

    /// The programs that should have loaded the library, and did not in some process.
    pub fn without_library(&self, recording: &Recording) -> Vec<UnseenHeap> {
        let mut samples = FxHashMap::<u32, u64>::default();
        for sample in recording.samples.iter() {
            *samples.entry(recording.threads[sample.thread].pid).or_default() += sample.count;
        }
        let has_run = |pid| samples.get(pid) >= Some(&MIN_SAMPLES);
        let unmatched = self.unmatched_execs.iter().filter(|((pid, _), count)| **count > 0 && has_run(pid));
        let paths = self.started.difference(&self.connected).chain(unmatched.map(|((_, path), _)| path));
        let unseen = |path: &PathBuf| UnseenHeap {
            cause: UnseenCause::NotLoaded,
            program: path.display().to_string(),
        };
        paths.filter(|path| !self.obstructed.contains(*path)).map(unseen).collect()
    }
}
