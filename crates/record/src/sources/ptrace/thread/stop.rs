//! What happens when a thread stops: it is sampled if a sample is due, its system call is repaired, and it is resumed.

use super::{Placement, State, StopReason, Thread, UNWIND_TIME_DIVISOR};
use crate::events::HeldStack;
use crate::sources::ptrace::address_space::{AddressSpace, UnwindStart};
use crate::sources::ptrace::proc_files::{BlockedAt, SchedStat};
use crate::sources::ptrace::requests::{Stop, Tracee};
use crate::sources::ptrace::restart::Interruption;
use crate::sources::ptrace::sink::{Coverage, SampleSink};
use crate::sources::ptrace::user_regs::UserRegs;
use std::time::Instant;
use syscalls::Sysno;

impl Thread {
    /// Takes the sample that is due, and resumes the thread. `is_detaching` says that the recording is ending.
    pub fn handle_stop(
        &mut self,
        stop: Stop,
        memory: &mut AddressSpace,
        sink: &mut SampleSink,
        is_detaching: bool,
    ) {
        let tracee = Tracee(self.task.tid);
        let reason = match self.state {
            State::StopRequested(reason) => Some(reason),
            _ => None,
        };
        let mut next_state = if stop == Stop::Group { State::GroupStop } else { State::Running };
        self.stops.expected_switches += 1;

        // A thread that has just been killed has no registers to read.
        if let Some(regs) = tracee.registers() {
            let schedstat = self.schedstat();
            self.note_stop(&regs, schedstat);
            if let Some(reason) = reason
                && !matches!(stop, Stop::Exec | Stop::Exit)
                && !regs.is_new_thread()
            {
                match reason {
                    StopReason::Sample { timeslices, placement } => {
                        let has_woken = self.has_just_woken(&regs, timeslices, schedstat)
                            && placement != Placement::Preempted;
                        let placement = if has_woken { None } else { Some(placement) };
                        self.sample_runnable(placement, &regs, schedstat, memory, sink);
                    }
                    StopReason::ReadRegisters(blocked) => {
                        self.sample_woken(blocked, &regs, schedstat, memory, sink);
                    }
                    StopReason::AvoidSignal | StopReason::RestartedCall | StopReason::Burst => {}
                }
            }
            // Until the thread has had a CPU again, it is where this stop left it, which says nothing about its work.
            // A group-stop is different: it is a wait, which the next tick has to see.
            if stop != Stop::Group {
                self.last_seen = schedstat;
            }
            self.last_active = Instant::now();
            self.sample_clone_or_exit(stop, &regs, memory, sink);

            let interruption = Interruption {
                task: self.task,
                stop,
                regs,
                memory,
                blocked_since: self.blocked_since(schedstat),
                was_running: matches!(
                    reason,
                    Some(StopReason::Sample { .. } | StopReason::AvoidSignal | StopReason::Burst)
                ),
                is_detaching,
            };
            let outcome = interruption.hide(self.restarted.take());
            self.restarted = outcome.restarted;
            if outcome.is_stop_requested {
                next_state = State::StopRequested(StopReason::RestartedCall);
            }
            // The call may just have been given another result.
            if self.burst.is_some()
                && let Some(regs) = tracee.registers()
            {
                next_state = self.advance_burst(stop, &regs, memory, sink).unwrap_or(next_state);
            }
        }

        if !matches!(self.state, State::Exiting) {
            self.state = next_state;
        }
        let stops_at_syscalls = self.restarted.is_some() || self.has_burst_across_call();
        let signal = if let Stop::SignalDelivery(signal) = stop { Some(signal) } else { None };
        if !stops_at_syscalls && self.detach(signal) {
            self.state = State::Running;
            return;
        }
        match stop {
            Stop::Group => tracee.listen(),
            Stop::Exit => {
                self.finish(sink);
                tracee.resume(None, stops_at_syscalls);
            }
            _ => tracee.resume(signal, stops_at_syscalls),
        }
    }

