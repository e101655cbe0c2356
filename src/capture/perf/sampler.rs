//! Opening the events of a recording, and starting and stopping them.

use super::counter::{self, Counter};
use super::decode::{Decoder, Layout};
use super::drain::Drain;
use super::plan::{Plan, SMALLEST_RING};
use super::ring::{self, Ring};
use super::{catalogue, refusal};
use crate::capture::{Event, Rate, Sender, Settings, processes};
use crate::profile::{About, EventId, EventKind, Table};
use anyhow::{Context, Result, ensure};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_gettime};
use perf_event_open_sys::bindings::perf_event_attr;
use rustc_hash::{FxHashMap, FxHashSet};
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

const BOOKKEEPING_RING: (usize, usize) = (32 << 10, 256 << 10);
/// How often the threads are listed while attaching, to find those that started meanwhile.
const ATTACH_ROUNDS: usize = 4;

/// Events that are open, and not yet running.
pub struct Sampler {
    cpus: Vec<u32>,
    sample_rings: Vec<Ring>,
    /// Apart, so that a flood of samples cannot push out a mapping. Empty if no memory is left for them.
    bookkeeping_rings: Vec<Ring>,
    attributes: Table<EventId, (perf_event_attr, Option<u64>)>,
    counters: Counters,
    layouts: FxHashMap<u64, Layout>,
    pid: Option<u32>,
}

#[derive(Default)]
struct Counters {
    sampling: Vec<Counter>,
    bookkeeping: Vec<Counter>,
}

pub struct Sampling {
    counters: Counters,
    stop: Arc<EventFd>,
    drain: JoinHandle<crate::profile::Losses>,
    events: Sender,
}

impl Sampler {
    /// Prepares to sample the process `pid` with its descendants or, without one, the program that
    /// this thread starts next. Also says what will be sampled.
    pub fn open(settings: &Settings, pid: Option<u32>) -> Result<(Self, About)> {
        let events = catalogue::select(&settings.events)?;
        let highest =
            refusal::kernel_setting("perf_event_max_sample_rate").map_or(u64::MAX, |rate| rate.max(1) as u64);
        let wanted = Plan::wanted(settings, &events, highest)?;
        let cpus = online_cpus()?;
        let refused = |error| refusal::explain(error, None);

        let sample_rings =
            ring::allocate(&cpus, SMALLEST_RING, wanted.largest_ring(&events, cpus.len()), |size| size / 8)
                .map_err(refused)?
                .context(
                    "no locked memory is left for the kernel's sample buffers. \
                 Stop your other profilers, or raise `ulimit -l`",
                )?;
        let (smallest, largest) = BOOKKEEPING_RING;
        let bookkeeping_rings =
            ring::allocate(&cpus, smallest, largest, |_| 1).map_err(refused)?.unwrap_or_default();
        let plan = wanted.fit(settings, &events, sample_rings.first().map_or(0, Ring::size));

        let mut about = About {
            stack_size: plan.stack_size,
            notes: Vec::from_iter(plan.note.clone()),
            ..About::default()
        };
        let mut attributes = Table::new();
        for event in events {
            let rate = plan.rate_of(&event);
            let period = if let Rate::Period(period) = rate { Some(period) } else { None };
            attributes.push((counter::sampling(event, rate, plan.stack_size), period));
            about.events.push(EventKind { name: event.name.to_owned(), unit: event.unit, period });
        }
        let (counters, layouts) = Default::default();
        let mut sampler = Self { cpus, sample_rings, bookkeeping_rings, attributes, counters, layouts, pid };
        match pid {
            // The child inherits these, and its `exec` switches its copies on. Callsite's stay off.
            None => sampler.follow(0).map_err(refused)?,
            Some(pid) => about.notes.extend(sampler.attach(pid)?),
        }
        Ok((sampler, about))
    }

