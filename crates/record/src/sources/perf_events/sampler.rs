//! Opening the perf events of a recording, and starting and stopping them.

use super::catalogue::{self, EventSpec};
use super::counter::{ALL_THREADS, Counter};
use super::decode::Decoder;
use super::drain::{self, Drain};
use super::kernel::KernelAccess;
use super::layout::Layout;
use super::plan::{MIN_BUFFER_SIZE, Plan};
use super::ring_buffer::{self, RingBuffer};
use super::short_threads::{ShortThreads, SupplementaryClock};
use super::topology::{Topology, max_precise_ip};
use super::{attr, drain_threads, refusal};
use crate::events::Event;
use crate::events::monotonic_now;
use crate::events::queue::Sender;
use crate::process::{Scope, process_tree};
use crate::sources::settings::{Rate, Settings};
use anyhow::{Context, Result, ensure};
use callsite_binary::arch::HOST;
use callsite_profile::logging::LogError;
use callsite_profile::text::units::percent;
use callsite_profile::{EventId, EventKind, Losses, Metadata, Table};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use perf_event_open_sys::bindings::perf_event_attr;
use rustc_hash::{FxHashMap, FxHashSet};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

/// The number of branch stacks for each second that a thread runs.
const BRANCH_STACK_FREQUENCY: u64 = 3999;
const MIN_SIDE_BAND_BUFFER_SIZE: usize = 32 << 10;
const MAX_SIDE_BAND_BUFFER_SIZE: usize = 256 << 10;
/// An event that was on the PMU for less than this percentage of the time gets a warning about multiplexing.
const MIN_RUNNING_PERCENT: u128 = 95;

/// The perf events of a recording, when they are open but not yet enabled.
pub struct Sampler {
    cpus: Vec<u32>,
    /// One buffer for each of `cpus`.
    sample_buffers: Vec<RingBuffer>,
    /// Side-band records have their own buffers, so that a flood of samples cannot push out a mapping. If no locked
    /// memory is left for these, the list is empty and the records share the buffers of the samples.
    side_band_buffers: Vec<RingBuffer>,
    events: Table<EventId, SampledEvent>,
    /// The event that takes branch stacks, if they are wanted and the CPU can record them.
    branches: Option<SampledEvent>,
    /// One counter for each thread and CPU, which writes the side-band records.
    side_band: Vec<Counter>,
    /// The layout of each sampling counter's records, by the counter's ID.
    layouts: FxHashMap<u64, Layout>,
    supplementary_clock: Option<SupplementaryClock>,
    kernel: KernelAccess,
    scope: Scope,
    is_continuous: bool,
}

/// One event of the profile, with the counters that sample it.
struct SampledEvent {
    spec: EventSpec,
    /// The event's attributes on each CPU, or `None` where the CPU cannot count it.
    attr_by_cpu: Vec<Option<perf_event_attr>>,
    /// Each counter, with the index of the side-band counter for the same thread and CPU.
    counters: Vec<(Counter, usize)>,
}

/// The perf events of a recording, while they are running.
pub struct Sampling {
    events: Vec<SampledEvent>,
    side_band: Vec<Counter>,
    /// Writing to this tells the drain thread to finish.
    stop: Arc<EventFd>,
    drain: JoinHandle<(Losses, u64)>,
    sender: Sender,
}

fn sampling_counters(events: &[SampledEvent]) -> impl Iterator<Item = &Counter> {
    events.iter().flat_map(|event| &event.counters).map(|(counter, _)| counter)
}

/// Checks that the kernel allows perf events at all. The error says why it does not.
pub fn probe() -> Result<()> {
    let cpu = nix::sched::sched_getcpu().ok_or_log("find the current CPU").unwrap_or(0) as u32;
    match Counter::open(attr::side_band(), 0, cpu) {
        // Running out of file descriptors is not a refusal, and opening the real events will report it.
        Err(error) if error.raw_os_error() != Some(libc::EMFILE) => Err(refusal::explain(error, None)),
        _ => Ok(()),
    }
}

