//! Charging a thread's CPU time. The kernel counts that time exactly, and the samples only say where it goes.

use super::{CpuStack, TimeAccounting};
use crate::sources::ptrace::sink::SampleSink;

impl TimeAccounting {
    /// The periods of CPU time that the thread has completed, and that have not been charged.
    pub fn due_periods(&self, cpu_time: u64, sink: &SampleSink) -> u64 {
        (cpu_time + sink.clocks.period).saturating_sub(self.next_cpu_sample) / sink.clocks.period
    }

    /// Whether `charge_cpu` would have at least one period to charge.
    pub fn is_cpu_due(&self, cpu_time: u64, sink: &SampleSink) -> bool {
        let inherits = self.latest_cpu_sample.is_none() && sink.pools.has_cpu_time(&self.pool_key());
        sink.clocks.cpu.is_some() && (cpu_time >= self.next_cpu_sample || inherits)
    }

    /// Leaves out the periods that the thread has completed, and returns their number.
    pub fn skip_cpu(&mut self, sink: &SampleSink, cpu_time: u64) -> u64 {
        let periods = self.due_periods(cpu_time, sink);
        self.next_cpu_sample += periods * sink.clocks.period;
        periods
    }

    /// Charges to `stack` the periods that the thread has completed, now that it has used `cpu_time` in all.
    pub fn charge_cpu(&mut self, sink: &mut SampleSink, stack: CpuStack, cpu_time: u64) {
        let mut periods = self.skip_cpu(sink, cpu_time);
        match self.latest_cpu_sample.replace(stack.clone()) {
            None => periods += sink.pools.inherit(self.pool_key(), self.task, stack.clone()),
            // After missed ticks, the first half of the gap is nearer to the previous sample.
            Some(previous) => {
                let earlier_periods = periods.saturating_sub(sink.ticks.period / sink.clocks.period) / 2;
                self.emit_cpu(sink, previous, earlier_periods);
                periods -= earlier_periods;
            }
        }
        self.emit_cpu(sink, stack, periods);
    }

    pub(super) fn emit_cpu(&mut self, sink: &mut SampleSink, stack: CpuStack, periods: u64) {
        sink.cpu_periods += periods;
        if let Some(stack) = stack {
            self.emit(sink, sink.clocks.cpu, stack, periods, sink.ticks.now());
        }
    }

    pub(super) fn finish_cpu(&mut self, sink: &mut SampleSink, cpu_time: u64) {
        let periods = self.skip_cpu(sink, cpu_time);
        match self.latest_cpu_sample.clone() {
            Some(stack) => self.emit_cpu(sink, stack, periods),
            None if sink.clocks.cpu.is_some() => sink.pools.add(self.pool_key(), periods),
            None => {}
        }
    }
}
