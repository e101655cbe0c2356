//! The queue between a sampler and the unwinder. It is bounded by the bytes of stack in it, so a
//! stalled reader makes the kernel drop and count samples instead of filling the memory.

use super::{Event, Unwinder};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

const CAPACITY: usize = 256 << 20;

#[derive(Clone)]
pub struct Sender {
    batches: mpsc::Sender<Vec<Event>>,
    bytes: Arc<AtomicUsize>,
    /// Takes the events at once. The queue then only tells that there were some.
    pub(crate) unwinder: Option<Arc<dyn Unwinder>>,
}

pub struct Receiver {
    batches: mpsc::Receiver<Vec<Event>>,
    bytes: Arc<AtomicUsize>,
}

pub fn queue() -> (Sender, Receiver) {
    let (sender, receiver) = mpsc::channel();
    let bytes = Arc::new(AtomicUsize::new(0));
    (Sender { batches: sender, bytes: bytes.clone(), unwinder: None }, Receiver { batches: receiver, bytes })
}

fn size(batch: &[Event]) -> usize {
    batch.iter().map(|event| if let Event::Sample(sample) = event { sample.size() } else { 0 }).sum()
}

impl Sender {
    pub fn send(&self, mut batch: Vec<Event>) {
        if let Some(unwinder) = &self.unwinder {
            unwinder.take(std::mem::take(&mut batch));
        }
        self.bytes.fetch_add(size(&batch), Relaxed);
        // Only a panic takes the receiver away early, and joining its thread reports that.
        let _ = self.batches.send(batch);
    }

    pub fn wait_for_room(&self) {
        // An empty batch finds out whether anyone is still reading.
        while self.bytes.load(Relaxed) > CAPACITY && self.batches.send(Vec::new()).is_ok() {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Iterator for Receiver {
    type Item = Vec<Event>;

    fn next(&mut self) -> Option<Vec<Event>> {
        let batch = self.batches.recv().ok()?;
        self.bytes.fetch_sub(size(&batch), Relaxed);
        Some(batch)
    }
}