impl Sampler {
    /// Opens the events. The metadata describes them.
    pub fn open(settings: &Settings, scope: Scope) -> Result<(Self, Metadata)> {
        let topology = Topology::read(Path::new("/sys/devices"))?;
        let cpus = Vec::from_iter(topology.cpus.iter().map(|cpu| cpu.number));
        let explain = |error| refusal::explain(error, None);
        let try_open = |attr, cpu| Counter::open(attr, 0, cpu).map(drop);
        // If the kernel refuses every event, the error must say that, and not that one particular event is missing.
        let first_cpu = cpus.first().copied().unwrap_or(0);
        try_open(attr::side_band(), first_cpu).map_err(explain)?;
        let kernel = KernelAccess::probe(settings, first_cpu);
        let is_supported = |event: &EventSpec| {
            topology.adapt(attr::sampling(event, Rate::Frequency(1), 8), 0, &try_open).is_ok()
        };
        let specs = catalogue::select(&settings.events, kernel, is_supported)?;
        let max_sample_rate =
            refusal::kernel_sysctl("perf_event_max_sample_rate").map_or(u64::MAX, |rate| rate.max(1) as u64);
        let requested = Plan::requested(settings, &specs, max_sample_rate)?;

        let preferred_size = requested.preferred_buffer_size(settings, &specs, cpus.len());
        let sample_buffers = ring_buffer::allocate(&cpus, MIN_BUFFER_SIZE, preferred_size, drain::watermark)
            .map_err(explain)?
            .context(
                "no locked memory is left for the kernel's sample buffers. \
                 Stop your other profilers, or raise `ulimit -l`",
            )?;
        // Every side-band record wakes the drain thread, so that a binary is opened before it can be deleted.
        let side_band_buffers =
            ring_buffer::allocate(&cpus, MIN_SIDE_BAND_BUFFER_SIZE, MAX_SIDE_BAND_BUFFER_SIZE, |_| 1)
                .map_err(explain)?
                .unwrap_or_default();
        let granted_size = sample_buffers.first().map_or(0, RingBuffer::data_size);
        let plan = requested.fit(settings, &specs, granted_size, preferred_size);

        let mut metadata = Metadata {
            stack_size: plan.stack_size,
            has_kernel_frames: kernel.is_sampled(),
            notes: Vec::from_iter(plan.note.clone()),
            ..Metadata::default()
        };
        let precise_ip = max_precise_ip(HOST, &specs);
        let mut events = Table::new();
        let mut first_clock = None;
        for spec in specs.iter().cloned() {
            let rate = plan.rate_of(&spec);
            let period = if let Rate::Period(period) = rate { Some(period) } else { None };
            let mut attr = attr::sampling(&spec, rate, plan.stack_size);
            kernel.apply(&mut attr);
            attr.set_exclude_idle((scope == Scope::Machine && attr::is_clock(&attr)).into());
            let attr_by_cpu = topology.adapt(attr, precise_ip, &try_open).map_err(explain)?;
            metadata.notes.extend(topology.note_if_partial(&spec.name, &attr_by_cpu));
            metadata.events.push(EventKind { name: spec.name.clone(), unit: spec.unit, period });
            let event = events.push_and_get_key(SampledEvent { spec, attr_by_cpu, counters: Vec::new() });
            first_clock = first_clock.or(attr::is_clock(&attr).then_some((event, attr)));
        }
        let branches = settings.branch_overhead.and_then(|_| {
            let attr = attr::branch_sampling(BRANCH_STACK_FREQUENCY.min(max_sample_rate));
            let attr_by_cpu = topology.adapt(attr, 0, &try_open).ok_or_log("sample branch stacks")?;
            Some(SampledEvent { spec: catalogue::find("branches")?, attr_by_cpu, counters: Vec::new() })
        });
        let mut sampler = Self {
            cpus,
            sample_buffers,
            side_band_buffers,
            events,
            branches,
            side_band: Vec::new(),
            layouts: FxHashMap::default(),
            supplementary_clock: None,
            kernel,
            scope,
            is_continuous: settings.interval.is_some(),
        };
        match scope {
            // The child inherits this thread's counters, and its `exec` enables its copies. The originals stay disabled.
            Scope::NextChild => sampler.open_counters(0).map_err(explain)?,
            Scope::Process(pid) => metadata.notes.extend(sampler.attach(pid)?),
            Scope::Machine => sampler.open_counters(ALL_THREADS).map_err(refusal::explain_system_wide)?,
        }
        if let Some((event, attr)) = first_clock {
            let oversampling = plan.oversampling(&specs, attr.sample_period, granted_size, max_sample_rate);
            let (cpus, buffers) = (&sampler.cpus, &sampler.sample_buffers);
            sampler.supplementary_clock =
                SupplementaryClock::open(event, attr, oversampling, scope, cpus, buffers);
            sampler.layouts.extend(sampler.supplementary_clock.iter().flat_map(SupplementaryClock::layouts));
        }
        Ok((sampler, metadata))
    }

