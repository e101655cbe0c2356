//! Turning the time of each thread into samples. `cpu` does so for CPU time and `wall` for wall-clock time, and `pool`
//! keeps the time of the threads that end without a sample.
//!
//! Each sample stands for a whole number of sampling periods, so that counts and costs agree in every format. The rest
//! of the time is carried over to the thread's next sample. All times are in nanoseconds.

mod cpu;
mod pool;
mod wall;

pub use pool::Pools;

use super::proc_files::SchedStat;
use super::sink::SampleSink;
use super::thread::Placement;
use crate::events::{Event, HeldStack, Task, UnwoundSample};
use callsite_profile::EventId;

/// The stack that gets the time of a CPU sample. It is `None` for user time that perf events have sampled already.
pub type CpuStack = Option<HeldStack>;

/// How much of one thread's time has been charged to stacks.
pub struct TimeAccounting {
    task: Task,
    pub name: String,
    /// The name that was last sent to the next stage.
    sent_name: Option<String>,
    /// The thread's CPU time at which its next period will be complete.
    next_cpu_sample: u64,
    /// The latest CPU sample, which also gets the CPU time that is left when the thread ends.
    latest_cpu_sample: Option<CpuStack>,
    /// The tick up to which wall-clock time has been charged.
    charged_tick: u64,
    /// The stack to which wall-clock time is charged.
    pub latest_stack: Option<HeldStack>,
    /// The ticks in which the thread ran but could not be sampled. The next stack in which it runs gets them.
    deferred_ticks: u64,
    /// The latest such stack.
    latest_running_stack: Option<HeldStack>,
    /// The thread's counters at the start, plus the wall-clock time that has been counted as running and as runnable.
    counted: SchedStat,
}

impl TimeAccounting {
    pub fn new(task: Task, at_start: SchedStat, sink: &SampleSink) -> Self {
        // The first period has a random length, so that even a short thread is sampled in proportion to its time.
        let head_start = || fastrand::u64(..sink.clocks.period);
        Self {
            task,
            name: String::new(),
            sent_name: None,
            next_cpu_sample: at_start.cpu_time + sink.clocks.period - head_start(),
            latest_cpu_sample: None,
            charged_tick: sink.wall_tick(),
            latest_stack: None,
            deferred_ticks: 0,
            latest_running_stack: None,
            counted: SchedStat {
                cpu_time: at_start.cpu_time.wrapping_sub(head_start()),
                run_delay: at_start.run_delay.wrapping_sub(head_start()),
                ..at_start
            },
        }
    }

    /// Sends a sample that stands for `periods` periods, if its clock is being recorded.
    fn emit(&mut self, sink: &SampleSink, event: Option<EventId>, stack: HeldStack, periods: u64, time: u64) {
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

    /// The nanoseconds for which the thread has run since its latest sample, in whole periods.
    fn uncharged_work(&self, cpu_time: u64, sink: &SampleSink) -> u64 {
        let periods =
            if sink.clocks.cpu.is_some() { self.due_periods(cpu_time, sink) } else { self.deferred_ticks };
        periods * sink.clocks.period
    }

    /// At how many ticks the thread should have had a sample since its latest one.
    pub fn missed_ticks(&self, cpu_time: u64, sink: &SampleSink) -> u64 {
        self.uncharged_work(cpu_time, sink) / sink.ticks.period
    }

    /// Whether so much of the thread's work is uncharged that it must be sampled even with this biased placement.
    pub fn is_overdue(&self, placement: Placement, cpu_time: u64, sink: &SampleSink) -> bool {
        self.uncharged_work(cpu_time, sink) > sink.uncharged_allowance(placement)
    }

    /// Charges all the time that is left when the thread ends.
    pub fn finish(&mut self, sink: &mut SampleSink, schedstat: SchedStat) {
        self.finish_wall(sink, schedstat);
        self.finish_cpu(sink, schedstat.cpu_time);
    }
}
