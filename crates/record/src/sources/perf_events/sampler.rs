//! Opening the events of a recording, and starting and stopping them.

use super::catalogue::Selector;
use super::counter;
use super::counter::Counter;
use super::decode::Decoder;
use super::drain::Drain;
use super::layout::Layout;
use super::plan::{Plan, SMALLEST_RING};
use super::refusal;
use super::ring_buffer;
use super::ring_buffer::Ring;
use super::topology::{Machine, best_precision};
use crate::events::Event;
use crate::events::queue::Sender;
use crate::sources::settings::{Rate, Settings};
use crate::target::process_tree;
use anyhow::{Context, Result, ensure};
use callsite_profile::{EventId, EventKind, Losses, Metadata, Table};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_gettime};
use perf_event_open_sys::bindings::{PERF_TYPE_SOFTWARE, perf_event_attr};
use rustc_hash::{FxHashMap, FxHashSet};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

const SIDE_BAND_RING: (usize, usize) = (32 << 10, 256 << 10);
/// Events that are open, and not yet running.
pub struct Sampler {
    cpus: Vec<u32>,
    sample_rings: Vec<Ring>,
    /// Apart, so that a flood of samples cannot push out a mapping. Empty if no memory is left for them.
    side_band_rings: Vec<Ring>,
    /// With those for each CPU that has the event.
    attributes: Table<EventId, Vec<Option<perf_event_attr>>>,
    counters: Counters,
    layouts: FxHashMap<u64, Layout>,
    pid: Option<u32>,
}

struct Counters {
    /// With the name of each event. A counter comes with the index of the one in `side_band` for its thread and CPU.
    sampling: Table<EventId, (String, Vec<(Counter, usize)>)>,
    side_band: Vec<Counter>,
}

impl Counters {
    fn all_sampling(&self) -> impl Iterator<Item = &Counter> {
        self.sampling.iter().flat_map(|(_, counters)| counters).map(|(counter, _)| counter)
    }
}

pub struct Sampling {
    has_hardware_events: bool,
    counters: Counters,
    stop: Arc<EventFd>,
    drain: JoinHandle<(Losses, u64)>,
    events: Sender,
}

/// Why the kernel refuses every event, if it does.
pub fn refused() -> Option<anyhow::Error> {
    let cpu = nix::sched::sched_getcpu().unwrap_or(0) as u32;
    let error = Counter::open(counter::side_band(), 0, cpu)
        .err()
        .filter(|error| error.raw_os_error() != Some(libc::EMFILE))?;
    Some(refusal::explain(error, None))
}

impl Sampler {
    pub fn open(settings: &Settings, pid: Option<u32>) -> Result<(Self, Metadata)> {
        let machine = Machine::read(Path::new("/sys/devices"))?;
        let cpus = Vec::from_iter(machine.cpus.iter().map(|(cpu, _)| *cpu));
        let refused = |error| refusal::explain(error, None);
        let probe = |attributes, cpu| Counter::open(attributes, 0, cpu).map(drop);
        // If the kernel refuses every event, that is the news, and not which of them it lacks.
        probe(counter::side_band(), cpus.first().copied().unwrap_or(0)).map_err(refused)?;
        let has = |event: &Selector| {
            machine.fit(counter::sampling(event, Rate::Frequency(1), 8), 0, &probe).is_ok()
        };
        let events = machine.select(&settings.events, has)?;
        let highest =
            refusal::kernel_setting("perf_event_max_sample_rate").map_or(u64::MAX, |rate| rate.max(1) as u64);
        let wanted = Plan::wanted(settings, &events, highest)?;

        let asked_for = wanted.largest_ring(&events, cpus.len());
        let sample_rings = ring_buffer::allocate(&cpus, SMALLEST_RING, asked_for, |size| size / 8)
            .map_err(refused)?
            .context(
                "no locked memory is left for the kernel's sample buffers. \
                 Stop your other profilers, or raise `ulimit -l`",
            )?;
        let (smallest, largest) = SIDE_BAND_RING;
        let side_band_rings =
            ring_buffer::allocate(&cpus, smallest, largest, |_| 1).map_err(refused)?.unwrap_or_default();
        let plan = wanted.fit(settings, &events, sample_rings.first().map_or(0, Ring::size), asked_for);

        let mut metadata = Metadata {
            stack_size: plan.stack_size,
            notes: Vec::from_iter(plan.note.clone()),
            ..Metadata::default()
        };
        let (mut attributes, precision) = (Table::new(), best_precision(&events));
        for event in events {
            let rate = plan.rate_of(&event);
            let period = if let Rate::Period(period) = rate { Some(period) } else { None };
            let fitted = machine
                .fit(counter::sampling(&event, rate, plan.stack_size), precision, &probe)
                .map_err(refused)?;
            metadata.notes.extend(machine.note_if_partial(&event.name, &fitted));
            attributes.push(fitted);
            metadata.events.push(EventKind { name: event.name, unit: event.unit, period });
        }
        let names = metadata.events.iter().map(|event| event.name.clone());
        let counters =
            Counters { sampling: names.map(|name| (name, Vec::new())).collect(), side_band: Vec::new() };
        let layouts = FxHashMap::default();
        let mut sampler = Self { cpus, sample_rings, side_band_rings, attributes, counters, layouts, pid };
        match pid {
            // The child inherits these, and its `exec` switches its copies on. Callsite's stay off.
            None => sampler.follow(0).map_err(refused)?,
            Some(pid) => metadata.notes.extend(sampler.attach(pid)?),
        }
        Ok((sampler, metadata))
    }

