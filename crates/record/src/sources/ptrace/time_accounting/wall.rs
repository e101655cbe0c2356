//! Charging a thread's wall-clock time as running, runnable or blocked.
//!
//! Each tick goes to the state in which it finds the thread. The tracer needs a CPU too, so what it sees on a busy
//! machine is biased, and the kernel's counts of running and runnable time correct it.

use super::TimeAccounting;
use crate::events::{HeldStack, Leaf};
use crate::sources::ptrace::proc_files::SchedStat;
use crate::sources::ptrace::sink::SampleSink;
use callsite_profile::Wait;

/// While a thread does not block, its runnable time may differ from the kernel's count by this many periods.
const RUN_DELAY_MARGIN: i64 = 4;

/// By how many whole periods one of the kernel's counters is ahead of the time that has been counted.
fn owed_ticks(counter: u64, counted: u64, sink: &SampleSink) -> i64 {
    counter.wrapping_sub(counted) as i64 / sink.clocks.period as i64
}

impl TimeAccounting {
    /// Leaves out the wall-clock time so far.
    pub fn restart_wall(&mut self, sink: &SampleSink) {
        self.charged_tick = sink.wall_tick();
    }

    /// The ticks of the wall clock that have yet to be charged. There are none if that clock is not being recorded.
    pub fn uncharged_ticks(&self, sink: &SampleSink) -> u64 {
        if sink.clocks.wall.is_some() { sink.wall_tick().saturating_sub(self.charged_tick) } else { 0 }
    }

    fn emit_wall(&mut self, sink: &SampleSink, stack: HeldStack, ticks: u64) {
        self.emit(sink, sink.clocks.wall, stack, ticks, self.charged_tick * sink.clocks.period);
    }

    /// Charges all uncharged ticks to the latest stack.
    pub fn charge_wall(&mut self, sink: &SampleSink) {
        self.charge_latest_stack(sink, self.uncharged_ticks(sink));
    }

    fn charge_latest_stack(&mut self, sink: &SampleSink, ticks: u64) {
        let Some(stack) = self.latest_stack.clone() else { return };
        self.charged_tick += ticks;
        self.emit_wall(sink, stack, ticks);
    }

    /// Leaves out the time for which a thread was blocked during a stall of the tracer. The thread has run since it was last
    /// seen, so it may have been in any number of waits.
    pub fn skip_stall(&mut self, sink: &mut SampleSink, schedstat: SchedStat) {
        let stalled = sink.stall.end.saturating_sub(sink.stall.start.max(self.charged_tick));
        let owed = |counter, counted| owed_ticks(counter, counted, sink).max(0) as u64;
        let active = owed(schedstat.cpu_time, self.counted.cpu_time)
            + owed(schedstat.run_delay, self.counted.run_delay);
        let blocked = stalled.min(self.uncharged_ticks(sink)).saturating_sub(active);
        self.charged_tick += blocked;
        sink.unseen_ticks += blocked;
    }

    /// Divides the uncharged ticks of a thread that has left the wait in its latest stack, perhaps long ago. The wait
    /// gets those in which the thread was neither runnable nor running. The last `kept_ticks` stay uncharged.
    pub fn end_wait(&mut self, sink: &SampleSink, schedstat: SchedStat, kept_ticks: u64) {
        let ticks = self.uncharged_ticks(sink).saturating_sub(kept_ticks);
        let owed = |counter, counted| owed_ticks(counter, counted, sink).max(0) as u64;
        let running = owed(schedstat.cpu_time, self.counted.cpu_time).min(ticks);
        let runnable = owed(schedstat.run_delay, self.counted.run_delay).min(ticks - running);
        self.charge_latest_stack(sink, ticks - running - runnable);
        self.charge_runnable_ticks(sink, runnable);
        self.defer(sink, running);
    }

    /// Keeps the present tick for the next stack in which the thread runs, with the earlier ones in which it has run.
    pub fn defer_running(&mut self, sink: &SampleSink, cpu_time: u64) {
        let owed = owed_ticks(cpu_time, self.counted.cpu_time, sink).max(1) as u64;
        self.defer(sink, self.uncharged_ticks(sink).min(owed));
    }

    fn defer(&mut self, sink: &SampleSink, ticks: u64) {
        self.charged_tick += ticks;
        self.deferred_ticks += ticks;
        self.counted.cpu_time = self.counted.cpu_time.wrapping_add(ticks * sink.clocks.period);
    }

    /// Charges the deferred ticks to a stack in which the thread runs.
    pub fn charge_running(&mut self, sink: &mut SampleSink, stack: HeldStack) {
        if sink.clocks.wall.is_none() {
            return;
        }
        if self.latest_running_stack.replace(stack.clone()).is_none() {
            sink.pools.add_running_stack(self.pool_key(), stack.clone());
        }
        self.emit_deferred(sink, stack);
    }

    fn emit_deferred(&mut self, sink: &mut SampleSink, stack: HeldStack) {
        let ticks = std::mem::take(&mut self.deferred_ticks);
        if sink.clocks.cpu.is_none() {
            sink.cpu_periods += ticks;
        }
        self.emit_wall(sink, stack, ticks);
    }

    /// Divides the uncharged ticks of a thread that has stopped in its latest stack, and was not blocked in them.
    pub fn divide_at_stop(&mut self, sink: &SampleSink, was_queued: bool, schedstat: SchedStat) {
        let owed = owed_ticks(schedstat.run_delay, self.counted.run_delay, sink);
        let ticks = if was_queued { owed + RUN_DELAY_MARGIN } else { owed - RUN_DELAY_MARGIN };
        self.charge_runnable_ticks(sink, self.uncharged_ticks(sink).min(ticks.max(0) as u64));
        if !was_queued || owed_ticks(schedstat.cpu_time, self.counted.cpu_time, sink) > 0 {
            self.defer_running(sink, schedstat.cpu_time);
        }
        // In the rest, the thread has waited for a CPU, or in its stop for the tracer to get one.
        self.charge_runnable_in_place(sink);
    }

    /// Charges all uncharged ticks as runnable, for a thread that has not moved from the latest stack.
    pub fn charge_runnable_in_place(&mut self, sink: &SampleSink) {
        self.charge_runnable_ticks(sink, self.uncharged_ticks(sink));
    }

    fn charge_runnable_ticks(&mut self, sink: &SampleSink, ticks: u64) {
        let Some(stack) = self.latest_stack.clone().filter(|_| ticks > 0) else { return };
        self.charged_tick += ticks;
        self.counted.run_delay = self.counted.run_delay.wrapping_add(ticks * sink.clocks.period);
        self.emit_wall(sink, sink.unwinder.with_leaf(&stack, Leaf::Wait(Wait::Runnable)), ticks);
    }

    pub(super) fn finish_wall(&mut self, sink: &mut SampleSink, schedstat: SchedStat) {
        if sink.clocks.wall.is_none() {
            return;
        }
        self.end_wait(sink, schedstat, 0);
        let of_namesake = sink.pools.any_running_stack(&self.pool_key());
        if let Some(stack) = self.latest_running_stack.clone().or(of_namesake).or(self.latest_stack.clone()) {
            self.emit_deferred(sink, stack);
        }
    }
}