    /// Whether the CPU records branches for this sampler.
    pub fn has_branch_stacks(&self) -> bool {
        self.branches.is_some()
    }

    /// Opens every event on every CPU for one thread. The threads and processes that it starts later inherit them.
    fn open_counters(&mut self, tid: u32) -> io::Result<()> {
        let enable_on_exec = self.scope == Scope::NextChild;
        let open = |mut attr: perf_event_attr, cpu, buffer: &RingBuffer| -> io::Result<Counter> {
            attr.set_enable_on_exec(enable_on_exec.into());
            let counter = Counter::open(attr, tid, cpu)?;
            counter.set_output(buffer.as_fd())?;
            Ok(counter)
        };
        for (index, (&cpu, buffer)) in self.cpus.iter().zip(&self.sample_buffers).enumerate() {
            let side_band_buffer = self.side_band_buffers.get(index).unwrap_or(buffer);
            let side_band_index = self.side_band.len();
            self.side_band.push(open(attr::side_band(), cpu, side_band_buffer)?);
            let events = self.events.iter_mut_enumerated().map(|(id, event)| (Some(id), event));
            for (event_id, event) in events.chain(self.branches.iter_mut().map(|event| (None, event))) {
                let Some(attr) = event.attr_by_cpu[index] else { continue };
                let counter = open(attr, cpu, buffer)?;
                let mut layout = Layout::new(event_id.unwrap_or_default(), &attr, Some(HOST));
                layout.is_for_branches = event_id.is_none();
                self.layouts.insert(counter.id()?, layout);
                event.counters.push((counter, side_band_index));
            }
        }
        Ok(())
    }

    /// Opens the events for every thread of `pid` and of its descendants. Returns a warning if the kernel refuses some
    /// of the descendants.
    fn attach(&mut self, pid: u32) -> Result<Option<String>> {
        // Every thread needs at least two file descriptors for each CPU.
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;
        let mut forbidden = FxHashSet::default();
        for task in process_tree::threads_to_attach(pid, &[]) {
            match self.open_counters(task.tid) {
                // The thread has exited since it was listed.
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
                "{} of the child processes belong to another user, and were not sampled. \
                 Run callsite as root to include them.",
                forbidden.len()
            )
        }))
    }

    /// Starts the drain thread. The counters of an attached process are enabled now, and those of a new program are
    /// enabled by its `exec`.
    pub fn start(self, sender: Sender) -> Result<Sampling> {
        let start_time = perf_clock_now();
        let events = Vec::from_iter(self.events.into_iter().chain(self.branches));
        sender.send(vec![Event::RunStarted(std::time::Instant::now()), Event::ClockOrigin(monotonic_now())]);
        sender.send(Vec::from_iter(self.kernel.mapping().map(Event::Map)));
        if self.scope != Scope::NextChild {
            // The side-band records start before the snapshot of `/proc`, so that no change falls between the two.
            self.side_band.iter().try_for_each(Counter::enable)?;
            sender.send(match self.scope.pid() {
                Some(pid) => process_tree::snapshot(process_tree::subtree(pid, &[])),
                None => process_tree::snapshot(process_tree::all_processes()),
            });
            sampling_counters(&events).try_for_each(Counter::enable)?;
        }
        let decoder = Decoder {
            layouts: self.layouts,
            default_layout: Layout::new(EventId(0), &attr::side_band(), Some(HOST)),
            has_one_event: false,
            start_time,
            file: Default::default(),
        };
        let short_threads = self.supplementary_clock.map(ShortThreads::new);
        let drain =
            Drain::new(self.sample_buffers, self.side_band_buffers, decoder, self.scope, short_threads);
        let stop = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let drain = std::thread::Builder::new().name("drain".into()).spawn({
            let (stop, sender) = (stop.clone(), sender.clone());
            move || drain_threads::run(drain, &stop, &sender, self.is_continuous)
        })?;
        Ok(Sampling { events, side_band: self.side_band, stop, drain, sender })
    }
}

