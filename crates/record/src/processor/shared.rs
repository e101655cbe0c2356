//! Sharing the processor with the ptrace sampler, whose thread unwinds a stack while the program's thread is stopped.

use super::SampleProcessor;
use super::processes::Processes;
use crate::events::{AllocationCall, Event, HeldStack, Leaf, StoppedThread, Task, Unwinder};
use callsite_profile::{StackEnd, StackId, ThreadId};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A processor behind a lock.
pub struct SharedProcessor(Mutex<SampleProcessor>);

impl SharedProcessor {
    pub fn new(processor: SampleProcessor) -> Arc<Self> {
        Arc::new(Self(Mutex::new(processor)))
    }

    pub fn lock(&self) -> MutexGuard<'_, SampleProcessor> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SampleProcessor {
    fn unwind_and_hold(
        &mut self,
        stopped: &StoppedThread,
        wanted: &dyn Fn(StackEnd) -> bool,
    ) -> Result<HeldStack, StackEnd> {
        self.unwind(stopped, wanted).map(|stack| self.stacks.hold(stack))
    }
}

impl Unwinder for SharedProcessor {
    fn take(&self, events: Vec<Event>) {
        let mut processor = self.lock();
        events.into_iter().for_each(|event| processor.take(event));
    }

    fn unwind(
        &self,
        stopped: &StoppedThread,
        wanted: &dyn Fn(StackEnd) -> bool,
    ) -> Result<HeldStack, StackEnd> {
        self.lock().unwind_and_hold(stopped, wanted)
    }

    fn with_leaf(&self, stack: &HeldStack, leaf: Leaf) -> HeldStack {
        let mut processor = self.lock();
        let stack = processor.with_leaf(stack.id(), leaf);
        processor.stacks.hold(stack)
    }

    fn living_threads(&self) -> Vec<Task> {
        self.lock().processes.living_threads()
    }

    fn processes_with_lost_callers(&self) -> Vec<u32> {
        self.lock().trace_demand.processes_to_trace()
    }

    fn processes_with_scripts(&self) -> Vec<u32> {
        self.lock().processes.with_interpreter()
    }
}

/// Access to the processor for a second source of samples: ptrace beside perf events, or the heap.
///
/// The events of perf wait in buffers and in the queue, so the processor's mappings are those of a moment ago. A second
/// source needs those of its own moment, which are kept apart.
pub struct SecondUnwinder {
    processor: Arc<SharedProcessor>,
    /// The index of those mappings in `SampleProcessor::second_processes`.
    index: usize,
}

impl SecondUnwinder {
    pub fn new(processor: Arc<SharedProcessor>) -> Self {
        let index = {
            let all = &mut processor.lock().second_processes;
            all.push(Processes::default());
            all.len() - 1
        };
        Self { processor, index }
    }

    /// See [`SampleProcessor::unwind_allocation`].
    pub fn unwind_allocation(
        &self,
        call: &AllocationCall,
        wanted: &dyn Fn(StackEnd) -> bool,
    ) -> Option<(StackId, ThreadId)> {
        self.with_own_processes(|processor| processor.unwind_allocation(call, wanted))
    }

    fn with_own_processes<T>(&self, work: impl FnOnce(&mut SampleProcessor) -> T) -> T {
        let processor = &mut *self.processor.lock();
        std::mem::swap(&mut processor.processes, &mut processor.second_processes[self.index]);
        let result = work(processor);
        std::mem::swap(&mut processor.processes, &mut processor.second_processes[self.index]);
        result
    }
}

impl Drop for SecondUnwinder {
    fn drop(&mut self) {
        self.processor.lock().second_processes[self.index] = Processes::default();
    }
}

impl Unwinder for SecondUnwinder {
    fn take(&self, events: Vec<Event>) {
        for event in events {
            match event {
                Event::UnwoundSample(ref sample) => {
                    let mut processor = self.processor.lock();
                    if processor.recording.is_in_kernel(sample.stack.id())
                        && let Some(traced) = &mut processor.recording.metadata.traced_system_nanoseconds
                    {
                        *traced += sample.weight;
                    }
                    processor.take(event);
                }
                // These only say that the tracer starts or ceases to follow a thread.
                Event::Exit(task) => self.with_own_processes(|processor| processor.processes.exit(task)),
                Event::Exec { pid, name } => {
                    self.with_own_processes(|processor| processor.processes.exec(pid, &name))
                }
                _ => self.with_own_processes(|processor| processor.take(event)),
            }
        }
    }

    fn unwind(
        &self,
        stopped: &StoppedThread,
        wanted: &dyn Fn(StackEnd) -> bool,
    ) -> Result<HeldStack, StackEnd> {
        self.with_own_processes(|processor| processor.unwind_and_hold(stopped, wanted))
    }

    fn with_leaf(&self, stack: &HeldStack, leaf: Leaf) -> HeldStack {
        self.processor.with_leaf(stack, leaf)
    }

    fn living_threads(&self) -> Vec<Task> {
        self.processor.living_threads()
    }

    fn processes_with_lost_callers(&self) -> Vec<u32> {
        self.processor.processes_with_lost_callers()
    }

    fn processes_with_scripts(&self) -> Vec<u32> {
        self.processor.processes_with_scripts()
    }
}
