//! The counters of the supplementary clock, which stay disabled until they are needed.

use super::super::counter::{ALL_THREADS, Counter};
use super::super::layout::Layout;
use super::super::plan::Oversampling;
use super::super::ring_buffer::RingBuffer;
use crate::process::Scope;
use callsite_binary::arch::HOST;
use callsite_profile::EventId;
use callsite_profile::logging::LogError;
use nix::sched::sched_getaffinity;
use nix::unistd::Pid;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use std::io;
use std::os::fd::AsFd;

pub struct SupplementaryClock {
    /// The event of the primary clock, which this clock's samples count towards too.
    pub event: EventId,
    /// This is `None` for CPU-wide counters, which have the period and the stack size of the primary clock.
    pub oversampling: Option<Oversampling>,
    /// The counter that writes to each buffer, if there is one, and its ID.
    counters: Vec<Option<(Counter, u64)>>,
    /// The layout of the samples. Their weight is the primary clock's period, because oversampled ones are thinned out.
    layout: Layout,
}

impl SupplementaryClock {
    /// Opens the better kind of clock that the kernel allows, for a primary clock with these attributes.
    ///
    /// A CPU-wide counter does not restart with each thread, so it has no bias. Without permission for that, an inherited
    /// counter with a shorter period has a smaller one. That kind is opened only for a new program, because an attached
    /// one would need another file descriptor for each thread and CPU.
    pub fn open(
        event: EventId,
        primary: perf_event_attr,
        oversampling: Option<Oversampling>,
        scope: Scope,
        cpus: &[u32],
        buffers: &[RingBuffer],
    ) -> Option<Self> {
        if scope == Scope::Machine {
            return None;
        }
        let open_all = |attr, tid, is_wanted: &dyn Fn(u32) -> bool| -> io::Result<Vec<_>> {
            let open = |cpu, buffer: &RingBuffer| {
                let counter = Counter::open(attr, tid, cpu)?;
                counter.set_output(buffer.as_fd())?;
                counter.id().map(|id| (counter, id))
            };
            let pairs = cpus.iter().zip(buffers);
            pairs.map(|(&cpu, buffer)| is_wanted(cpu).then(|| open(cpu, buffer)).transpose()).collect()
        };
        let layout = Layout::new(event, &primary, Some(HOST));
        // CPU-wide counters interrupt other programs too, so they stay off the CPUs that this one may not use.
        let affinity = sched_getaffinity(Pid::from_raw(scope.pid().unwrap_or(0) as i32))
            .ok_or_log("read the program's CPU affinity");
        let is_usable = |cpu| affinity.is_none_or(|set| set.is_set(cpu as usize) == Ok(true));
        if let Some(counters) =
            open_all(cpu_wide(primary), ALL_THREADS, &is_usable).ok_or_log("open a CPU-wide clock")
        {
            return Some(Self { event, oversampling: None, counters, layout });
        }
        let attr = oversampled(primary, oversampling.filter(|_| scope == Scope::NextChild)?);
        let counters = open_all(attr, 0, &|_| true).ok_or_log("open a clock with a shorter period")?;
        Some(Self { event, oversampling, counters, layout })
    }

    pub fn buffer_count(&self) -> usize {
        self.counters.len()
    }

    /// The ID of the counter that writes to this buffer.
    pub fn id(&self, buffer: usize) -> Option<u64> {
        self.counters.get(buffer)?.as_ref().map(|(_, id)| *id)
    }

    /// The layout of each counter's records, with the counter's ID.
    pub fn layouts(&self) -> impl Iterator<Item = (u64, Layout)> {
        self.counters.iter().flatten().map(|(_, id)| (*id, self.layout))
    }

    /// Enables or disables the counters and their inherited copies. Returns whether that succeeded.
    pub fn set_enabled(&self, is_enabled: bool) -> bool {
        let switch = if is_enabled { Counter::enable } else { Counter::disable };
        let result = self.counters.iter().flatten().try_for_each(|(counter, _)| switch(counter));
        result.ok_or_log("switch the supplementary clock").is_some()
    }
}

fn cpu_wide(mut attr: perf_event_attr) -> perf_event_attr {
    attr.config = sys::PERF_COUNT_SW_CPU_CLOCK.into();
    attr.set_inherit(0);
    attr.set_exclude_idle(1);
    attr
}

fn oversampled(mut attr: perf_event_attr, oversampling: Oversampling) -> perf_event_attr {
    attr.sample_period /= oversampling.factor;
    attr.sample_stack_user = oversampling.stack_size;
    attr
}
