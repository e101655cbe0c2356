//! What happens to a thread at a tick of the sampling timer: a running one is asked to stop, and a blocked one is
//! unwound where it waits.

use super::burst::BurstState;
use super::{Placement, State, StopReason, TIMESLICES_PER_RESTART, Thread};
use crate::events::HeldStack;
use crate::sources::ptrace::address_space::{AddressSpace, UnwindStart};
use crate::sources::ptrace::proc_files::{BlockedAt, ContextSwitches, RunState, SchedStat, ThreadStat};
use crate::sources::ptrace::sink::SampleSink;
use crate::sources::ptrace::timeouts;
use callsite_binary::arch::{HOST, Registers, system_call_of};
use callsite_profile::{StackEnd, Truncation, UnwindError, Wait};
use std::cell::RefCell;
use std::time::Instant;
use syscalls::Sysno;

/// A thread that has run for this many ticks without a sample calls for the extra ticks.
const MISSES_FOR_EXTRA_TICKS: u64 = 4;
/// After running for this many ticks without an unbiased stop, a thread is stopped for its stack wherever it is.
const MAX_TICKS_WITHOUT_TRACED_STACK: u64 = 2;
/// A thread blocks often if it has done so this many times between two ticks, apart from one stop.
const MIN_FREQUENT_WAITS: u64 = 3;
/// Even among many threads, each has all its files in `/proc` read in one period out of this many.
const PERIODS_PER_FULL_POLL: u64 = 16;
/// The ways in which unwinding fails when it needs a register that `/proc` does not give, usually the frame pointer.
const MISSING_REGISTER_ENDS: [StackEnd; 4] = [
    StackEnd::Broken(UnwindError::UnusableRule),
    StackEnd::Broken(UnwindError::FalseReturnAddress),
    StackEnd::Broken(UnwindError::UnmappedCode),
    StackEnd::Truncated(Truncation::OtherStack),
];

/// The result of unwinding a blocked thread without stopping it.
enum BlockedStack {
    Unwound(HeldStack),
    NeedsRegisters,
    /// The thread ran while its stack was being read, or its memory cannot be read.
    Unavailable,
}

impl Thread {
    /// Samples the thread, or asks it to stop for a sample.
    pub fn poll(&mut self, memory: &mut AddressSpace, sink: &mut SampleSink) {
        if !self.may_request_stop() || self.unwind_throttle.is_paused(Instant::now()) {
            return;
        }
        let Some(schedstat) = self.files.schedstat() else { return };
        if schedstat == self.last_seen {
            return self.poll_unchanged(schedstat, sink);
        }
        self.accounting.skip_stall(sink, schedstat);
        let may_start_burst = !self.has_burst_across_call() && self.restarted.is_none();
        let burst =
            sink.bursts.as_mut().and_then(|bursts| bursts.schedule.choose()).filter(|_| may_start_burst);
        if self.needs_only_bursts() {
            return self.poll_for_burst(burst, schedstat, sink);
        }
        if burst.is_none() && sink.is_crowded && self.is_ruled_out(schedstat, sink) {
            // The other counters stay as they were, so that a later tick looks at the thread again.
            self.last_seen.cpu_time = schedstat.cpu_time;
            self.last_active = Instant::now();
            return;
        }
        let Some(stat) = self.files.stat() else { return };
        if self.waits.has_waiting_stack {
            self.accounting.end_wait(sink, schedstat, 1);
        }
        self.accounting.name.clone_from(&stat.name);
        self.faults_at_previous_tick = std::mem::replace(&mut self.faults_at_tick, stat.faults);
        self.last_active = Instant::now();
        match stat.state {
            RunState::Runnable => self.poll_runnable(&stat, schedstat, burst, sink),
            // It is in a ptrace stop that `waitpid` has yet to report.
            RunState::Stopped if !matches!(self.state, State::GroupStop) => return,
            RunState::Blocked | RunState::Stopped => {
                self.waits.first_seen = Some((self.last_active, schedstat.timeslices));
                if sink.clocks.wall.is_some() && !self.sample_blocked(schedstat, memory, sink) {
                    return;
                }
            }
            RunState::Dead => {}
        }
        self.last_seen = schedstat;
    }

