//! Attaching to all threads of a program at the start of a recording. The kernel attaches those that start later.

use super::Tracer;
use crate::events::Task;
use crate::process::process_tree;
use crate::sources::ptrace::proc_files::status;
use crate::sources::ptrace::refusal;
use crate::sources::ptrace::requests::Tracee;
use anyhow::Result;
use callsite_profile::logging::LogError;
use nix::unistd::gettid;
use procfs::process::Status;
use rustc_hash::FxHashSet;

fn is_zombie(status: &Status) -> bool {
    status.state.starts_with('Z')
}

impl Tracer {
    /// Attaches to the program that callsite has just started. It is already running, so a failure is only a warning.
    ///
    /// The program may have left orphans already, which are now callsite's children. The search therefore starts from
    /// callsite, and leaves out its `unrelated` descendants.
    pub fn attach_to_child(&mut self, pid: u32, unrelated: &[i32]) {
        self.child = Some(pid);
        if self.watcher.is_some() {
            return;
        }
        let own_pid = std::process::id();
        let others = process_tree::threads_to_attach(own_pid, unrelated).filter(|task| task.pid != own_pid);
        let is_attached = self.attach_all(pid, others, true).ok_or_log("attach to the program").is_some();
        if !is_attached && status(pid).is_some_and(|status| !is_zombie(&status)) {
            self.warn("The program could not be sampled because it raised its privileges. Run callsite as root to sample it.".to_owned());
        }
    }

    /// Attaches to all threads of a process and of its descendants.
    pub fn attach(&mut self, pid: u32) -> Result<()> {
        if self.watcher.is_some() {
            return Ok(());
        }
        self.attach_all(pid, process_tree::threads_to_attach(pid, &[]), false)
    }

    /// Attaches to a process, and then to the `others`. `is_new` says that they have just been started.
    fn attach_all(&mut self, pid: u32, others: impl Iterator<Item = Task>, is_new: bool) -> Result<()> {
        let main_thread = Task { pid, tid: pid };
        let main_result = Tracee(pid).seize();
        if main_result.is_ok() {
            self.add_thread(main_thread, is_new);
        }
        let mut forbidden_pids = FxHashSet::default();
        for task in others.filter(|task| *task != main_thread) {
            let Err(error) = Tracee(task.tid).seize() else {
                self.add_thread(task, is_new);
                continue;
            };
            // Nothing is lost if the thread has exited, or if it is traced already because a traced thread started it.
            if status(task.tid)
                .is_some_and(|status| status.tracerpid != gettid().as_raw() && !is_zombie(&status))
            {
                log::debug!("cannot attach to thread {} of process {}: {error}", task.tid, task.pid);
                forbidden_pids.insert(task.pid);
            }
        }
        // The main thread may have exited before the others, so any thread of the process is enough.
        if let Err(error) = main_result
            && !self.groups.contains_key(&pid)
        {
            return Err(refusal::explain(error, Some(pid)));
        }
        if !forbidden_pids.is_empty() {
            self.warn(format!(
                "{} of the child processes could not be traced, and were not sampled. Run callsite as root, and detach any debugger from them.",
                forbidden_pids.len()
            ));
        }
        Ok(())
    }
}
