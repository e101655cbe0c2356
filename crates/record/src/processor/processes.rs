//! The processes that are alive at this point of the events, with their threads and mappings.

use super::deep_stacks::DeepStack;
use super::mappings::Mappings;
use super::modules::ImageId;
use super::script_frames::LoadedInterpreter;
use super::thread_starts::ThreadStarts;
use crate::events::{KERNEL_PID, Task};
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::sync::Arc;

/// The kernel reports a thread's exit before it has freed the thread's memory, and a recording of the whole machine
/// samples that work. This many of the latest threads to exit are therefore remembered.
const EXITED_THREADS_KEPT: usize = 256;

#[derive(Default)]
pub struct Process {
    /// A forked process shares its parent's mappings until one of the two maps something.
    pub mappings: Arc<Mappings>,
    /// Whether the executable is known yet. It is the first file that a process maps after `exec`.
    pub has_program: bool,
    /// Whether the process has called `exec`, and no sample has found it in the new program yet.
    pub is_loading: bool,
    /// The latest very deep stack of each thread that has had one, by thread ID.
    pub deep_stacks: FxHashMap<u32, DeepStack>,
    pub thread_starts: ThreadStarts,
    pub interpreter: Option<LoadedInterpreter>,
    /// Whether the process no longer existed at the end of the previous interval.
    is_gone: bool,
    /// The names of the process's threads, by thread ID.
    threads: FxHashMap<u32, Arc<str>>,
}

#[derive(Default)]
pub struct Processes {
    by_pid: FxHashMap<u32, Process>,
    /// The threads that have exited and are not yet forgotten, oldest first.
    exited: VecDeque<Task>,
}

impl Process {
    pub fn name(&self, pid: u32) -> Option<&str> {
        self.threads.get(&pid).map(|name| &**name)
    }

    pub fn thread_name(&self, task: Task) -> Arc<str> {
        self.threads.get(&task.tid).or(self.threads.get(&task.pid)).cloned().unwrap_or_default()
    }
}

impl Processes {
    pub fn get(&mut self, pid: u32) -> &mut Process {
        self.by_pid.entry(pid).or_default()
    }

    pub fn living_threads(&self) -> Vec<Task> {
        let exited = FxHashSet::from_iter(&self.exited);
        let all = self
            .by_pid
            .iter()
            .flat_map(|(&pid, process)| process.threads.keys().map(move |&tid| Task { pid, tid }));
        all.filter(|task| !exited.contains(task)).collect()
    }

    pub fn with_interpreter(&self) -> Vec<u32> {
        self.by_pid.iter().filter(|(_, process)| process.interpreter.is_some()).map(|(pid, _)| *pid).collect()
    }

    pub fn contains(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    /// The images that any process has mapped.
    pub fn images(&self) -> impl Iterator<Item = ImageId> {
        self.by_pid.values().flat_map(|process| process.mappings.images_and_originals())
    }

    /// Forgets what refers to the tables of the interval that has ended. Also forgets the processes that have been gone for
    /// all of that interval, even if the record of their exit was lost.
    pub fn start_interval(&mut self) {
        self.by_pid.retain(|&pid, process| {
            (process.deep_stacks, process.thread_starts) = Default::default();
            // Without a signal, `kill` only checks that the process exists. The ID 0 is that of the kernel's idle threads.
            let is_gone =
                ![0, KERNEL_PID].contains(&pid) && kill(Pid::from_raw(pid as i32), None) == Err(Errno::ESRCH);
            !(std::mem::replace(&mut process.is_gone, is_gone) && is_gone)
        });
    }

    pub fn fork(&mut self, parent: Task, child: Task) {
        self.forget_now(|task| task.tid == child.tid || child.pid != parent.pid && task.pid == child.pid);
        let name = self.get(parent.pid).thread_name(parent);
        if child.pid != parent.pid {
            let Process { mappings, interpreter, .. } = self.get(parent.pid);
            let (mappings, interpreter) =
                (mappings.clone(), interpreter.as_ref().map(LoadedInterpreter::forked));
            self.by_pid.insert(
                child.pid,
                Process { mappings, interpreter, has_program: true, ..Process::default() },
            );
        }
        self.get(child.pid).threads.insert(child.tid, name);
    }

    /// Whichever thread called `exec` is now the only one, under the ID of the process.
    pub fn exec(&mut self, pid: u32, name: &str) {
        self.forget_now(|task| task.pid == pid);
        self.by_pid.insert(pid, Process { is_loading: true, ..Process::default() });
        self.name(Task { pid, tid: pid }, name);
    }

    pub fn name(&mut self, task: Task, name: &str) {
        self.forget_now(|exited| exited.tid == task.tid && exited.pid != task.pid);
        self.exited.retain(|exited| *exited != task);
        self.get(task.pid).threads.insert(task.tid, name.into());
    }

    pub fn exit(&mut self, task: Task) {
        self.exited.push_back(task);
        if self.exited.len() > EXITED_THREADS_KEPT
            && let Some(oldest) = self.exited.pop_front()
        {
            self.forget(oldest);
        }
    }

    /// Forgets the threads that have exited and whose IDs are about to be used again.
    fn forget_now(&mut self, is_reused: impl Fn(Task) -> bool) {
        while let Some(index) = self.exited.iter().position(|task| is_reused(*task)) {
            self.forget(self.exited[index]);
            self.exited.remove(index);
        }
    }

    /// A process is forgotten with its last thread, which need not be the main thread.
    fn forget(&mut self, task: Task) {
        let Process { threads, deep_stacks, interpreter, .. } = self.get(task.pid);
        if let Some(interpreter) = interpreter {
            interpreter.forget_thread(task.tid);
        }
        deep_stacks.remove(&task.tid);
        threads.remove(&task.tid);
        if threads.is_empty() {
            self.by_pid.remove(&task.pid);
        }
    }
}
