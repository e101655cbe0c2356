//! Emptying the ring buffers. This only copies and sorts records, so it needs almost no CPU time, and the scheduler favours
//! it on a busy machine.
//!
//! It avoids the locks that the processing thread can hold. If that thread is preempted on a busy machine, it may not
//! run again for longer than the buffers last.

use super::counter::Counter;
use super::decode::{Decoder, Record};
use super::ordered_events::OrderedEvents;
use super::ring_buffer::RingBuffer;
use super::sampler::perf_clock_now;
use super::short_threads::{Handling, ShortThreads};
use super::stack_copier::StackCopier;
use crate::events::queue::Sender;
use crate::events::{Event, StackCopy};
use crate::process::Scope;
use callsite_profile::{EventId, Losses};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The kernel wakes a drain thread each time that it has written this many bytes to a sample buffer. A lower watermark would leave
/// more room for delays, but each wake-up costs as much CPU time as copying several large stacks.
pub fn watermark(buffer_size: usize) -> usize {
    buffer_size / 4
}

pub struct Drain {
    /// The buffers for samples, one for each CPU, followed by any for side-band records.
    buffers: Vec<RingBuffer>,
    sample_buffer_count: usize,
    decoder: Decoder,
    ordered: OrderedEvents<(Origin, Event)>,
    /// For each thread, the ID of the counter whose samples are kept for each buffer and event.
    ///
    /// A thread that starts while callsite is attaching can inherit a counter and also be given its own. The samples of
    /// both would count it twice.
    kept_ids: FxHashMap<u32, FxHashMap<(usize, EventId), u64>>,
    /// Whether callsite attached to a process. Otherwise no thread has two counters, and `kept_ids` stays empty.
    is_attached: bool,
    short_threads: Option<ShortThreads>,
    stacks: StackCopier,
    losses: Losses,
    /// The losses that were last sent as an event.
    reported_losses: Losses,
    /// How many of the lost samples were dropped by the hardware, and not for lack of room.
    dropped_samples: u64,
}

/// The buffer that a record came from, and the ID of the counter that wrote it.
struct Origin {
    buffer: usize,
    id: u64,
}

impl Drain {
    pub fn new(
        mut buffers: Vec<RingBuffer>,
        side_band_buffers: Vec<RingBuffer>,
        decoder: Decoder,
        scope: Scope,
        short_threads: Option<ShortThreads>,
    ) -> Self {
        let sample_buffer_count = buffers.len();
        buffers.extend(side_band_buffers);
        Self {
            buffers,
            sample_buffer_count,
            decoder,
            ordered: OrderedEvents::new(),
            kept_ids: FxHashMap::default(),
            is_attached: scope.pid().is_some(),
            short_threads,
            stacks: StackCopier::default(),
            losses: Losses::default(),
            reported_losses: Losses::default(),
            dropped_samples: 0,
        }
    }

    pub fn buffer_owners(&self) -> Vec<Arc<Counter>> {
        self.buffers.iter().map(RingBuffer::owner).collect()
    }

    /// Whether a buffer has filled well beyond its watermark, which shows that no thread got to it in time.
    pub fn is_behind(&self) -> bool {
        self.buffers.iter().any(|buffer| buffer.unread_bytes() >= watermark(buffer.data_size()) * 3 / 2)
    }

    /// Empties the buffers. The caller has to wake the receiver afterwards.
    pub fn send_new_events(&mut self, events: &Sender) {
        self.stacks.free_processed_samples();
        // The second round lets the records of the first be sent at once, so that a binary is opened before it can be
        // deleted.
        self.read_round();
        self.read_round();
        self.flush(events);
        if let Some(short_threads) = &mut self.short_threads {
            short_threads.adjust(|| perf_clock_now().saturating_sub(self.decoder.start_time));
        }
    }

    /// Sends the last events, once the counters are disabled. Returns the losses, and how many of the lost samples the
    /// hardware dropped.
    pub fn finish(mut self, events: &Sender) -> (Losses, u64) {
        if let Some(short_threads) = &self.short_threads {
            short_threads.stop();
        }
        self.read_round();
        self.read_round();
        // Every record has been read, so all of them can be sent.
        self.ordered.begin_round();
        self.flush(events);
        events.wake_receiver();
        (self.losses, self.dropped_samples)
    }

    /// Empties every buffer once.
    fn read_round(&mut self) {
        self.ordered.begin_round();
        for (index, buffer) in self.buffers.iter_mut().enumerate() {
            let lost_before = self.losses.samples;
            let mut decode = |record: &[u8]| match self
                .short_threads
                .as_mut()
                .map_or(Handling::Decode, |short| short.handling(index, record))
            {
                Handling::Decode => self.decoder.decode_with(record, |stack| self.stacks.copy(stack)),
                Handling::DecodeWithoutStack => self.decoder.decode_with(record, |_| StackCopy::default()),
                Handling::Skip => None,
            };
            buffer.read(|record| match decode(record) {
                Some(Record::Event { time, id, event, .. }) => {
                    self.ordered.push(time, (Origin { buffer: index, id }, event));
                }
                Some(Record::Lost(count)) if index < self.sample_buffer_count => self.losses.samples += count,
                Some(Record::Lost(count)) => self.losses.side_band += count,
                Some(Record::Throttle) => self.losses.throttles += 1,
                Some(Record::Dropped(count)) => {
                    self.losses.samples += count;
                    self.dropped_samples += count;
                }
                Some(Record::LostTotal(_)) | None => {}
            });
            if let Some(short_threads) = &mut self.short_threads {
                short_threads.lost(self.losses.samples - lost_before);
            }
        }
    }

    /// Sends the events whose order is certain, apart from duplicate samples.
    fn flush(&mut self, events: &Sender) {
        let mut batch = Vec::new();
        for (origin, event) in self.ordered.flush() {
            let is_supplementary = self
                .short_threads
                .as_ref()
                .is_some_and(|short| short.is_supplementary(origin.buffer, origin.id));
            match &event {
                Event::Sample(sample) if self.is_attached && !is_supplementary => {
                    let ids = self.kept_ids.entry(sample.task.tid).or_default();
                    let kept_id = *ids.entry((origin.buffer, sample.event)).or_insert(origin.id);
                    if origin.id != kept_id {
                        continue;
                    }
                }
                Event::Exit(task) => {
                    self.kept_ids.remove(&task.tid);
                    self.stacks.forget_thread(task.tid);
                }
                _ => {}
            }
            if self.short_threads.as_mut().is_none_or(|short| short.keeps(origin.buffer, origin.id, &event)) {
                if let Event::Sample(sample) = &event {
                    self.stacks.keep(sample);
                }
                batch.push(event);
            }
        }
        if self.losses != self.reported_losses {
            self.reported_losses = self.losses;
            batch.push(Event::Losses(self.losses));
        }
        if !batch.is_empty() {
            events.send_without_waking(batch);
        }
    }
}
