//! Turning the time of each thread into samples.
//!
//! Each sample stands for a whole number of sampling periods, so that counts and costs agree in every format. The rest
//! of the time is carried over to the thread's next sample. All times are in nanoseconds.

use super::preemption::TracerSchedule;
use crate::events::{Event, Task, Unwinder, UnwoundSample};
use callsite_profile::text::units::percent;
use callsite_profile::{EventId, StackId};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A thread that no tick has found on a CPU for this many periods of its CPU time is sampled wherever it was preempted.
const MAX_UNCHARGED_PERIODS: u64 = 24;
/// A warning is given if such samples have more than one part in this many of the CPU time.
const PREEMPTED_WARNING_DIVISOR: u64 = 10;

/// The sampling period, and the event of each clock that is being recorded.
#[derive(Clone, Copy)]
pub struct Clocks {
    pub period: u64,
    pub cpu: Option<EventId>,
    pub wall: Option<EventId>,
}

/// Where the samples of all threads go, and the time base that they share.
pub struct SampleSink {
    pub clocks: Clocks,
    /// The time of tick 0.
    pub origin: Instant,
    pub unwinder: Arc<dyn Unwinder>,
    pub tracer: TracerSchedule,
    /// The periods of CPU time that have been charged.
    cpu_periods: u64,
    /// Those of them that were charged to a thread that was waiting for a CPU.
    pub preempted_periods: u64,
    /// The CPU time of the threads that ended without a sample, by thread name. It is added to the first sample of a
    /// new thread with the same name.
    unsampled_cpu_time: FxHashMap<String, u64>,
}

impl SampleSink {
    /// The calling thread must be the tracer.
    pub fn new(clocks: Clocks, origin: Instant, unwinder: Arc<dyn Unwinder>) -> Self {
        Self {
            clocks,
            origin,
            unwinder,
            tracer: TracerSchedule::of_calling_thread(),
            cpu_periods: 0,
            preempted_periods: 0,
            unsampled_cpu_time: FxHashMap::default(),
        }
    }

    /// Returns a warning if much of the CPU time had to be charged to the places where threads were preempted.
    pub fn preemption_warning(&self) -> Option<String> {
        (self.preempted_periods * PREEMPTED_WARNING_DIVISOR > self.cpu_periods).then(|| {
            format!(
                "callsite could not get a CPU while the program ran, so {} of the CPU time is charged to the places \
                 where the program was preempted. System calls get too much of it. Give callsite one more core.",
                percent(self.preempted_periods, self.cpu_periods)
            )
        })
    }

    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    /// The time of the next tick. It is at a random point of the next period, because each stop changes when a thread
    /// gets a CPU, and regular ticks would fall into step with its timeslices.
    pub fn next_tick(&self) -> Instant {
        let period = self.clocks.period;
        self.origin + Duration::from_nanos((self.current_tick() + 1) * period + fastrand::u64(..period))
    }

    /// The number of whole periods since the origin.
    pub fn current_tick(&self) -> u64 {
        self.now() / self.clocks.period
    }
}

/// How much of one thread's time has been charged to stacks.
pub struct TimeAccounting {
    task: Task,
    pub name: String,
    /// The name that was last sent to the next stage.
    sent_name: Option<String>,
    /// The thread's CPU time at which its next period will be complete.
    next_cpu_sample: u64,
    cpu_time_at_start: u64,
    /// The tick up to which wall-clock time has been charged.
    charged_tick: u64,
    /// The stack to which wall-clock time is charged.
    pub latest_stack: Option<StackId>,
    /// The stack of the latest CPU sample, which also gets the CPU time that is left when the thread ends.
    latest_cpu_stack: Option<StackId>,
}

impl TimeAccounting {
    pub fn new(task: Task, cpu_time_at_start: u64, sink: &SampleSink) -> Self {
        Self {
            task,
            name: String::new(),
            sent_name: None,
            // The first period has a random length, so that even a short thread is sampled in proportion to its time.
            next_cpu_sample: cpu_time_at_start + fastrand::u64(1..=sink.clocks.period),
            cpu_time_at_start,
            charged_tick: sink.current_tick(),
            latest_stack: None,
            latest_cpu_stack: None,
        }
    }

