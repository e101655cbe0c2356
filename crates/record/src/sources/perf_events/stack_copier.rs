//! Copying stacks out of the ring buffers.
//!
//! While the processing thread is behind, each copy needs fresh memory, and its page faults take several times as long as the
//! copying. Most of a large stack is the same as in the thread's previous sample, so that part is shared and not copied again.

use super::sample::StackInRecord;
use crate::events::{PagedCopy, Sample, StackCopy};
use bytes::Bytes;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;

/// A smaller stack is simply copied.
const MIN_PAGED_SIZE: usize = 16 << 10;
/// The stacks of this many threads take up to 32 MB.
const MAX_REMEMBERED_THREADS: usize = 512;

#[derive(Default)]
pub struct StackCopier {
    /// The latest large stack of each thread, by its ID.
    latest: FxHashMap<u32, PagedCopy>,
    /// The samples that have been sent, oldest first.
    sent: VecDeque<Arc<Sample>>,
}

impl StackCopier {
    pub fn copy(&mut self, StackInRecord { tid, start, bytes }: StackInRecord) -> StackCopy {
        if bytes.len() < MIN_PAGED_SIZE {
            return StackCopy::Contiguous(Bytes::copy_from_slice(bytes));
        }
        if self.latest.len() == MAX_REMEMBERED_THREADS && !self.latest.contains_key(&tid) {
            self.latest.clear();
        }
        let latest = self.latest.entry(tid).or_default();
        *latest = PagedCopy::new(start, bytes, latest);
        StackCopy::Paged(latest.clone())
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.latest.remove(&tid);
    }

    /// Keeps a reference to a sample that is about to be sent. If the processing thread had the last one, it would free the
    /// sample, and would lock the allocator's arena that the next stack is copied to.
    pub fn keep(&mut self, sample: &Arc<Sample>) {
        self.sent.push_back(sample.clone());
    }

    pub fn free_processed_samples(&mut self) {
        while self.sent.front().is_some_and(|sample| Arc::strong_count(sample) == 1) {
            self.sent.pop_front();
        }
    }
}
