//! The processes that are alive at this point of the events, with their threads and mappings.

use super::mappings::Mappings;
use crate::events::Task;
use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Process {
    /// A forked process shares its parent's mappings until one of the two maps something.
    pub mappings: Arc<Mappings>,
    /// Whether the executable is known yet. It is the first file that a process maps after `exec`.
    pub has_program: bool,
    /// Whether the process has called `exec`, and no sample has found it in the new program yet.
    pub is_loading: bool,
    /// The names of the process's threads, by thread ID.
    threads: FxHashMap<u32, Arc<str>>,
}

#[derive(Default)]
pub struct Processes(FxHashMap<u32, Process>);

impl Process {
    pub fn thread_name(&self, task: Task) -> Arc<str> {
        self.threads.get(&task.tid).or(self.threads.get(&task.pid)).cloned().unwrap_or_default()
    }
}

impl Processes {
    pub fn get(&mut self, pid: u32) -> &mut Process {
        self.0.entry(pid).or_default()
    }

    pub fn fork(&mut self, parent: Task, child: Task) {
        let name = self.get(parent.pid).thread_name(parent);
        if child.pid != parent.pid {
            let mappings = self.get(parent.pid).mappings.clone();
            self.0.insert(child.pid, Process { mappings, has_program: true, ..Process::default() });
        }
        self.get(child.pid).threads.insert(child.tid, name);
    }

    /// Whichever thread called `exec` is now the only one, under the ID of the process.
    pub fn exec(&mut self, pid: u32, name: &str) {
        self.0.insert(pid, Process { is_loading: true, ..Process::default() });
        self.name(Task { pid, tid: pid }, name);
    }

    pub fn name(&mut self, task: Task, name: &str) {
        self.get(task.pid).threads.insert(task.tid, name.into());
    }

    /// A process is forgotten when its last thread exits, which need not be the main thread.
    pub fn exit(&mut self, task: Task) {
        let threads = &mut self.get(task.pid).threads;
        threads.remove(&task.tid);
        if threads.is_empty() {
            self.0.remove(&task.pid);
        }
    }
}
