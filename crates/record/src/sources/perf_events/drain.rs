//! The thread that empties the rings. It only copies and orders, so that it needs almost no CPU
//! and the scheduler favours it on a busy machine.

use super::decode::{Decoder, Record};
use super::ordered_events::Sorter;
use super::ring_buffer::Ring;
use crate::events::Event;
use crate::events::queue::Sender;
use crate::sources::scheduling::ask_for_short_slices;
use callsite_profile::{EventId, Losses};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::eventfd::EventFd;
use rustc_hash::FxHashMap;
use std::os::fd::AsFd;

/// The longest that a record waits in a ring that is far from full.
const TIMEOUT_MILLISECONDS: u8 = 50;

pub struct Drain {
    /// One for each CPU, then any that hold only bookkeeping.
    rings: Vec<Ring>,
    sample_rings: usize,
    decoder: Decoder,
    sorter: Sorter<(Origin, Event)>,
    /// For each thread, the open event that it is heard through on each CPU. A thread that starts
    /// while callsite attaches can inherit an event and be given another, and would count twice.
    sources: FxHashMap<u32, FxHashMap<(usize, EventId), u64>>,
    losses: Losses,
    reported: Losses,
    dropped: u64,
}

struct Origin {
    ring: usize,
    source: u64,
}

impl Drain {
    pub fn new(mut rings: Vec<Ring>, side_band: Vec<Ring>, decoder: Decoder) -> Self {
        let sample_rings = rings.len();
        rings.extend(side_band);
        let (losses, reported) = Default::default();
        Self {
            rings,
            sample_rings,
            decoder,
            sorter: Sorter::new(),
            sources: FxHashMap::default(),
            losses,
            reported,
            dropped: 0,
        }
    }

    /// Sends events until `stop` is signalled and the rings are empty. Returns the losses, and how many of
    /// the lost samples the hardware dropped.
    pub fn run(mut self, stop: &EventFd, events: &Sender) -> (Losses, u64) {
        ask_for_short_slices();
        loop {
            let mut descriptors: Vec<_> = std::iter::once(stop.as_fd())
                .chain(self.rings.iter().map(Ring::as_fd))
                .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN))
                .collect();
            // An interrupted wait only makes this pass an early one.
            let _ = poll(&mut descriptors, TIMEOUT_MILLISECONDS);
            let stopping = descriptors[0].any() == Some(true);

            // The second pass settles the first, so that a binary is opened before it can be deleted.
            self.pass();
            self.pass();
            if stopping {
                self.sorter.begin_pass();
            }
            self.release(events);
            if stopping {
                return (self.losses, self.dropped);
            }
            events.wait_for_room();
        }
    }

    fn pass(&mut self) {
        self.sorter.begin_pass();
        for (index, ring) in self.rings.iter_mut().enumerate() {
            ring.read(|record| match self.decoder.decode(record) {
                Some(Record::Event { time, source, event, .. }) => {
                    self.sorter.push(time, (Origin { ring: index, source }, event));
                }
                Some(Record::Lost(count)) if index < self.sample_rings => self.losses.samples += count,
                Some(Record::Lost(count)) => self.losses.side_band += count,
                Some(Record::Throttle) => self.losses.throttles += 1,
                Some(Record::Dropped(count)) => {
                    self.losses.samples += count;
                    self.dropped += count;
                }
                Some(Record::LostInAll(_)) | None => {}
            });
        }
    }

    fn release(&mut self, events: &Sender) {
        let is_new = |(origin, event): &(Origin, Event)| match event {
            Event::Sample(sample) => {
                let sources = self.sources.entry(sample.task.tid).or_default();
                *sources.entry((origin.ring, sample.event)).or_insert(origin.source) == origin.source
            }
            Event::Exit(task) => {
                self.sources.remove(&task.tid);
                true
            }
            _ => true,
        };
        let mut batch: Vec<Event> =
            self.sorter.take_settled().filter(is_new).map(|(_, event)| event).collect();
        if std::mem::replace(&mut self.reported, self.losses) != self.losses {
            batch.push(Event::Losses(self.losses));
        }
        if !batch.is_empty() {
            events.send(batch);
        }
    }
}