    /// Follows one thread, and all that it starts from now on.
    fn follow(&mut self, tid: u32) -> io::Result<()> {
        let open = |mut attributes: perf_event_attr, cpu, ring: &Ring| {
            attributes.set_enable_on_exec(self.pid.is_none().into());
            let counter = Counter::open(attributes, tid, cpu)?;
            counter.write_to(ring.as_fd()).map(|()| counter)
        };
        for (index, (&cpu, ring)) in self.cpus.iter().zip(&self.sample_rings).enumerate() {
            let bookkeeping_ring = self.bookkeeping_rings.get(index).unwrap_or(ring);
            self.counters.bookkeeping.push(open(counter::bookkeeping(), cpu, bookkeeping_ring)?);
            for (event, &(attributes, period)) in self.attributes.iter_enumerated() {
                let counter = open(attributes, cpu, ring)?;
                self.layouts.insert(counter.id()?, Layout { event, period });
                self.counters.sampling.push(counter);
            }
        }
        Ok(())
    }

    /// Returns a note if some descendants are out of reach.
    fn attach(&mut self, pid: u32) -> Result<Option<String>> {
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        let (mut seen, mut forbidden) = (FxHashSet::default(), FxHashSet::default());
        for _ in 0..ATTACH_ROUNDS {
            let mut tasks = processes::threads(pid);
            tasks.retain(|task| seen.insert(*task));
            if tasks.is_empty() {
                break;
            }
            for task in tasks {
                match self.follow(task.tid) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied && task.pid != pid => {
                        forbidden.insert(task.pid);
                    }
                    result => result.map_err(|error| refusal::explain(error, Some(pid)))?,
                }
            }
        }
        ensure!(!self.counters.sampling.is_empty(), "process {pid} exited before it could be sampled");
        Ok((!forbidden.is_empty()).then(|| {
            format!(
                "{} of the child processes belong to another user, and were not sampled.",
                forbidden.len()
            )
        }))
    }

    pub fn start(self, events: Sender) -> Result<Sampling> {
        let origin = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?).as_nanos() as u64;
        if let Some(pid) = self.pid {
            // Changes are heard of from before the snapshot, so that none falls between the two.
            self.counters.bookkeeping.iter().try_for_each(Counter::enable)?;
            events.send(processes::snapshot(pid));
            self.counters.sampling.iter().try_for_each(Counter::enable)?;
        }
        let stop = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let drain =
            Drain::new(self.sample_rings, self.bookkeeping_rings, Decoder { layouts: self.layouts, origin });
        let drain = std::thread::Builder::new().name("drain".into()).spawn({
            let (stop, events) = (stop.clone(), events.clone());
            move || drain.run(&stop, &events)
        })?;
        Ok(Sampling { counters: self.counters, stop, drain, events })
    }
}

impl Sampling {
    /// Returns once the last event has been sent.
    pub fn stop(self) {
        let Counters { sampling, bookkeeping } = &self.counters;
        // Neither fails on a descriptor that is open, and a recording is not given up for it.
        let _ = sampling.iter().chain(bookkeeping).try_for_each(Counter::disable);
        let _ = self.stop.write(1);
        let mut losses = self.drain.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        // A ring tells of a loss only with its next record, so the last loss is in the counters alone.
        let lost = |counters: &[Counter]| counters.iter().map(Counter::lost).sum::<Option<u64>>();
        if let (Some(samples), Some(bookkeeping)) = (lost(sampling), lost(bookkeeping)) {
            (losses.samples, losses.bookkeeping) = (samples, bookkeeping);
        }
        self.events.send(vec![Event::Losses(losses)]);
    }
}

fn online_cpus() -> Result<Vec<u32>> {
    const LIST: &str = "/sys/devices/system/cpu/online";
    let list = std::fs::read_to_string(LIST).with_context(|| format!("cannot read {LIST}"))?;
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>()?..=last.parse()?);
    }
    Ok(cpus)
}
