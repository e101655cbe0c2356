//! Choosing between the samples of the primary and the supplementary clock.
//!
//! Both clocks run at once, and each moment of a thread is covered by exactly one of them. Every sample that is kept
//! stands for one period of the primary clock.

use super::super::plan::Oversampling;
use crate::events::{Sample, Task};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// The kernel reports a thread's exit before it frees the thread's memory, and a CPU-wide clock samples that work. This
/// many of the latest threads to exit are therefore remembered.
const EXITING_THREADS_KEPT: usize = 256;

pub struct Selector {
    oversampling: Option<Oversampling>,
    /// The time from which the supplementary clock has been running.
    replaced_from: Option<u64>,
    /// The program's threads. The supplementary clock samples other threads too, such as callsite's own.
    threads: FxHashMap<Task, Thread>,
    /// The threads that have reported their exit, oldest first.
    exiting: VecDeque<Task>,
}

#[derive(Default)]
struct Thread {
    /// How many of its samples were kept.
    samples: u64,
    /// Whether its stack has outgrown the supplementary clock's copy, so that it stays with the primary clock.
    has_deep_stack: bool,
}

impl Selector {
    pub fn new(oversampling: Option<Oversampling>) -> Self {
        Self { oversampling, replaced_from: None, threads: FxHashMap::default(), exiting: VecDeque::new() }
    }

    /// Prefers the supplementary clock for the samples from this time on, or for none.
    pub fn replace_from(&mut self, time: Option<u64>) {
        self.replaced_from = time;
        self.exiting.clear();
    }

    pub fn is_replacing(&self) -> bool {
        self.replaced_from.is_some()
    }

    pub fn start(&mut self, task: Task) {
        self.threads.insert(task, Thread::default());
    }

    pub fn exec(&mut self, pid: u32) {
        self.threads.entry(Task { pid, tid: pid }).or_default().has_deep_stack = false;
    }

    /// Returns how many samples the thread had.
    pub fn exit(&mut self, task: Task) -> u64 {
        if self.exiting.len() == EXITING_THREADS_KEPT {
            self.exiting.pop_front();
        }
        self.exiting.push_back(task);
        self.threads.remove(&task).map_or(0, |thread| thread.samples)
    }

    fn is_replaced_at(&self, time: u64) -> bool {
        self.replaced_from.is_some_and(|start| time >= start)
    }

    pub fn keeps_primary(&mut self, sample: &Sample) -> bool {
        // A thread that is older than the recording, or whose fork record was lost, becomes known with this sample.
        let is_replaced = self.is_replaced_at(sample.time)
            && self.threads.get(&sample.task).is_some_and(|thread| !thread.has_deep_stack);
        if !is_replaced {
            self.threads.entry(sample.task).or_default().samples += 1;
        }
        !is_replaced
    }

    pub fn keeps_supplementary(&mut self, sample: &Sample) -> bool {
        if !self.is_replaced_at(sample.time) {
            return false;
        }
        let Some(thread) = self.threads.get_mut(&sample.task) else { return self.is_exiting(sample) };
        thread.has_deep_stack |=
            sample.stack_at_limit && self.oversampling.is_some_and(|clock| clock.has_shorter_copy);
        thread.samples += u64::from(!thread.has_deep_stack);
        !thread.has_deep_stack
    }

    fn is_exiting(&mut self, sample: &Sample) -> bool {
        // An exiting thread never returns to user space. This is another thread with the same ID, or a set-user-ID
        // program, for which the kernel reports an exit when it removes the inherited counters.
        if sample.kernel.is_empty() {
            self.exiting.retain(|task| *task != sample.task);
        }
        self.oversampling.is_none() && self.exiting.contains(&sample.task)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::Callers;
    use callsite_profile::EventId;
    use callsite_profile::address::ProcessAddress;

    const EIGHTFOLD: Oversampling = Oversampling { factor: 8, stack_size: 16_384, has_shorter_copy: true };

    fn task(pid: u32) -> Task {
        Task { pid, tid: pid }
    }

    fn sample(pid: u32, time: u64) -> Sample {
        Sample {
            task: task(pid),
            time,
            event: EventId(0),
            weight: 1,
            address: ProcessAddress(1),
            is_precise: false,
            kernel: Vec::new(),
            callers: Callers::None,
            registers: None,
            stack: Default::default(),
            stack_at_limit: false,
            branches: None,
        }
    }

    /// A selector that knows process 1, and whose supplementary clock started at the time 100.
    fn selector(oversampling: Option<Oversampling>) -> Selector {
        let mut selector = Selector::new(oversampling);
        selector.start(task(1));
        selector.replace_from(Some(100));
        selector
    }

    fn kept_by_clock(selector: &mut Selector, sample: &Sample) -> [bool; 2] {
        let supplementary = selector.keeps_supplementary(sample);
        [selector.keeps_primary(sample), supplementary]
    }

    #[test]
    fn each_moment_of_a_thread_belongs_to_one_clock() {
        let selector = &mut selector(None);
        assert_eq!(kept_by_clock(selector, &sample(1, 99)), [true, false]);
        assert_eq!(kept_by_clock(selector, &sample(1, 100)), [false, true]);
        // Only the primary clock shows that a thread without a fork record is the program's.
        assert_eq!(kept_by_clock(selector, &sample(2, 101)), [true, false]);
        assert_eq!(kept_by_clock(selector, &sample(2, 102)), [false, true]);
        selector.replace_from(None);
        assert_eq!(kept_by_clock(selector, &sample(1, 103)), [true, false]);
        assert_eq!(selector.exit(task(1)), 3);
    }

    #[test]
    fn the_work_of_exiting_is_kept_until_the_id_is_seen_in_user_space() {
        let selector = &mut selector(None);
        let in_kernel = |pid| Sample { kernel: vec![ProcessAddress(9)], ..sample(pid, 100) };
        selector.exit(task(1));
        let kept = [in_kernel(2), in_kernel(1), sample(1, 100), in_kernel(1)]
            .map(|sample| selector.keeps_supplementary(&sample));
        assert_eq!(kept, [false, true, false, false]);
    }

    #[test]
    fn threads_that_have_exited_are_forgotten() {
        let selector = &mut selector(None);
        for pid in 2..1000 {
            selector.start(task(pid));
            selector.exit(task(pid));
        }
        assert_eq!((selector.threads.len(), selector.exiting.len()), (1, EXITING_THREADS_KEPT));
    }

    #[test]
    fn a_deep_stack_stays_with_the_primary_clock_until_exec() {
        let selector = &mut selector(Some(EIGHTFOLD));
        assert!(!selector.keeps_supplementary(&Sample { stack_at_limit: true, ..sample(1, 100) }));
        assert!(kept_by_clock(selector, &sample(1, 100)) == [true, false]);
        selector.exec(1);
        assert!(!selector.keeps_primary(&sample(1, 100)));
    }
}
