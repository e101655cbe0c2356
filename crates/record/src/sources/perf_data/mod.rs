//! Reading `perf.data`, as a file or a pipe, into the events of a live recording. Records are read in
//! place, no size in the file is trusted, and a file that is cut gives what it has.

mod build_ids;
mod event_kinds;
mod header;
mod records;

use super::perf_events::{Decoder, Fields, Layout, Readings, Record, Sorter};
use crate::events::{Event, Sample, Task};
use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use callsite_profile::text::units::count;
use callsite_profile::{Losses, Metadata, Usage};
use header::Header;
use perf_event_open_sys::bindings as sys;
use records::kind;
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::ops::Range;
use std::time::SystemTime;

/// What may wait to be put in order, where a file does not mark its rounds.
const MAX_WAITING_BYTES: usize = 1 << 30;
/// `perf record --off-cpu` ends with samples that have times from here up.
const OFF_CPU_TIME: u64 = u64::MAX << 32;

/// What each CPU runs when it has nothing to do. No record names it, so perf's reports do.
const IDLE_TASK: Task = Task { pid: 0, tid: 0 };
const IDLE_NAME: &str = "swapper";

pub fn is_perf_data(bytes: &[u8]) -> bool {
    [b"PERFILE2", b"2ELIFREP", b"PERFFILE"].iter().any(|magic| bytes.starts_with(*magic))
}

pub struct PerfData<'a> {
    header: Header,
    records: &'a [u8],
    decoder: Decoder,
    pub metadata: Metadata,
    /// Whether this machine wrote it.
    pub is_from_here: bool,
    /// By its release. A pipe and a compressed file have no build IDs to tell.
    has_our_kernel: bool,
    /// From the making of the file to its last change.
    written: Range<SystemTime>,
    last_mapped: OnceCell<build_ids::LastMapped>,
}

/// From records in the order of the file to events in the order of time.
struct Reader<'a, Take> {
    file: &'a PerfData<'a>,
    take: Take,
    sorter: Sorter<(Event, Readings)>,
    waiting_bytes: usize,
    /// The last value of each counter, by its ID and, if each thread has its own, the thread.
    counters: FxHashMap<(u64, u32), u64>,
    /// Of the first sample and of the last.
    times: Option<(u64, u64)>,
}

impl<'a> PerfData<'a> {
    pub fn open(bytes: &'a Bytes, written: Range<SystemTime>) -> Result<Self> {
        ensure!(
            bytes.starts_with(b"PERFILE2"),
            "it is from a big-endian machine or from a perf older than 3.4, and callsite reads neither"
        );
        let (mut header, records) = Header::read(bytes)?;
        ensure!(
            !header.is_part_of_folder,
            "it is part of a folder from `perf record --threads`. Record without that option"
        );
        // A pipe describes its events before its first sample, and gives a build ID anywhere.
        let is_pipe = header.events.is_empty();
        let fault = records::each(
            if is_pipe { records } else { &[] },
            |records::Record { kind, flags, mut body, .. }| {
                match kind {
                    kind::ATTRIBUTES => {
                        let size = Fields(body.0.get(4..).unwrap_or_default()).u32().unwrap_or(0);
                        let attributes = body.bytes(size.into()).unwrap_or_default();
                        header.add_event(attributes, body.0)?;
                    }
                    kind::FEATURE => {
                        body.u64().and_then(|number| header.add_feature(number, body)).unwrap_or_default()
                    }
                    kind::BUILD_ID => header.add_build_id(flags, body).unwrap_or_default(),
                    _ => {}
                }
                Ok(())
            },
        );

        let (events, ids) = event_kinds::events(&header);
        if events.is_empty() {
            fault?;
            bail!("it names no event");
        }
        let is_native = header.architecture.as_deref().is_none_or(|name| name == std::env::consts::ARCH);
        let layout = |index: usize| {
            Layout::new(ids[index].unwrap_or_default(), &header.events[index].attributes, is_native)
        };
        let layouts = header
            .events
            .iter()
            .enumerate()
            .flat_map(|(index, event)| event.ids.iter().map(move |id| (*id, index)));
        let decoder = Decoder {
            layouts: layouts.map(|(id, index)| (id, layout(index))).collect(),
            first: layout(0),
            is_only: ids.len() == 1,
            origin: 0,
            file: bytes.clone(),
        };
        let program = header.command.iter().position(|word| word == "--").map_or(0, |dashes| dashes + 1);
        let metadata = Metadata {
            command: header.command[program..].to_vec(),
            events,
            stack_size: header
                .events
                .iter()
                .map(|event| event.attributes.sample_stack_user)
                .max()
                .unwrap_or(0),
            format: Some("perf.data".to_owned()),
            lacks_times: header
                .events
                .iter()
                .any(|event| event.attributes.sample_type & u64::from(sys::PERF_SAMPLE_TIME) == 0),
            ..Metadata::default()
        };
        let machine = nix::sys::utsname::uname()?;
        let is_from_here = is_native && header.host.as_ref().is_none_or(|name| machine.nodename() == &**name);
        let has_our_kernel =
            is_from_here && header.release.as_ref().is_some_and(|release| machine.release() == &**release);
        Ok(Self {
            header,
            records,
            decoder,
            metadata,
            is_from_here,
            has_our_kernel,
            written,
            last_mapped: OnceCell::new(),
        })
    }