    /// Sends a sample that stands for `periods` periods, if its clock is being recorded.
    fn emit(&mut self, sink: &SampleSink, event: Option<EventId>, stack: StackId, periods: u64, time: u64) {
        let Some(event) = event else { return };
        if periods == 0 {
            return;
        }
        let mut events = Vec::with_capacity(1);
        if self.sent_name.as_ref() != Some(&self.name) {
            self.sent_name = Some(self.name.clone());
            events.push(Event::Name { task: self.task, name: self.name.clone() });
        }
        events.push(Event::UnwoundSample(UnwoundSample {
            task: self.task,
            time,
            event,
            stack,
            count: periods,
            weight: periods * sink.clocks.period,
        }));
        sink.unwinder.take(events);
    }

    /// Whether the thread has run so little that it could still end without a sample. Only such a thread resembles
    /// those that did, and may take over their time.
    fn is_new(&self, cpu_time: u64, sink: &SampleSink) -> bool {
        self.latest_cpu_stack.is_none()
            && cpu_time.saturating_sub(self.cpu_time_at_start) < 2 * sink.clocks.period
    }

    /// Whether `charge_cpu` would have at least one period to charge.
    pub fn is_cpu_due(&self, cpu_time: u64, sink: &SampleSink) -> bool {
        let unsampled = sink.unsampled_cpu_time.get(&self.name).copied().unwrap_or(0);
        let inherits_a_period = unsampled >= sink.clocks.period && self.is_new(cpu_time, sink);
        sink.clocks.cpu.is_some() && (cpu_time >= self.next_cpu_sample || inherits_a_period)
    }

    /// The periods of CPU time that the thread has completed, and that have not been charged.
    pub fn due_periods(&self, cpu_time: u64, sink: &SampleSink) -> u64 {
        (cpu_time + sink.clocks.period).saturating_sub(self.next_cpu_sample) / sink.clocks.period
    }

    /// Whether so much CPU time is uncharged that the thread must be sampled even if it is not on a CPU.
    pub fn is_overdue(&self, cpu_time: u64, sink: &SampleSink) -> bool {
        sink.clocks.cpu.is_some() && self.due_periods(cpu_time, sink) >= MAX_UNCHARGED_PERIODS
    }

    /// Charges to `stack` the periods that the thread has completed, now that it has used `cpu_time` in all.
    pub fn charge_cpu(&mut self, sink: &mut SampleSink, stack: StackId, cpu_time: u64) {
        let period = sink.clocks.period;
        let mut periods = self.due_periods(cpu_time, sink);
        self.next_cpu_sample += periods * period;
        if self.is_new(cpu_time, sink)
            && let Some(unsampled) = sink.unsampled_cpu_time.get_mut(&self.name)
        {
            periods += *unsampled / period;
            *unsampled %= period;
        }
        self.latest_cpu_stack = Some(stack);
        sink.cpu_periods += periods;
        self.emit(sink, sink.clocks.cpu, stack, periods, sink.now());
    }

    /// The ticks of the wall clock that have yet to be charged. There are none if that clock is not being recorded.
    pub fn uncharged_ticks(&self, sink: &SampleSink) -> u64 {
        if sink.clocks.wall.is_some() { sink.current_tick().saturating_sub(self.charged_tick) } else { 0 }
    }

    /// Charges all uncharged ticks to the latest stack.
    pub fn charge_wall(&mut self, sink: &SampleSink) {
        self.charge_wall_except(sink, 0);
    }

    /// Charges the uncharged ticks to the latest stack, but leaves the last `kept_ticks` for the next one.
    pub fn charge_wall_except(&mut self, sink: &SampleSink, kept_ticks: u64) {
        let Some(stack) = self.latest_stack else { return };
        let ticks = self.uncharged_ticks(sink).saturating_sub(kept_ticks);
        self.charged_tick += ticks;
        self.emit(sink, sink.clocks.wall, stack, ticks, self.charged_tick * sink.clocks.period);
    }

    /// Charges all the time that is left when the thread ends.
    pub fn finish(&mut self, sink: &mut SampleSink, cpu_time: u64) {
        self.charge_wall(sink);
        if let Some(stack) = self.latest_cpu_stack {
            self.charge_cpu(sink, stack, cpu_time);
        } else if sink.clocks.cpu.is_some() {
            *sink.unsampled_cpu_time.entry(self.name.clone()).or_default() +=
                cpu_time.saturating_sub(self.cpu_time_at_start);
        }
        self.latest_stack = None;
        self.latest_cpu_stack = None;
        self.cpu_time_at_start = cpu_time;
    }
}
