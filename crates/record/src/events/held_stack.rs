//! A sampler's reference to a stack in the recording.

use callsite_profile::StackId;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A stack that a sampler may charge more time to later.
///
/// Each interval of `--every` starts a new table of stacks. The processor then copies the stacks that are still held, and
/// updates their IDs here. The ID may therefore be used only while the processor is locked.
#[derive(Clone, Debug)]
pub struct HeldStack(Arc<AtomicU32>);

impl HeldStack {
    pub fn new(id: StackId) -> Self {
        Self(Arc::new(AtomicU32::new(id.0)))
    }

    pub fn id(&self) -> StackId {
        StackId(self.0.load(Relaxed))
    }

    pub fn set_id(&self, id: StackId) {
        self.0.store(id.0, Relaxed);
    }

    /// Whether there is another reference than this one.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl PartialEq for HeldStack {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}
