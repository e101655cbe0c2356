//! Taking a thread through a burst of branch records.
//!
//! The emulator cannot make a system call. When it reaches one, the thread runs up to the end of that call with
//! `PTRACE_SYSCALL`, and the burst goes on from there. Otherwise the code after a call would be counted too seldom.

use super::{State, StopReason, Thread};
use crate::events::TracedParts;
use crate::sources::ptrace::address_space::AddressSpace;
use crate::sources::ptrace::bursts::Burst;
use crate::sources::ptrace::proc_files::{RunState, SchedStat};
use crate::sources::ptrace::requests::{Stop, Tracee};
use crate::sources::ptrace::sink::SampleSink;
use crate::sources::ptrace::user_regs::UserRegs;
use std::time::Instant;

/// What a thread's burst is waiting for.
pub enum BurstState {
    /// The stop at which the burst starts. It stands for this many nanoseconds of CPU time.
    Requested(u64),
    /// The entry to the system call that returns to this address.
    BeforeCall(Burst, u64),
    /// The exit from that call.
    InCall(Burst, u64),
    /// The stop after that exit, where the kernel checks for signals. Only there can an interrupted call be restarted.
    AfterCall(Burst, u64),
}

impl Thread {
    /// Whether perf events sample all of the thread's time, so that it is traced for its branches alone.
    pub(super) fn needs_only_bursts(&self) -> bool {
        self.chosen_parts == TracedParts { branches: true, ..TracedParts::default() }
    }

    /// Does what `poll` does for such a thread. `burst` is the CPU time that its burst stands for, if it has been chosen.
    pub(super) fn poll_for_burst(&mut self, burst: Option<u64>, schedstat: SchedStat, sink: &SampleSink) {
        (self.last_seen, self.last_active) = (schedstat, Instant::now());
        self.accounting.skip_cpu(sink, schedstat.cpu_time);
        self.announce(false, sink);
        if let Some(cpu_time) = burst
            && let Some(stat) = self.files.stat().filter(|stat| stat.state == RunState::Runnable)
        {
            self.accounting.name.clone_from(&stat.name);
            if self.attach(&stat, sink) {
                self.burst = Some(BurstState::Requested(cpu_time));
                self.request_stop(StopReason::Burst);
            }
        }
    }

    /// Whether the thread has to stop at its next entry to a system call, or exit from one, for its burst.
    pub(super) fn has_burst_across_call(&self) -> bool {
        !matches!(self.burst, None | Some(BurstState::Requested(_)))
    }

    /// Takes the thread's burst one stop further. Returns the thread's next state if it has been asked to stop again.
    pub(super) fn advance_burst(
        &mut self,
        stop: Stop,
        regs: &UserRegs,
        memory: &mut AddressSpace,
        sink: &mut SampleSink,
    ) -> Option<State> {
        let (state, bursts) = (self.burst.take()?, sink.bursts.as_mut()?);
        let address = regs.instruction_pointer();
        let mut burst = match (state, stop) {
            // The program's calls come first, and `restart` needs the same stops.
            _ if self.restarted.is_some() || !regs.is_64_bit() => return None,
            // A start in a system call would favour the code after slow calls.
            (BurstState::Requested(cpu_time), Stop::Interrupt) if regs.syscall().is_none() => {
                bursts.start(cpu_time)
            }
            (BurstState::BeforeCall(burst, next), Stop::Syscall) if address == next => {
                bursts.schedule.charge_stop();
                self.burst = Some(BurstState::InCall(burst, next));
                return None;
            }
            (state @ BurstState::BeforeCall(..), Stop::Interrupt) => {
                self.burst = Some(state);
                return None;
            }
            (BurstState::InCall(burst, next), Stop::Syscall) if Tracee(self.task.tid).interrupt() => {
                bursts.schedule.charge_stop();
                self.burst = Some(BurstState::AfterCall(burst, next));
                return Some(State::StopRequested(StopReason::Burst));
            }
            (BurstState::AfterCall(burst, next), Stop::Interrupt)
                if address == next && !regs.is_restarting() =>
            {
                burst
            }
            // A signal or another thread has led this one elsewhere.
            _ => return None,
        };
        let next = bursts.advance(&mut burst, self.task, regs, memory, &*sink.unwinder);
        self.burst = next.map(|next| BurstState::BeforeCall(burst, next));
        None
    }
}
