//! The memory that stacks are copied to from the ring buffers.
//!
//! Copying to fresh memory takes several times as long as copying to used memory, because of its page faults. The buffers
//! of large stacks are therefore used again.

use crate::events::Sample;
use crate::sources::settings::MAX_STACK_SIZE;
use bytes::{Bytes, BytesMut};
use std::collections::VecDeque;
use std::sync::Arc;

/// A smaller stack gets an allocation of its own size. A buffer is then never more than four times as large as its stack.
const MIN_POOLED_SIZE: usize = 16 << 10;
/// These take up to 16 MB.
const MAX_FREE_BUFFERS: usize = 256;

#[derive(Default)]
pub struct StackPool {
    /// The samples that have been sent, oldest first.
    sent: VecDeque<Arc<Sample>>,
    free: Vec<BytesMut>,
}

impl StackPool {
    pub fn copy(&mut self, stack: &[u8]) -> Bytes {
        if stack.len() < MIN_POOLED_SIZE {
            return Bytes::copy_from_slice(stack);
        }
        let mut buffer = self.free.pop().unwrap_or_else(|| BytesMut::with_capacity(MAX_STACK_SIZE as usize));
        buffer.clear();
        buffer.extend_from_slice(stack);
        buffer.freeze()
    }

    /// Keeps a reference to a sample that is about to be sent. If the processing thread had the last one, it would free the
    /// sample, and would lock the allocator's arena that the next stack is copied to.
    pub fn keep(&mut self, sample: &Arc<Sample>) {
        self.sent.push_back(sample.clone());
    }

    /// Frees the samples that have been processed, and takes back their buffers.
    pub fn reclaim(&mut self) {
        while self.sent.front().is_some_and(|sample| Arc::strong_count(sample) == 1) {
            if let Some(Sample { stack, .. }) = self.sent.pop_front().and_then(Arc::into_inner)
                && stack.len() >= MIN_POOLED_SIZE
                && self.free.len() < MAX_FREE_BUFFERS
            {
                self.free.extend(stack.try_into_mut());
            }
        }
    }
}

#[test]
fn a_buffer_is_used_again_only_once_its_sample_has_been_processed() {
    use super::{Fields, Layout, sample::parse};
    let mut pool = StackPool::default();
    let layout = Layout::new(Default::default(), &Default::default(), None);
    let stack = pool.copy(&[1; 2 * MIN_POOLED_SIZE]);
    let (address, (sample, _)) = (stack.as_ptr(), parse(&layout, Fields(&[]), false, |_| stack).unwrap());
    let sample = Arc::new(sample);
    pool.keep(&sample);

    pool.reclaim();
    let second = pool.copy(&[2; MIN_POOLED_SIZE]);
    assert!(second.as_ptr() != address && sample.stack == [1; 2 * MIN_POOLED_SIZE][..]);

    drop(sample);
    pool.reclaim();
    let third = pool.copy(&[3; MIN_POOLED_SIZE]);
    assert!(third.as_ptr() == address && third == [3; MIN_POOLED_SIZE][..]);
}
