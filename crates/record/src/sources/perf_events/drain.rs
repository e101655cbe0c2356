//! The thread that empties the ring buffers. It only copies and sorts records, so it needs almost no CPU time, and the
//! scheduler favours it on a busy machine.

use super::decode::{Decoder, Record};
use super::ordered_events::OrderedEvents;
use super::ring_buffer::RingBuffer;
use super::sampler::perf_clock_now;
use super::short_threads::{Handling, ShortThreads};
use crate::events::Event;
use crate::events::queue::Sender;
use crate::process::Scope;
use crate::sources::scheduling::{ask_for_high_priority, ask_for_short_slices};
use callsite_profile::logging::LogError;
use callsite_profile::{EventId, Losses};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::eventfd::EventFd;
use rustc_hash::FxHashMap;
use std::os::fd::AsFd;

/// The longest time that a record waits in a buffer that has not reached its watermark.
const POLL_TIMEOUT_MILLISECONDS: u8 = 50;
/// The same time in a recording in intervals.
const CONTINUOUS_POLL_TIMEOUT_MILLISECONDS: u8 = 200;
/// The same time while the processor is reading the stacks of running threads.
const URGENT_POLL_TIMEOUT_MILLISECONDS: u8 = 2;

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
            losses: Losses::default(),
            reported_losses: Losses::default(),
            dropped_samples: 0,
        }
    }

    /// Sends events until `stop` is signalled and the buffers are empty. Returns the losses, and how many of the lost
    /// samples the hardware dropped.
    pub fn run(mut self, stop: &EventFd, events: &Sender, is_continuous: bool) -> (Losses, u64) {
        ask_for_high_priority();
        ask_for_short_slices();
        loop {
            let timeout = match (events.are_samples_urgent(), is_continuous) {
                (true, _) => URGENT_POLL_TIMEOUT_MILLISECONDS,
                (false, true) => CONTINUOUS_POLL_TIMEOUT_MILLISECONDS,
                (false, false) => POLL_TIMEOUT_MILLISECONDS,
            };
            let is_stopping = self.wait_for_records(stop, timeout);
            if is_stopping && let Some(short_threads) = &self.short_threads {
                short_threads.stop();
            }
            // The second round lets the records of the first be sent at once, so that a binary is opened before it can
            // be deleted.
            self.read_round();
            self.read_round();
            if is_stopping {
                // The counters are disabled, so every record has been read and all of them can be sent.
                self.ordered.begin_round();
                self.flush(events);
                return (self.losses, self.dropped_samples);
            }
            self.flush(events);
            if let Some(short_threads) = &mut self.short_threads {
                short_threads.adjust(|| perf_clock_now().saturating_sub(self.decoder.start_time));
            }
            events.wait_for_room();
        }
    }

    /// Waits until a buffer reaches its watermark or the timeout passes. Returns whether `stop` has been signalled.
    fn wait_for_records(&self, stop: &EventFd, timeout_milliseconds: u8) -> bool {
        let mut descriptors: Vec<_> = std::iter::once(stop.as_fd())
            .chain(self.buffers.iter().map(RingBuffer::as_fd))
            .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN))
            .collect();
        // An interrupted wait only makes the next round an early one.
        poll(&mut descriptors, timeout_milliseconds).ok_or_log("poll the ring buffers");
        descriptors[0].any() == Some(true)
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
                Handling::Decode => self.decoder.decode(record),
                Handling::DecodeWithoutStack => self.decoder.decode_without_stack(record),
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
                }
                _ => {}
            }
            if self.short_threads.as_mut().is_none_or(|short| short.keeps(origin.buffer, origin.id, &event)) {
                batch.push(event);
            }
        }
        if self.losses != self.reported_losses {
            self.reported_losses = self.losses;
            batch.push(Event::Losses(self.losses));
        }
        if !batch.is_empty() {
            events.send(batch);
        }
    }
}
