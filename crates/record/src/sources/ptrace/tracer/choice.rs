//! Following the watcher's choice of threads, when the tracer works beside perf events.

use super::{Tracer, all_threads};
use crate::events::Event;
use crate::sources::ptrace::privileged_exec;
use crate::sources::ptrace::requests::Tracee;
use crate::sources::ptrace::thread::{Attachment, Thread};
use crate::sources::ptrace::watcher::Choice;
use rustc_hash::FxHashSet;
use std::time::Instant;

impl Tracer {
    /// Has the watcher choose the threads to sample, if that is due. Returns when it next will be.
    pub(super) fn update_choice(&mut self) -> Option<Instant> {
        let watcher = self.watcher.as_mut()?;
        if Instant::now() < watcher.next_update {
            return Some(watcher.next_update);
        }
        let Choice { threads, notes } = watcher.update(&*self.sink.unwinder);
        let next_update = watcher.next_update;
        self.sink.unwinder.take(notes.into_iter().map(Event::Note).collect());
        let is_obsolete = |thread: &&mut Thread| match (thread.attachment, threads.get(&thread.task)) {
            (Attachment::Detached(layout), chosen) => chosen.is_none_or(|(chosen, _)| *chosen != layout),
            (Attachment::Refused, chosen) => chosen.is_none(),
            (Attachment::Temporary(_) | Attachment::Permanent, _) => false,
        };
        for tid in
            Vec::from_iter(all_threads(&mut self.groups).filter(is_obsolete).map(|thread| thread.task.tid))
        {
            self.remove_thread(tid);
        }
        // A thread that appears in a process that is being sampled is new, so all its time counts.
        let sampled_pids = FxHashSet::from_iter(self.groups.keys().copied());
        for (task, (layout, parts)) in threads {
            if !self.pid_of_thread.contains_key(&task.tid) {
                self.add_thread(task, sampled_pids.contains(&task.pid)).attachment =
                    Attachment::Detached(layout);
            }
            if let Some(thread) =
                self.groups.get_mut(&task.pid).and_then(|group| group.threads.get_mut(&task.tid))
            {
                thread.chosen_parts = parts;
            }
        }
        Some(next_update)
    }

    /// A thread that was traced for one sample has called `exec`. The watcher has yet to approve of the new program.
    pub(super) fn detach_at_exec(&mut self, pid: u32) {
        self.remove_process(pid);
        if let Some(warning) = privileged_exec::detach(Tracee(pid)) {
            self.warn(warning);
        }
    }
}