    /// Follows one thread, and all that it starts from now on.
    fn follow(&mut self, tid: u32) -> io::Result<()> {
        let open = |mut attributes: perf_event_attr, cpu, ring: &Ring| {
            attributes.set_enable_on_exec(self.pid.is_none().into());
            let counter = Counter::open(attributes, tid, cpu)?;
            counter.write_to(ring.as_fd()).map(|()| counter)
        };
        for (index, (&cpu, ring)) in self.cpus.iter().zip(&self.sample_rings).enumerate() {
            let side_band_ring = self.side_band_rings.get(index).unwrap_or(ring);
            self.counters.side_band.push(open(counter::side_band(), cpu, side_band_ring)?);
            for (event, attributes) in self.attributes.iter_enumerated() {
                let Some(attributes) = attributes[index] else { continue };
                let counter = open(attributes, cpu, ring)?;
                self.layouts.insert(counter.id()?, Layout::new(event, &attributes, true));
                self.counters.sampling[event].1.push((counter, self.counters.side_band.len() - 1));
            }
        }
        Ok(())
    }

    /// Returns a note if some descendants are out of reach.
    fn attach(&mut self, pid: u32) -> Result<Option<String>> {
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        let mut forbidden = FxHashSet::default();
        for task in process_tree::threads_to_attach(pid) {
            match self.follow(task.tid) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && task.pid != pid => {
                    forbidden.insert(task.pid);
                }
                result => result.map_err(|error| refusal::explain(error, Some(pid)))?,
            }
        }
        ensure!(!self.layouts.is_empty(), "process {pid} exited before it could be sampled");
        Ok((!forbidden.is_empty()).then(|| {
            format!(
                "{} of the child processes belong to another user, and were not sampled.",
                forbidden.len()
            )
        }))
    }

    pub fn start(self, events: Sender) -> Result<Sampling> {
        let origin = time_of_records()?;
        if let Some(pid) = self.pid {
            // Changes are heard of from before the snapshot, so that none falls between the two.
            self.counters.side_band.iter().try_for_each(Counter::enable)?;
            events.send(process_tree::snapshot(pid));
            self.counters.all_sampling().try_for_each(Counter::enable)?;
        }
        let stop = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let drain = Drain::new(
            self.sample_rings,
            self.side_band_rings,
            Decoder {
                layouts: self.layouts,
                first: Layout::new(EventId(0), &counter::side_band(), true),
                is_only: false,
                origin,
                file: Default::default(),
            },
        );
        let drain = std::thread::Builder::new().name("drain".into()).spawn({
            let (stop, events) = (stop.clone(), events.clone());
            move || drain.run(&stop, &events)
        })?;
        let has_hardware_events =
            self.attributes.iter().flatten().flatten().any(|each| each.type_ != PERF_TYPE_SOFTWARE);
        Ok(Sampling { has_hardware_events, counters: self.counters, stop, drain, events })
    }
}

impl Sampling {
    /// Returns once the last event has been sent.
    pub fn stop(self) {
        let Counters { sampling, side_band } = &self.counters;
        // Neither fails on a descriptor that is open, and a recording is not given up for it.
        let _ = self.counters.all_sampling().chain(side_band).try_for_each(Counter::disable);
        let _ = self.stop.write(1);
        let (mut losses, dropped) = self.drain.join().expect("a thread panicked");
        // A ring tells of a loss only with its next record, so the last loss is in the counters alone.
        let lost: Option<u64> = self.counters.all_sampling().map(Counter::lost).sum();
        if let Some((samples, side_band)) = lost.zip(side_band.iter().map(Counter::lost).sum()) {
            (losses.samples, losses.side_band) = (samples + dropped, side_band);
        }
        // The bookkeeping needs no counter, so it counts for as long as the threads run.
        let notes = sampling.iter().filter(|_| self.has_hardware_events).filter_map(|(name, counters)| {
            let counting = counters.iter().filter_map(|(counter, _)| counter.nanoseconds_counting());
            let running = counters.iter().filter_map(|(_, beside)| side_band[*beside].nanoseconds_counting());
            shared_counter(name, counting.sum(), running.sum())
        });
        self.events.send(notes.map(Event::Note).chain([Event::Losses(losses)]).collect());
    }
}

/// The present time on their clock, which lacks the offset that a time namespace adds to callsite's.
fn time_of_records() -> Result<u64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let monotonic = offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
    let parts = monotonic.split_whitespace().flat_map(str::parse::<i64>);
    let offset: i64 = parts.zip([1_000_000_000, 1]).map(|(count, unit)| count * unit).sum();
    let now = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?).as_nanos() as u64;
    Ok(now.saturating_add_signed(-offset))
}

/// A note for an event that had to take turns with others at the CPU's counters.
fn shared_counter(name: &str, counting: u64, running: u64) -> Option<String> {
    (u128::from(counting) * 100 < u128::from(running) * 95).then(|| {
        format!(
            "{name} was counted for only {} of the time, because the CPU has too few counters. Its shares hold, \
             but its costs are too low. Record fewer events at once.",
            callsite_profile::text::units::percent(counting, running)
        )
    })
}

#[test]
fn an_event_that_took_turns_is_noted() {
    assert_eq!(shared_counter("cycles", 999, 1000), None);
    assert!(shared_counter("cycles", 500, 1000).unwrap().starts_with("cycles was counted for only 50.0%"));
}