    /// Charges wall-clock time to a thread whose counters have not changed. It may have woken without getting a CPU.
    fn poll_unchanged(&mut self, schedstat: SchedStat, sink: &mut SampleSink) {
        if self.accounting.uncharged_ticks(sink) == 0 {
            return;
        }
        if !self.is_runnable() {
            self.accounting.charge_wall(sink);
        } else if self.files.context_switches().is_some_and(|switches| self.is_on_cpu(switches, schedstat)) {
            self.accounting.defer_running(sink, schedstat.cpu_time);
        } else {
            self.accounting.charge_runnable_in_place(sink);
        }
    }

    /// Asks a thread that is on a CPU, or is waiting for one, to stop, if its stack will be of use. `burst` is the CPU
    /// time that its burst stands for, if it has been chosen for one.
    fn poll_runnable(
        &mut self,
        stat: &ThreadStat,
        schedstat: SchedStat,
        burst: Option<u64>,
        sink: &mut SampleSink,
    ) {
        let cpu = stat.cpu;
        let Some(switches) = self.files.context_switches() else { return };
        let blocks_often = switches.voluntary > self.voluntary_switches + MIN_FREQUENT_WAITS;
        self.voluntary_switches = switches.voluntary;
        let placement = if self.is_on_cpu(switches, schedstat) {
            Placement::OnCpu
        } else if sink
            .wakeups
            .iter()
            .any(|wakeup| wakeup.cpu == cpu && wakeup.has_preempted(&mut self.files, blocks_often))
        {
            Placement::Preempted
        } else {
            Placement::Queued
        };
        let missed_ticks = self.accounting.missed_ticks(schedstat.cpu_time, sink);
        if missed_ticks >= MISSES_FOR_EXTRA_TICKS {
            sink.preemptors.note_misses();
        }
        let is_wall_due = self.accounting.uncharged_ticks(sink) > 0;
        let is_wanted = if sink.is_unbiased(placement) {
            !sink.preemptors.tick.is_extra || missed_ticks > 0 || is_wall_due
        } else {
            self.accounting.is_overdue(placement, schedstat.cpu_time, sink)
                || placement == Placement::Queued && is_wall_due
                || self.is_traced_stack_overdue(schedstat, sink)
        };
        let is_wanted = is_wanted || burst.is_some();
        if is_wanted && self.attach(stat, sink) {
            self.burst = burst.map(BurstState::Requested).or(self.burst.take());
            self.request_stop(StopReason::Sample { timeslices: schedstat.timeslices, placement });
        } else if is_wanted {
            // Its time so far must not go to the place of a much later sample.
            self.accounting.skip_cpu(sink, schedstat.cpu_time);
        } else {
            self.accounting.defer_running(sink, schedstat.cpu_time);
        }
        if placement == Placement::Preempted {
            sink.preemptors.release(cpu);
        }
        sink.preemptors.note_use_of(cpu);
    }

    /// Whether the stacks that perf events cannot give need a stop, even one with a biased placement.
    fn is_traced_stack_overdue(&self, schedstat: SchedStat, sink: &SampleSink) -> bool {
        self.chosen_parts.has_stacks()
            && schedstat.cpu_time
                >= self.stops.cpu_time_at_traced_stack + MAX_TICKS_WITHOUT_TRACED_STACK * sink.ticks.period
    }

    /// Whether the thread cannot be sampled at this tick, as far as its `sched` file alone tells.
    /// Among many runnable threads, the tracer gets only a small share of a CPU, and reading all their files in `/proc`
    /// would use that up.
    fn is_ruled_out(&mut self, schedstat: SchedStat, sink: &SampleSink) -> bool {
        let needs_full_poll = sink.clocks.wall.is_some()
            || !sink.preemptors.are_needed()
            || (sink.preemptors.tick.period + u64::from(self.task.tid)).is_multiple_of(PERIODS_PER_FULL_POLL)
            || self.accounting.is_overdue(Placement::OnCpu, schedstat.cpu_time, sink);
        if needs_full_poll {
            return false;
        }
        let left = if sink.wakeups.is_empty() { None } else { self.files.last_update() };
        !sink.wakeups.iter().any(|wakeup| wakeup.coincides_with(left))
    }

