//! Sharing the processor with the ptrace sampler, whose thread unwinds a stack while the program's thread is stopped.

use super::SampleProcessor;
use crate::events::{Event, Leaf, StoppedThread, Unwinder};
use callsite_profile::{StackEnd, StackId};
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

impl Unwinder for SharedProcessor {
    fn take(&self, events: Vec<Event>) {
        let mut processor = self.lock();
        events.into_iter().for_each(|event| processor.take(event));
    }

    fn unwind(
        &self,
        stopped: &StoppedThread,
        wanted: &dyn Fn(StackEnd) -> bool,
    ) -> Result<StackId, StackEnd> {
        self.lock().unwind(stopped, wanted)
    }

    fn with_leaf(&self, stack: StackId, leaf: Leaf) -> StackId {
        self.lock().with_leaf(stack, leaf)
    }
}
