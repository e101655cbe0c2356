//! Turning the records of a `perf.data` file into the sequence of events that a live recording would have given.

use super::PerfData;
use crate::events::{Event, Sample, Task};
use crate::sources::perf_events::{CounterValues, OrderedEvents};
use perf_event_open_sys::bindings::{PERF_SAMPLE_TID, perf_event_attr};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The limit on the memory of the events that wait to be sorted. It matters if a file does not mark its rounds.
const MAX_QUEUED_BYTES: usize = 1 << 30;
/// An estimate of the memory that a queued event takes, apart from its stack and call chain.
const EVENT_OVERHEAD: usize = 512;
/// `perf record --off-cpu` ends the file with samples whose artificial timestamps start at this value.
const OFF_CPU_TIMESTAMP: u64 = u64::MAX << 32;

/// The task that a CPU runs when it has nothing to do. No record names it, so it gets the name that perf's reports use.
const IDLE_TASK: Task = Task { pid: 0, tid: 0 };
const IDLE_TASK_NAME: &str = "swapper";

/// The timestamps of the first and the last sample.
#[derive(Clone, Copy)]
pub struct SampleTimes {
    pub first: u64,
    pub last: u64,
}

/// Takes events in the order of the file, and passes them to `emit` in the order of their timestamps.
pub struct Replay<'a, Emit> {
    file: &'a PerfData<'a>,
    emit: Emit,
    ordered: OrderedEvents<(Event, CounterValues)>,
    /// The memory of the events that were queued in this round.
    queued_bytes: usize,
    /// The last value of each counter, by its ID and thread. The thread is 0 for a counter that is not inherited.
    last_values: FxHashMap<(u64, u32), u64>,
    sample_times: Option<SampleTimes>,
}

impl<'a, Emit: FnMut(Event)> Replay<'a, Emit> {
    pub fn new(file: &'a PerfData<'a>, mut emit: Emit) -> Self {
        // Without this field, every sample would seem to come from the idle task.
        if file.decoder.default_layout.has(PERF_SAMPLE_TID) {
            emit(Event::Name { task: IDLE_TASK, name: IDLE_TASK_NAME.to_owned() });
        }
        Self {
            file,
            emit,
            ordered: OrderedEvents::new(),
            queued_bytes: 0,
            last_values: FxHashMap::default(),
            sample_times: None,
        }
    }

    pub fn push(&mut self, time: u64, event: Event, counter_values: CounterValues) {
        if !self.file.decoder.default_layout.has_timestamps() {
            self.deliver(event, &counter_values);
            return;
        }
        self.queued_bytes += EVENT_OVERHEAD + event.heap_size();
        self.ordered.push(time, (event, counter_values));
        if self.queued_bytes > MAX_QUEUED_BYTES {
            self.finish_round();
        }
    }

    pub fn finish_round(&mut self) {
        for (event, counter_values) in Vec::from_iter(self.ordered.flush()) {
            self.deliver(event, &counter_values);
        }
        self.ordered.begin_round();
        self.queued_bytes = 0;
    }

    /// Delivers all the events that are still queued. Returns `None` if there were no samples.
    pub fn finish(mut self) -> Option<SampleTimes> {
        // An event is held back for one round after its own.
        self.finish_round();
        self.finish_round();
        self.sample_times
    }

    fn deliver(&mut self, mut event: Event, counter_values: &CounterValues) {
        match &mut event {
            Event::Map(mapping) => self.file.identify(mapping),
            // Exits are ignored, because the file may not list every thread of a process, and because it has samples of
            // the kernel's work for a thread after that thread's exit record.
            Event::Exit(_) => return,
            // Records about a process outside perf's PID namespace have the idle task's ID, and would rename it.
            Event::Name { task: IDLE_TASK, .. }
            | Event::Exec { pid: 0, .. }
            | Event::Fork { child: IDLE_TASK, .. } => return,
            Event::Sample(sample) => {
                let sample = Arc::make_mut(sample);
                sample.time = self.note_sample_time(sample.time);
                if !counter_values.is_empty() {
                    self.deliver_counter_values(sample, counter_values);
                    return;
                }
            }
            _ => {}
        }
        (self.emit)(event);
    }

    /// Updates `sample_times`, and returns the time since the first sample.
    fn note_sample_time(&mut self, mut time: u64) -> u64 {
        if time >= OFF_CPU_TIMESTAMP {
            time = self.sample_times.map_or(0, |times| times.last);
        }
        let is_monotonic =
            |attr: &perf_event_attr| attr.use_clockid() != 0 && attr.clockid == libc::CLOCK_MONOTONIC;
        if self.sample_times.is_none() && self.file.header.attrs.iter().all(|event| is_monotonic(&event.attr))
        {
            (self.emit)(Event::ClockOrigin(time));
        }
        let times = self.sample_times.get_or_insert(SampleTimes { first: time, last: time });
        times.last = times.last.max(time);
        time.saturating_sub(times.first)
    }

    /// Emits one sample for each counter that has grown since its last value, with the growth as its weight. perf reads
    /// `PERF_SAMPLE_READ` in the same way.
    fn deliver_counter_values(&mut self, sample: &mut Sample, counter_values: &CounterValues) {
        if let Some(branches) = sample.branches.take() {
            (self.emit)(Event::Branches(branches));
        }
        for &(id, value) in counter_values {
            let Some(layout) = self.file.decoder.layouts.get(&id) else { continue };
            let tid = if layout.inherit { sample.task.tid } else { 0 };
            let last_value = self.last_values.insert((id, tid), value).unwrap_or(0);
            if value > last_value {
                let sample = Sample { event: layout.event, weight: value - last_value, ..sample.clone() };
                (self.emit)(Event::Sample(sample.into()));
            }
        }
    }
}
