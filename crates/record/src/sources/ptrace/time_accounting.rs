//! Turning the time of each thread into samples.
//!
//! Each sample stands for a whole number of sampling periods, so that counts and costs agree in every format. The rest
//! of the time is carried over to the thread's next sample. All times are in nanoseconds.

use super::proc_files::SchedStat;
use super::sink::{Coverage, SampleSink};
use super::thread::Placement;
use crate::events::{Event, Leaf, Task, UnwoundSample};
use callsite_profile::{EventId, StackId, Wait};

/// A thread's runnable time may differ from the kernel's count of it by this many periods. Within that margin, each tick
/// goes to the state in which it found the thread.
const RUN_DELAY_MARGIN: i64 = 4;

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
    /// The ticks in which the thread ran but could not be sampled. The next stack in which it runs gets them.
    deferred_ticks: u64,
    /// The latest such stack.
    latest_running_stack: Option<StackId>,
    /// The thread's `run_delay` at the start, plus the time that has been charged as runnable.
    charged_run_delay: u64,
}

impl TimeAccounting {
    pub fn new(task: Task, at_start: SchedStat, sink: &SampleSink) -> Self {
        Self {
            task,
            name: String::new(),
            sent_name: None,
            // The first period has a random length, so that even a short thread is sampled in proportion to its time.
            next_cpu_sample: at_start.cpu_time + fastrand::u64(1..=sink.clocks.period),
            cpu_time_at_start: at_start.cpu_time,
            charged_tick: sink.ticks.current_period(),
            latest_stack: None,
            latest_cpu_stack: None,
            deferred_ticks: 0,
            latest_running_stack: None,
            charged_run_delay: at_start.run_delay,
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

    /// How many whole tick periods of CPU time the thread has used since it was last due a sample.
    pub fn missed_ticks(&self, cpu_time: u64, sink: &SampleSink) -> u64 {
        match sink.clocks.cpu {
            Some(_) => self.due_periods(cpu_time, sink) * sink.clocks.period / sink.ticks.period,
            None => self.deferred_ticks,
        }
    }

    /// Whether so much of the thread's work is uncharged that it must be sampled even with this biased placement.
    pub fn is_overdue(&self, placement: Placement, cpu_time: u64, sink: &SampleSink) -> bool {
        let allowance = sink.uncharged_allowance(placement);
        match sink.clocks.cpu {
            Some(_) => cpu_time >= self.next_cpu_sample + allowance,
            None => self.deferred_ticks * sink.clocks.period > allowance,
        }
    }

    /// Takes the periods that the thread has completed, and returns those for the present sample. After missed ticks, the
    /// first half of the gap is nearer to the previous sample, which gets it.
    fn take_due_periods(&mut self, sink: &mut SampleSink, cpu_time: u64) -> u64 {
        let periods = self.due_periods(cpu_time, sink);
        self.next_cpu_sample += periods * sink.clocks.period;
        sink.cpu_periods += periods;
        let earlier_periods = periods.saturating_sub(sink.ticks.period / sink.clocks.period) / 2;
        match self.latest_cpu_stack {
            Some(stack) => self.emit(sink, sink.clocks.cpu, stack, earlier_periods, sink.ticks.now()),
            None if sink.coverage == Coverage::SystemTime => {}
            None => return periods,
        }
        periods - earlier_periods
    }

    /// Charges to `stack` the periods that the thread has completed, now that it has used `cpu_time` in all.
    pub fn charge_cpu(&mut self, sink: &mut SampleSink, stack: StackId, cpu_time: u64) {
        let period = sink.clocks.period;
        let mut periods = self.take_due_periods(sink, cpu_time);
        if self.is_new(cpu_time, sink)
            && let Some(unsampled) = sink.unsampled_cpu_time.get_mut(&self.name)
        {
            periods += *unsampled / period;
            sink.cpu_periods += *unsampled / period;
            *unsampled %= period;
        }
        self.latest_cpu_stack = Some(stack);
        self.emit(sink, sink.clocks.cpu, stack, periods, sink.ticks.now());
    }

    /// Leaves out the periods that the thread has completed.
    pub fn skip_cpu(&mut self, sink: &mut SampleSink, cpu_time: u64) {
        self.take_due_periods(sink, cpu_time);
        self.latest_cpu_stack = None;
    }

    /// The ticks of the wall clock that have yet to be charged. There are none if that clock is not being recorded.
    pub fn uncharged_ticks(&self, sink: &SampleSink) -> u64 {
        if sink.clocks.wall.is_some() {
            sink.ticks.current_period().saturating_sub(self.charged_tick)
        } else {
            0
        }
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

    /// Keeps the uncharged ticks for the next stack in which the thread runs.
    pub fn defer_running(&mut self, sink: &SampleSink) {
        let ticks = self.uncharged_ticks(sink);
        self.charged_tick += ticks;
        self.deferred_ticks += ticks;
    }

    /// Charges the deferred ticks to a stack in which the thread runs.
    pub fn charge_running(&mut self, sink: &SampleSink, stack: StackId) {
        let ticks = std::mem::take(&mut self.deferred_ticks);
        self.latest_running_stack = Some(stack);
        self.emit(sink, sink.clocks.wall, stack, ticks, self.charged_tick * sink.clocks.period);
    }

    /// Charges to the latest stack those of the uncharged ticks in which the thread waited for a CPU. The tracer needs a
    /// CPU too, so what it sees on a busy machine is not a fair sample, and the kernel's `run_delay` corrects it.
    pub fn charge_runnable(&mut self, sink: &SampleSink, was_queued: bool, run_delay: u64) {
        let owed = (run_delay as i64 - self.charged_run_delay as i64) / sink.clocks.period as i64;
        let ticks = if was_queued { owed + RUN_DELAY_MARGIN } else { owed - RUN_DELAY_MARGIN };
        self.charge_runnable_ticks(sink, self.uncharged_ticks(sink).min(ticks.max(0) as u64));
    }

    /// Charges all uncharged ticks as runnable, for a thread that has not moved from the latest stack.
    pub fn charge_runnable_in_place(&mut self, sink: &SampleSink) {
        self.charge_runnable_ticks(sink, self.uncharged_ticks(sink));
    }

    fn charge_runnable_ticks(&mut self, sink: &SampleSink, ticks: u64) {
        let Some(stack) = self.latest_stack.filter(|_| ticks > 0) else { return };
        let stack = sink.unwinder.with_leaf(stack, Leaf::Wait(Wait::Runnable));
        self.charged_tick += ticks;
        self.charged_run_delay += ticks * sink.clocks.period;
        self.emit(sink, sink.clocks.wall, stack, ticks, self.charged_tick * sink.clocks.period);
    }

    /// Charges all the time that is left when the thread ends.
    pub fn finish(&mut self, sink: &mut SampleSink, cpu_time: u64) {
        self.charge_wall(sink);
        if let Some(stack) = self.latest_running_stack.or(self.latest_stack) {
            self.charge_running(sink, stack);
        }
        if sink.coverage == Coverage::SystemTime {
            // Nothing tells how much of the rest was system time.
            return;
        }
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