    /// Passes on every event, and returns when the first sample was taken, in nanoseconds since 1970.
    pub fn read(&self, take: impl FnMut(Event)) -> Option<u64> {
        let mut reader = Reader {
            file: self,
            take,
            sorter: Sorter::new(),
            waiting_bytes: 0,
            counters: FxHashMap::default(),
            times: None,
        };
        if self.decoder.first.has_tasks() {
            (reader.take)(Event::Name { task: IDLE_TASK, name: IDLE_NAME.to_owned() });
        }
        let (mut losses, mut counted_lost, mut dropped, mut unreadable) =
            (Losses::default(), 0_u64, 0_u64, 0);
        let fault = records::each(self.records, |record| {
            match self.decoder.decode(record.whole) {
                Some(Record::Event { time, event, readings, .. }) => reader.queue(time, event, readings),
                Some(Record::Lost(count)) => losses.samples = losses.samples.saturating_add(count),
                Some(Record::LostInAll(count)) => counted_lost = counted_lost.saturating_add(count),
                Some(Record::Dropped(count)) => dropped = dropped.saturating_add(count),
                Some(Record::Throttle) => losses.throttles += 1,
                None if record.kind == kind::ROUND => reader.end_round(),
                None => unreadable += u64::from(record.kind == sys::PERF_RECORD_SAMPLE),
            }
            Ok(())
        });
        (0..2).for_each(|_| reader.end_round());

        let Reader { mut take, times, .. } = reader;
        let samples = losses.samples.max(counted_lost).saturating_add(dropped);
        take(Event::Losses(Losses { samples, ..losses }));
        take(Event::Usage(Usage {
            wall_nanoseconds: times.map_or(0, |(first, last)| last - first),
            ..Usage::default()
        }));
        let cause = fault
            .err()
            .map(|fault| fault.to_string())
            .or(self.header.is_cut.then(|| "it is cut short, or perf did not finish it".to_owned()));
        cause.into_iter().for_each(|cause| {
            take(Event::Note(format!(
                "The perf.data file is not whole: {cause}. These are the samples up to there."
            )))
        });
        if unreadable > 0 {
            take(Event::Note(format!(
                "{} of the perf.data file are damaged, and were passed over.",
                count(unreadable, "sample")
            )));
        }
        let ((since_1970, on_clock), (first, _)) = self.header.clocks.zip(times)?;
        since_1970.checked_add(first)?.checked_sub(on_clock)
    }
}

impl<Take: FnMut(Event)> Reader<'_, Take> {
    fn queue(&mut self, time: u64, event: Event, readings: Readings) {
        if !self.file.decoder.first.is_timed() {
            return self.pass_on(event, &readings);
        }
        self.waiting_bytes += 512 + if let Event::Sample(sample) = &event { sample.size() } else { 0 };
        self.sorter.push(time, (event, readings));
        if self.waiting_bytes > MAX_WAITING_BYTES {
            self.end_round();
        }
    }

    fn end_round(&mut self) {
        let settled = Vec::from_iter(self.sorter.take_settled());
        settled.into_iter().for_each(|(event, readings)| self.pass_on(event, &readings));
        self.sorter.begin_pass();
        self.waiting_bytes = 0;
    }

    fn pass_on(&mut self, mut event: Event, readings: &Readings) {
        match &mut event {
            Event::Map(mapping) => self.file.identify(mapping),
            // The file may not list every thread, and has samples from the kernel's work after an exit.
            Event::Exit(_) => return,
            // Records about a process outside perf's PID namespace have the idle task's ID, and would rename it.
            Event::Name { task: IDLE_TASK, .. }
            | Event::Exec { pid: 0, .. }
            | Event::Fork { child: IDLE_TASK, .. } => return,
            Event::Sample(sample) => {
                if sample.time >= OFF_CPU_TIME {
                    sample.time = self.times.map_or(0, |(_, last)| last);
                }
                let (first, last) = self.times.get_or_insert((sample.time, sample.time));
                *last = sample.time.max(*last);
                sample.time = sample.time.saturating_sub(*first);
                if !readings.is_empty() {
                    return self.pass_on_readings(sample, readings);
                }
            }
            _ => {}
        }
        (self.take)(event);
    }

    /// As perf does: a sample for each counter that has moved, which weighs as much as it has.
    fn pass_on_readings(&mut self, sample: &Sample, readings: &Readings) {
        for &(id, value) in readings {
            let Some(layout) = self.file.decoder.layouts.get(&id) else { continue };
            let before =
                self.counters.insert((id, if layout.is_inherited { sample.task.tid } else { 0 }), value);
            if let weight @ 1.. = value.saturating_sub(before.unwrap_or(0)) {
                (self.take)(Event::Sample(Box::new(Sample {
                    event: layout.event,
                    weight,
                    ..sample.clone()
                })));
            }
        }
    }
}