    fn note_stop(&mut self, regs: &UserRegs, schedstat: SchedStat) {
        self.stops.timeslices = Some(schedstat.timeslices);
        if let Some(syscall) = regs.syscall()
            && syscall != Sysno::restart_syscall
        {
            self.stops.syscall = Some(syscall);
        }
    }

    /// When the thread was first seen blocked, if its only timeslice since was the one that brought it to this stop.
    fn blocked_since(&self, schedstat: SchedStat) -> Option<Instant> {
        let (since, timeslices) = self.waits.first_seen?;
        (schedstat.timeslices == timeslices + 1).then_some(since)
    }

    /// Samples a thread that a tick found runnable, if either clock has a whole period to charge. There is no
    /// `placement` if the thread had only just woken.
    fn sample_runnable(
        &mut self,
        placement: Option<Placement>,
        regs: &UserRegs,
        schedstat: SchedStat,
        memory: &mut AddressSpace,
        sink: &mut SampleSink,
    ) {
        // The part of the thread's CPU time that may be charged to this stack, if any may.
        let chargeable = placement.and_then(|placement| self.chargeable_cpu_time(placement, schedstat, sink));
        let (is_working_here, cpu_time) = (chargeable.is_some(), chargeable.unwrap_or(0));
        let is_in_kernel = is_working_here && self.was_in_kernel(regs, memory);
        if is_in_kernel {
            sink.preemptors.note_stop_in_kernel();
        }
        let is_cpu_due = is_working_here && self.accounting.is_cpu_due(cpu_time, sink);
        // `Event::TracedForSystemTime` explains why a stop with the resume flag set is not left to perf events.
        let is_own_system_time = self.chosen_parts.system_time && (is_in_kernel || regs.has_resume_flag());
        if matches!(sink.coverage, Coverage::BesidePerf(_)) && !is_own_system_time {
            if let Some(placement) = placement.filter(|_| self.chosen_parts.has_stacks()) {
                self.stops.cpu_time_at_traced_stack = schedstat.cpu_time;
                // A biased placement favours system calls. A stack from user space replaces only samples from user
                // space, so that bias does not reach it.
                if sink.is_unbiased(placement) || regs.syscall().is_none() && !regs.has_resume_flag() {
                    self.unwind_from(
                        &UnwindStart { is_beside_perf: true, ..self.unwind_start(regs, None) },
                        memory,
                        sink,
                    );
                }
            }
            if is_cpu_due {
                self.accounting.charge_cpu(sink, None, cpu_time);
            }
            return;
        }
        if !is_cpu_due && self.accounting.uncharged_ticks(sink) == 0 {
            return;
        }
        let Some(stack) = self.unwind_stopped(regs, None, memory, sink) else { return };
        self.waits.has_waiting_stack = false;
        self.waits.registers_read_at = None;
        self.accounting.latest_stack = Some(stack.clone());
        let was_queued = placement.is_none_or(|placement| placement == Placement::Queued);
        self.accounting.divide_at_stop(sink, was_queued, schedstat);
        if is_working_here {
            let stack = if is_in_kernel { sink.in_kernel(stack) } else { stack };
            self.accounting.charge_running(sink, stack.clone());
            if is_cpu_due {
                self.accounting.charge_cpu(sink, Some(stack), cpu_time);
            }
        }
    }

    /// Takes a wall-clock sample of a thread that was woken from a wait so that its registers could be read.
    fn sample_woken(
        &mut self,
        blocked: BlockedAt,
        regs: &UserRegs,
        schedstat: SchedStat,
        memory: &mut AddressSpace,
        sink: &SampleSink,
    ) {
        if self.accounting.uncharged_ticks(sink) == 0 {
            return;
        }
        let blocked =
            Some(blocked).filter(|blocked| blocked.instruction_pointer == regs.instruction_pointer());
        let Some(stack) = self.unwind_stopped(regs, blocked, memory, sink) else { return };
        self.waits.has_waiting_stack = blocked.is_some();
        self.waits.registers_read_at = blocked.map(|blocked| (blocked, schedstat.timeslices));
        self.accounting.latest_stack = Some(stack);
        self.accounting.charge_wall(sink);
    }

