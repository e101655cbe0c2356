//! The queue between a sampler and the sample processor.
//!
//! It is bounded by the size of the stack copies in it. If the processor stalls, the sampler stops emptying the kernel's
//! buffers, so samples are lost and counted instead of filling the memory.
//!
//! The receiver waits by parking its thread, because a blocking `recv` would cause a priority inversion. `recv` takes a lock that
//! senders also need. On a busy machine the receiver can be preempted while it holds that lock, and the kernel's buffers then
//! overflow while the sampler waits.

use super::{Event, Unwinder};
use std::sync::atomic::{
    AtomicBool, AtomicUsize,
    Ordering::{Relaxed, SeqCst},
    fence,
};
use std::sync::mpsc::{self, TryRecvError};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

const MAX_QUEUED_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub struct Sender {
    batches: mpsc::Sender<Vec<Event>>,
    /// This is dropped after `batches`, so a receiver that it wakes can see that the sender is gone.
    waker: Waker,
    queued_bytes: Arc<AtomicUsize>,
    are_samples_urgent: Arc<AtomicBool>,
    /// If this is set, it processes the events at once, on the sending thread. The queue then carries only empty batches,
    /// which wake the receiver.
    pub(crate) unwinder: Option<Arc<dyn Unwinder>>,
}

pub struct Receiver {
    batches: mpsc::Receiver<Vec<Event>>,
    thread: Arc<OnceLock<Thread>>,
    queued_bytes: Arc<AtomicUsize>,
    are_samples_urgent: Arc<AtomicBool>,
}

/// Wakes the receiving thread, once that has begun to receive.
#[derive(Clone)]
struct Waker(Arc<OnceLock<Thread>>);

impl Waker {
    fn wake(&self) {
        // With the fence in `next_within`, either this sees the thread, or the thread sees what was sent.
        fence(SeqCst);
        if let Some(thread) = self.0.get() {
            thread.unpark();
        }
    }
}

impl Drop for Waker {
    fn drop(&mut self) {
        self.wake();
    }
}

pub fn queue() -> (Sender, Receiver) {
    let (sender, receiver) = mpsc::channel();
    let queued_bytes = Arc::new(AtomicUsize::new(0));
    let are_samples_urgent = Arc::new(AtomicBool::new(false));
    let thread = Arc::new(OnceLock::new());
    (
        Sender {
            batches: sender,
            waker: Waker(thread.clone()),
            queued_bytes: queued_bytes.clone(),
            are_samples_urgent: are_samples_urgent.clone(),
            unwinder: None,
        },
        Receiver { batches: receiver, thread, queued_bytes, are_samples_urgent },
    )
}

fn heap_size(batch: &[Event]) -> usize {
    batch.iter().map(Event::heap_size).sum()
}

impl Sender {
    pub fn send(&self, batch: Vec<Event>) {
        self.send_without_waking(batch);
        self.wake_receiver();
    }

    /// Waking the receiver can preempt the calling thread, so a caller that holds a lock does that afterwards.
    pub fn send_without_waking(&self, mut batch: Vec<Event>) {
        if let Some(unwinder) = &self.unwinder {
            unwinder.take(std::mem::take(&mut batch));
        }
        self.queued_bytes.fetch_add(heap_size(&batch), Relaxed);
        // Sending fails only if the receiving thread has panicked, which is reported when that thread is joined.
        let _ = self.batches.send(batch);
    }

    pub fn wake_receiver(&self) {
        self.waker.wake();
    }

    /// Whether the receiver has asked to get samples without delay.
    pub fn are_samples_urgent(&self) -> bool {
        self.are_samples_urgent.load(Relaxed)
    }

    /// Blocks until the queue is below its limit, or the receiver is gone.
    pub fn wait_for_room(&self) {
        // Sending an empty batch checks that the receiver still exists.
        while self.queued_bytes.load(Relaxed) > MAX_QUEUED_BYTES && self.batches.send(Vec::new()).is_ok() {
            thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Receiver {
    /// Like `next`, but returns an empty batch once `timeout` has passed. Only one thread may ever call this.
    pub fn next_within(&mut self, timeout: Duration) -> Option<Vec<Event>> {
        self.thread.get_or_init(thread::current);
        fence(SeqCst);
        let start = Instant::now();
        let batch = loop {
            match (self.batches.try_recv(), timeout.checked_sub(start.elapsed())) {
                (Ok(batch), _) => break batch,
                (Err(TryRecvError::Disconnected), _) => return None,
                (Err(TryRecvError::Empty), Some(left)) => thread::park_timeout(left),
                (Err(TryRecvError::Empty), None) => break Vec::new(),
            }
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

#[test]
fn a_waiting_receiver_gets_each_batch_and_then_the_end() {
    let (sender, mut receiver) = queue();
    assert_eq!(receiver.next_within(Duration::from_millis(1)), Some(Vec::new()));
    let (acknowledge, acknowledgements) = mpsc::channel();
    let sending = thread::spawn(move || {
        for _ in 0..1000 {
            sender.send(vec![Event::NextRun]);
            acknowledgements.recv().unwrap();
        }
    });
    let batches = Vec::from_iter(receiver.inspect(|_| acknowledge.send(()).unwrap()));
    assert!(batches.len() == 1000 && batches.iter().all(|batch| batch == &[Event::NextRun]));
    sending.join().unwrap();
}