    /// A thread is on a CPU if it has been given one more often than it has left one.
    fn is_on_cpu(&self, switches: ContextSwitches, schedstat: SchedStat) -> bool {
        switches.total() < schedstat.timeslices + self.stops.uncounted_timeslices
    }

    /// Takes a wall-clock sample of a blocked thread. Returns false if the next tick has to try again.
    fn sample_blocked(&mut self, schedstat: SchedStat, memory: &mut AddressSpace, sink: &SampleSink) -> bool {
        let Some(mut blocked) = self.files.blocked_at() else {
            memory.warn_if_not_dumpable(self.task, &*sink.unwinder);
            return false;
        };
        blocked.wait = self.program_wait(blocked.wait);
        // A thread that was stopped for its registers, and has only gone back to the same wait, has the same stack.
        let is_stack_known = self.waits.registers_read_at.is_some_and(|(earlier, timeslices)| {
            earlier == blocked && schedstat.timeslices <= timeslices + TIMESLICES_PER_RESTART
        });
        if !is_stack_known {
            match self.unwind_blocked(blocked, schedstat, memory, sink) {
                BlockedStack::Unwound(stack) => {
                    self.accounting.latest_stack = Some(stack);
                    self.waits.has_waiting_stack = true;
                }
                BlockedStack::NeedsRegisters => {
                    self.request_stop(StopReason::ReadRegisters(blocked));
                    return true;
                }
                BlockedStack::Unavailable => return false,
            }
        }
        self.accounting.charge_wall(sink);
        true
    }

    /// What the program waits in. `/proc` may have `reported` another call, which continues the program's own.
    fn program_wait(&self, reported: Wait) -> Wait {
        if matches!(self.state, State::GroupStop) {
            return Wait::Stopped;
        }
        let original = match self.stops.syscall {
            Some(interrupted) if system_call_of(reported) == Some(Sysno::restart_syscall) => {
                Some(interrupted)
            }
            _ => self.restarted.as_ref().and_then(|call| call.original_syscall()),
        };
        original.map_or(reported, |syscall| Wait::Call(syscall.id() as u32))
    }

    /// Whether a blocked thread can be stopped without the program noticing.
    fn may_interrupt(&self, blocked: BlockedAt, schedstat: SchedStat, memory: &mut AddressSpace) -> bool {
        if matches!(self.state, State::GroupStop) {
            return false;
        }
        // Nothing tells how much is left of a timeout that began before callsite attached.
        let began_before_attach = self.waits.timeslices_at_attach == Some(schedstat.timeslices);
        match system_call_of(blocked.wait) {
            Some(syscall) if began_before_attach => {
                timeouts::classify(syscall, blocked.arguments, self.task, memory).timeout().is_none()
            }
            _ => true,
        }
    }

    /// Unwinds from the stack pointer and the instruction pointer alone. The thread may wake at any moment, so the
    /// stack counts only if its counters are still `schedstat` afterwards.
    fn unwind_blocked(
        &mut self,
        blocked: BlockedAt,
        schedstat: SchedStat,
        memory: &mut AddressSpace,
        sink: &SampleSink,
    ) -> BlockedStack {
        let may_interrupt = self.may_interrupt(blocked, schedstat, memory);
        let needs_registers = |end| may_interrupt && MISSING_REGISTER_ENDS.contains(&end);
        let files = RefCell::new(&mut self.files);
        let has_not_run = || files.borrow_mut().schedstat() == Some(schedstat);
        let start = UnwindStart {
            task: self.task,
            instruction_pointer: blocked.instruction_pointer,
            registers: Some(Registers::at(HOST, blocked.stack_pointer, blocked.instruction_pointer)),
            syscall: system_call_of(blocked.wait),
            wait: Some(blocked.wait),
            futex: blocked.futex(),
            is_beside_perf: false,
        };
        match memory.unwind(&start, &*sink.unwinder, &|end| !needs_registers(end) && has_not_run()) {
            Some(Ok(stack)) => BlockedStack::Unwound(stack),
            Some(Err(end)) if needs_registers(end) && has_not_run() => BlockedStack::NeedsRegisters,
            _ => BlockedStack::Unavailable,
        }
    }
}
