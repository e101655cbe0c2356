//! Tracing a thread only for the moment of a sample, which is how callsite traces when the user has not asked for it.
//!
//! The thread has lost its CPU when callsite attaches, and callsite detaches before the thread runs its own code again.
//! Its children are therefore never traced. If the sample interrupts a wait with a timeout, callsite stays attached until
//! that wait ends. It also stays attached during the system calls that a burst passes through.

use super::Thread;
use crate::events::Event;
use crate::process::signal_set;
use crate::sources::ptrace::hazards::{self, Hazard};
use crate::sources::ptrace::proc_files::{self, MemoryLayout, ThreadStat};
use crate::sources::ptrace::refusal;
use crate::sources::ptrace::requests::Tracee;
use crate::sources::ptrace::sink::SampleSink;
use std::time::{Duration, Instant};

/// A process counts as one that starts others for this long after it has waited for a child.
const PAUSE_AFTER_CHILD: Duration = Duration::from_millis(250);
/// How often the waits of the other threads are read, for a thread that runs scripts and has children.
const SIBLING_CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// A warning is given once a thread has lost this many samples because of its children.
const MIN_SAMPLES_FOR_WARNING: u32 = 25;

#[derive(Clone, Copy, PartialEq)]
pub enum Attachment {
    /// The thread is traced until the recording ends.
    Permanent,
    /// The thread may be traced for a sample, as long as its process runs the program with this layout.
    Detached(MemoryLayout),
    /// The thread is traced until its sample has been taken, and a call that the stop interrupted has ended.
    Temporary(MemoryLayout),
    /// The thread has a seccomp filter of its own, or `PTRACE_SEIZE` has failed, so it is not tried again.
    Refused,
}

impl Thread {
    pub fn is_traced(&self) -> bool {
        matches!(self.attachment, Attachment::Permanent | Attachment::Temporary(_))
    }

    /// Makes sure that the thread is traced. Returns false if it may not be at this moment.
    pub(super) fn attach(&mut self, stat: &ThreadStat, sink: &SampleSink) -> bool {
        let Attachment::Detached(layout) = self.attachment else { return self.is_traced() };
        if stat.layout != layout {
            // The process has called `exec`, and the watcher has yet to look at the new program.
        } else if hazards::has_own_seccomp_filter(&mut self.files) {
            self.attachment = Attachment::Refused;
            self.warn_of(Hazard::SeccompFilter, sink);
        } else if self.could_misdirect_sigchld(stat) {
            self.samples_left_for_children += 1;
            if self.samples_left_for_children == MIN_SAMPLES_FOR_WARNING {
                self.warn_of(Hazard::MisdirectedSigchld, sink);
            }
        } else {
            self.seize(layout, sink);
        }
        self.announce(self.is_traced() && self.chosen_parts.system_time, sink);
        self.is_traced()
    }

    fn warn_of(&self, hazard: Hazard, sink: &SampleSink) {
        let name = &self.accounting.name;
        sink.unwinder.take(Vec::from_iter(hazard.warning(self.chosen_parts, name, name).map(Event::Note)));
    }

    fn seize(&mut self, layout: MemoryLayout, sink: &SampleSink) {
        match Tracee(self.task.tid).seize_alone() {
            Ok(()) => self.attachment = Attachment::Temporary(layout),
            Err(error) => {
                self.attachment = Attachment::Refused;
                if let Some(cause) = refusal::explain_for_thread(error, self.task, sink.attached_pid) {
                    let loss = match self.chosen_parts.system_time {
                        _ if self.chosen_parts.branches => "Branches were not recorded",
                        false if self.chosen_parts.script_frames => "Python frames were not read",
                        true if self.chosen_parts.script_frames => {
                            "Python frames and system time were not sampled"
                        }
                        true => "System time was not sampled",
                        false => "Truncated stacks were not completed with ptrace",
                    };
                    sink.unwinder.take(vec![Event::Note(format!("{loss}, because {cause}."))]);
                }
            }
        }
    }

    /// Tells the next stage whether the thread's system time is being sampled, if that has changed.
    pub fn announce(&mut self, is_traced: bool, sink: &SampleSink) {
        if std::mem::replace(&mut self.is_announced, is_traced) != is_traced
            && let Some(event) = sink.clocks.cpu
        {
            sink.unwinder.take(vec![Event::TracedForSystemTime { task: self.task, event, is_traced }]);
        }
    }

    /// The kernel discards the `SIGCHLD` of a program that does not handle it, unless the child's parent thread is traced.
    /// It could then wake a thread that is not traced, whose call callsite cannot restart.
    ///
    /// A thread without children may be in the middle of a `fork`, so a process that has lately had any counts too.
    fn could_misdirect_sigchld(&mut self, stat: &ThreadStat) -> bool {
        if stat.child_faults != self.child_faults.map_or(0, |(faults, _)| faults) {
            self.child_faults = Some((stat.child_faults, Instant::now()));
        }
        let has_had_children = self.child_faults.is_some_and(|(_, seen)| seen.elapsed() < PAUSE_AFTER_CHILD);
        stat.thread_count > 1
            && !signal_set::contains(stat.caught_signals, libc::SIGCHLD)
            && (has_had_children || proc_files::has_children(self.task))
            && (!self.chosen_parts.script_frames || self.has_fragile_sibling())
    }

    /// Python programs often have children beside idle threads, such as those of numpy, and the interpreter repeats a call
    /// that a signal interrupts. So they are traced, unless another thread has lately been in a call that would be.
    fn has_fragile_sibling(&mut self) -> bool {
        let now = Instant::now();
        if self.sibling_check.is_none_or(|(valid_until, _)| now >= valid_until) {
            let is_fragile = hazards::has_sibling_in_fragile_wait(self.task);
            let validity = if is_fragile { PAUSE_AFTER_CHILD } else { SIBLING_CHECK_INTERVAL };
            self.sibling_check = Some((now + validity, is_fragile));
        }
        self.sibling_check.is_some_and(|(_, is_fragile)| is_fragile)
    }

    /// Ends the stop by detaching, if the attachment is temporary. Returns whether it has done so.
    pub(super) fn detach(&mut self, signal: Option<i32>) -> bool {
        let Attachment::Temporary(layout) = self.attachment else { return false };
        Tracee(self.task.tid).detach(signal);
        self.attachment = Attachment::Detached(layout);
        true
    }
}