impl Sampling {
    /// Disables the counters, and returns once the last event has been sent.
    pub fn stop(self) {
        // Neither call fails on an open descriptor. If one did, the recording would still be worth keeping.
        sampling_counters(&self.events)
            .chain(&self.side_band)
            .try_for_each(Counter::disable)
            .ok_or_log("disable the perf events");
        self.stop.write(1).ok_or_log("tell the drain thread to stop");
        let (mut losses, dropped_samples) = self.drain.join().expect("a thread panicked");

        // The kernel writes a `PERF_RECORD_LOST` only with the next record that fits, so the last loss has none. The
        // counters' own totals include it.
        let lost_samples: Option<u64> = sampling_counters(&self.events).map(Counter::lost).sum();
        let lost_side_band: Option<u64> = self.side_band.iter().map(Counter::lost).sum();
        if let (Some(lost_samples), Some(lost_side_band)) = (lost_samples, lost_side_band) {
            losses.samples = lost_samples + dropped_samples;
            losses.side_band = lost_side_band;
        }

        let mut batch = Vec::new();
        if self.events.iter().any(|event| !event.spec.is_software()) {
            for SampledEvent { spec, counters, .. } in &self.events {
                let running = counters.iter().filter_map(|(counter, _)| counter.time_running());
                // A side-band event needs no hardware counter, so it runs whenever its thread runs on its CPU.
                let enabled = counters.iter().filter_map(|(_, index)| self.side_band[*index].time_running());
                batch.extend(multiplexing_note(&spec.name, running.sum(), enabled.sum()).map(Event::Note));
            }
        }
        batch.push(Event::Losses(losses));
        self.sender.send(batch);
    }
}

/// Returns the current time on the clock of the records. That is `CLOCK_MONOTONIC` without the offset that a time
/// namespace adds to it in callsite's process.
pub(super) fn perf_clock_now() -> u64 {
    // The file is absent if the kernel has no time namespaces. Its lines are `CLOCK SECONDS NANOSECONDS`.
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let monotonic = offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
    let mut numbers = monotonic.split_whitespace().flat_map(str::parse::<i64>);
    let (seconds, nanoseconds) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    let offset = seconds * attr::NANOSECONDS_PER_SECOND as i64 + nanoseconds;
    monotonic_now().saturating_add_signed(-offset)
}

/// Returns a warning if the kernel had to multiplex this event with others on the CPU's counters.
fn multiplexing_note(name: &str, time_running: u64, time_enabled: u64) -> Option<String> {
    (u128::from(time_running) * 100 < u128::from(time_enabled) * MIN_RUNNING_PERCENT).then(|| {
        format!(
            "{name} was counted for only {} of the time, because the CPU has too few counters. The shares are still \
             valid, but the costs are too low. Record fewer events at once.",
            percent(time_running, time_enabled)
        )
    })
}

#[test]
fn a_multiplexed_event_gets_a_warning() {
    assert_eq!(multiplexing_note("cycles", 999, 1000), None);
    assert!(multiplexing_note("cycles", 500, 1000).unwrap().starts_with("cycles was counted for only 50.0%"));
}
