//! Sampling allocations. The crate `callsite-heap` is the half that runs in the program, and this is the half that reads
//! what it writes.

mod history;
mod mappings;
mod memory;
mod preload;
mod processes;
mod reader;

pub use preload::Preload;

use crate::events::queue::Sender;
use crate::events::{Event, HeapUpdate};
use crate::processor::SecondUnwinder;
use anyhow::Result;
use memory::SharedMemory;
use reader::Reader;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

/// The thread that reads the allocations of one run.
pub struct Sampling {
    memory: Arc<SharedMemory>,
    is_stopping: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Sampling {
    /// Call this just before the program starts. Each run gets new shared memory, so that it is sampled like the first.
    pub fn start(preload: &Preload, events: Sender, unwinder: SecondUnwinder) -> Result<Self> {
        let memory = Arc::new(SharedMemory::create(preload.interval, preload.stack_size)?);
        preload.write_library(&memory.rendezvous())?;
        events.send(vec![Event::Heap(HeapUpdate::Start)]);
        let is_stopping = Arc::new(AtomicBool::new(false));
        let origin = crate::events::monotonic_now();
        let thread = thread::Builder::new().name("heap".to_owned()).spawn({
            let (memory, is_stopping) = (memory.clone(), is_stopping.clone());
            move || Reader::new(&memory, &unwinder, origin).run(&events, &is_stopping)
        })?;
        Ok(Self { memory, is_stopping, thread })
    }

    /// Returns once the last event has been sent.
    pub fn stop(self) {
        self.is_stopping.store(true, Relaxed);
        self.memory.wake_reader();
        self.thread.join().expect("a thread panicked");
    }
}
