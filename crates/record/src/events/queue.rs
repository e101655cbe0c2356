//! The queue between a sampler and the sample processor.
//!
//! It is bounded by the size of the stack copies in it. If the processor stalls, the sampler stops emptying the kernel's
//! buffers, so samples are lost and counted instead of filling the memory.

use super::{Event, Unwinder};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

const MAX_QUEUED_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub struct Sender {
    batches: mpsc::Sender<Vec<Event>>,
    queued_bytes: Arc<AtomicUsize>,
    are_samples_urgent: Arc<AtomicBool>,
    /// If this is set, it processes the events at once, on the sending thread. The queue then carries only empty batches,
    /// which wake the receiver.
    pub(crate) unwinder: Option<Arc<dyn Unwinder>>,
}

pub struct Receiver {
    batches: mpsc::Receiver<Vec<Event>>,
    queued_bytes: Arc<AtomicUsize>,
    are_samples_urgent: Arc<AtomicBool>,
}

pub fn queue() -> (Sender, Receiver) {
    let (sender, receiver) = mpsc::channel();
    let queued_bytes = Arc::new(AtomicUsize::new(0));
    let are_samples_urgent = Arc::new(AtomicBool::new(false));
    (
        Sender {
            batches: sender,
            queued_bytes: queued_bytes.clone(),
            are_samples_urgent: are_samples_urgent.clone(),
            unwinder: None,
        },
        Receiver { batches: receiver, queued_bytes, are_samples_urgent },
    )
}

fn heap_size(batch: &[Event]) -> usize {
    batch.iter().map(Event::heap_size).sum()
}

impl Sender {
    pub fn send(&self, mut batch: Vec<Event>) {
        if let Some(unwinder) = &self.unwinder {
            unwinder.take(std::mem::take(&mut batch));
        }
        self.queued_bytes.fetch_add(heap_size(&batch), Relaxed);
        // Sending fails only if the receiving thread has panicked, which is reported when that thread is joined.
        let _ = self.batches.send(batch);
    }

    /// Whether the receiver has asked to get samples without delay.
    pub fn are_samples_urgent(&self) -> bool {
        self.are_samples_urgent.load(Relaxed)
    }

    /// Blocks until the queue is below its limit, or the receiver is gone.
    pub fn wait_for_room(&self) {
        // Sending an empty batch checks that the receiver still exists.
        while self.queued_bytes.load(Relaxed) > MAX_QUEUED_BYTES && self.batches.send(Vec::new()).is_ok() {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Receiver {
    /// Like `next`, but returns an empty batch once `timeout` has passed.
    pub fn next_within(&mut self, timeout: Duration) -> Option<Vec<Event>> {
        let batch = match self.batches.recv_timeout(timeout) {
            Err(mpsc::RecvTimeoutError::Timeout) => Vec::new(),
            result => result.ok()?,
        };
        self.queued_bytes.fetch_sub(heap_size(&batch), Relaxed);
        Some(batch)
    }

    pub fn set_samples_urgent(&self, are_urgent: bool) {
        self.are_samples_urgent.store(are_urgent, Relaxed);
    }
}

impl Iterator for Receiver {
    type Item = Vec<Event>;

    fn next(&mut self) -> Option<Vec<Event>> {
        self.next_within(Duration::MAX)
    }
}