    /// The CPU time up to which a sample with this placement may be charged. A biased one counts only if the thread has
    /// gone without a sample for a long time.
    fn chargeable_cpu_time(
        &mut self,
        placement: Placement,
        schedstat: SchedStat,
        sink: &mut SampleSink,
    ) -> Option<u64> {
        if sink.is_unbiased(placement) {
            sink.unbiased_samples += 1;
            sink.latest_unbiased_sample = Some(Instant::now());
            return Some(schedstat.cpu_time);
        }
        if !self.accounting.is_overdue(placement, schedstat.cpu_time, sink) {
            return None;
        }
        if let Some(switches) = self.files.context_switches() {
            self.stops.uncounted_timeslices = switches.total().saturating_sub(schedstat.timeslices);
        }
        let cpu_time = schedstat.cpu_time.saturating_sub(sink.uncharged_allowance(placement));
        sink.biased_periods += self.accounting.due_periods(cpu_time, sink);
        Some(cpu_time)
    }

    /// A thread that starts many others, or exits together with them, spends much of its wall-clock time in the stops
    /// for those events. No tick samples it there, so this does.
    fn sample_clone_or_exit(
        &mut self,
        stop: Stop,
        regs: &UserRegs,
        memory: &mut AddressSpace,
        sink: &SampleSink,
    ) {
        let is_due = self.accounting.uncharged_ticks(sink) > 0;
        let needs_sample = match stop {
            Stop::Clone => is_due || self.waits.has_waiting_stack,
            Stop::Exit => is_due && !self.waits.has_waiting_stack,
            _ => false,
        };
        if !needs_sample {
            return;
        }
        if self.waits.has_waiting_stack {
            // The ticks so far belong to the wait that has just ended.
            self.accounting.charge_wall(sink);
            self.waits.has_waiting_stack = false;
        }
        if let Some(stack) = self.unwind_stopped(regs, None, memory, sink) {
            self.accounting.latest_stack = Some(stack);
        }
        self.accounting.charge_wall(sink);
    }

    fn unwind_stopped(
        &mut self,
        regs: &UserRegs,
        blocked: Option<BlockedAt>,
        memory: &mut AddressSpace,
        sink: &SampleSink,
    ) -> Option<HeldStack> {
        self.unwind_from(&self.unwind_start(regs, blocked), memory, sink)
    }

    fn unwind_start(&self, regs: &UserRegs, blocked: Option<BlockedAt>) -> UnwindStart {
        UnwindStart {
            task: self.task,
            instruction_pointer: regs.instruction_pointer(),
            registers: regs.dwarf_registers(),
            syscall: regs.syscall(),
            wait: blocked.map(|blocked| blocked.wait),
            futex: blocked.and_then(|blocked| blocked.futex()),
            is_beside_perf: false,
        }
    }

    fn unwind_from(
        &mut self,
        start: &UnwindStart,
        memory: &mut AddressSpace,
        sink: &SampleSink,
    ) -> Option<HeldStack> {
        let started = Instant::now();
        let stack = memory.unwind(start, &*sink.unwinder, &|_| true);
        self.unwind_throttle.record(started, started.elapsed(), UNWIND_TIME_DIVISOR);
        stack?.ok()
    }

    /// Whether the thread seemed to run only because it was waiting for a CPU at the end of a blocking call. Its
    /// uncharged CPU time was then used elsewhere, and must not go to that call.
    fn has_just_woken(&mut self, regs: &UserRegs, timeslices_at_request: u64, schedstat: SchedStat) -> bool {
        if regs.syscall().is_none() || schedstat.timeslices == timeslices_at_request {
            return false;
        }
        let switches = self.files.context_switches().map_or(0, |switches| switches.voluntary);
        let has_waited = switches > self.stops.expected_switches;
        self.stops.expected_switches = switches;
        has_waited
    }
}
