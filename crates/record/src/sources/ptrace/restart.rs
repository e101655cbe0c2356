//! Hiding stops from the program, by restarting the system calls that they interrupt.
//!
//! A stop wakes a thread from its system call. So does a signal that the program ignores, which an untraced thread
//! would never get. The kernel restarts most calls by itself. This module restarts the others: the waits that fail
//! with `EINTR` (see `timeouts`), and the transfers that return a short count (see `transfer`).

use super::address_space::AddressSpace;
use super::proc_files::status;
use super::requests::{Stop, Tracee};
use super::timeouts::{self, CallKind};
use super::transfer;
use super::user_regs::UserRegs;
use crate::events::Task;
use crate::process::signal_set::{self, MAX_SIGNAL};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};
use syscalls::Sysno;

// These are results of system calls, so they are negative. Those named ERESTART are internal to the kernel
// (include/linux/errno.h), and only a tracer sees them.
const EINTR: i64 = -libc::EINTR as i64;
const ERESTARTSYS: i64 = -512;
/// With this result, the kernel restarts the call. If a signal handler runs first, the call fails with `EINTR`.
pub const ERESTARTNOHAND: i64 = -514;
const ERESTART_RESTARTBLOCK: i64 = -516;
pub const RESTART_RESULTS: RangeInclusive<i64> = ERESTART_RESTARTBLOCK..=ERESTARTSYS;

/// This stands for a timeout that is too long to add to an `Instant`.
const FOREVER: Duration = Duration::from_secs(u32::MAX as u64);

/// A system call that callsite has restarted, and follows to its end with `PTRACE_SYSCALL`.
pub struct RestartedCall {
    /// The registers as they were when the program's own call returned.
    original: UserRegs,
    phase: Phase,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The thread has yet to enter the call.
    BeforeEntry,
    /// The thread is between its syscall-enter-stop and its syscall-exit-stop.
    InCall,
    /// The call has been interrupted once more, and the thread is about to stop so that it can be restarted again.
    AfterExit,
}

enum Kind {
    /// The call waits with its whole timeout again, so callsite has to end it.
    Wait {
        deadline: Instant,
        /// The deadline that holds instead if a signal turns out to have woken the thread. The thread seemed to be
        /// running, but had been in the same wait all along.
        earlier_deadline: Option<Instant>,
        /// What the call returns when it times out.
        timeout_result: i64,
    },
    /// The call is a wait without a timeout. It is followed only until the thread has entered it again, and only where
    /// `UserRegs::KERNEL_RESTARTS_AFTER_STOP` does not hold.
    UntimedWait,
    /// The call transfers the rest of the program's bytes. There is a deadline only on a socket with a timeout.
    Transfer { deadline: Option<Instant> },
}

/// One stop of a thread, with all that is needed to hide it.
pub struct Interruption<'a> {
    pub task: Task,
    pub stop: Stop,
    pub regs: UserRegs,
    pub memory: &'a mut AddressSpace,
    /// When the thread was first seen blocked, if it has since run only to reach this stop.
    pub blocked_since: Option<Instant>,
    /// Whether callsite saw the thread running, and asked it to stop for that reason.
    pub was_running: bool,
    /// Whether the recording is ending, so that no further transfer may be started.
    pub is_detaching: bool,
}

#[derive(Default)]
pub struct Outcome {
    /// The call to follow from now on.
    pub restarted: Option<RestartedCall>,
    /// Whether the thread has been asked to stop once more.
    pub is_stop_requested: bool,
}

impl RestartedCall {
    /// When the call has to be interrupted, if the thread is in it now.
    pub fn deadline(&self) -> Option<Instant> {
        if self.phase != Phase::InCall {
            return None;
        }
        match self.kind {
            Kind::Wait { deadline, .. } => Some(deadline),
            Kind::Transfer { deadline } => deadline,
            Kind::UntimedWait => None,
        }
    }

    /// Whether the thread has register values that the program must not see.
    pub fn has_modified_registers(&self) -> bool {
        matches!(self.kind, Kind::Transfer { .. }) && self.phase != Phase::AfterExit
    }

    /// The call that the program itself made.
    pub fn original_syscall(&self) -> Option<Sysno> {
        self.original.syscall()
    }
}

impl Interruption<'_> {
    /// Changes the thread's registers so that the program does not notice the stop. `restarted` is the call that was
    /// being followed until now.
    pub fn hide(self, restarted: Option<RestartedCall>) -> Outcome {
        match (self.stop, restarted) {
            (Stop::Syscall, Some(call)) => self.at_syscall_stop(call),
            (Stop::Interrupt | Stop::Group | Stop::SignalDelivery(_), restarted) => {
                Outcome { restarted: self.at_signal_check(restarted), is_stop_requested: false }
            }
            _ => Outcome::default(),
        }
    }

    /// Handles the entry to a restarted call, or the exit from it. A call can be restarted only where the kernel checks
    /// for signals, so an exit that is too early asks for another stop, which comes at that check.
    fn at_syscall_stop(self, call: RestartedCall) -> Outcome {
        let (tracee, result) = (self.tracee(), self.regs.result());
        match (call.phase, &call.kind) {
            (_, Kind::UntimedWait) => Outcome::default(),
            // If it is another call, a signal handler is running, and the program's call has rightly been interrupted.
            (Phase::BeforeEntry, _) if self.regs.is_same_call(&call.original) => Outcome {
                restarted: Some(RestartedCall { phase: Phase::InCall, ..call }),
                is_stop_requested: false,
            },
            (Phase::InCall, Kind::Wait { .. }) if result == EINTR => Outcome {
                restarted: Some(RestartedCall { phase: Phase::AfterExit, ..call }),
                is_stop_requested: tracee.interrupt(),
            },
            (Phase::InCall, Kind::Transfer { deadline }) => {
                // The thread now looks as if the program's own call had returned the total so far.
                tracee.set_registers(call.original.with_result(call.original.result() + result.max(0)));
                let may_continue = (result > 0 || result == EINTR || RESTART_RESULTS.contains(&result))
                    && !self.is_detaching
                    && deadline.is_none_or(|deadline| Instant::now() < deadline);
                if !may_continue || !tracee.interrupt() {
                    return Outcome::default();
                }
                Outcome {
                    restarted: Some(RestartedCall { phase: Phase::AfterExit, ..call }),
                    is_stop_requested: true,
                }
            }
            _ => Outcome::default(),
        }
    }

    /// Handles a stop at the point where the kernel checks for signals, on the thread's way back to the program.
    fn at_signal_check(mut self, restarted: Option<RestartedCall>) -> Option<RestartedCall> {
        let Some(call) = restarted else { return self.restart_program_call() };
        self.regs = self.regs.with_arguments_of(&call.original);
        match call.kind {
            Kind::UntimedWait if self.regs.is_same_call(&call.original) => self.restart().then_some(call),
            Kind::UntimedWait => None,
            Kind::Transfer { deadline } if call.phase == Phase::AfterExit => self.continue_transfer(deadline),
            Kind::Transfer { .. } if self.is_detaching || self.runs_signal_handler() => {
                self.tracee().set_registers(call.original);
                None
            }
            Kind::Transfer { .. } => Some(call),
            Kind::Wait { deadline, earlier_deadline, timeout_result }
                if self.regs.is_same_call(&call.original)
                    && matches!(self.regs.result(), EINTR | ERESTARTNOHAND) =>
            {
                let deadline = match earlier_deadline {
                    Some(earlier) if self.is_signal() && call.phase == Phase::BeforeEntry => earlier,
                    _ => deadline,
                };
                self.continue_wait(deadline, None, timeout_result)
            }
            // The thread has stopped again before it reached the call's instruction.
            Kind::Wait { .. } if call.phase == Phase::BeforeEntry && self.regs.syscall().is_none() => {
                Some(call)
            }
            Kind::Wait { .. } => self.restart_program_call(),
        }
    }

    /// Restarts a call that is not being followed yet, if this stop has disturbed it.
    fn restart_program_call(&mut self) -> Option<RestartedCall> {
        let (syscall, result) = (self.regs.syscall()?, self.regs.result());
        if result != EINTR && (result <= 0 || !transfer::is_transfer(syscall)) {
            return None;
        }
        if !UserRegs::KERNEL_RESTARTS_AFTER_STOP && self.runs_signal_handler() {
            return None;
        }
        let was_seen_blocked = self.blocked_since.is_some() && self.was_woken_by_stop();
        self.regs = self.regs.with_recovered_arguments(self.task, was_seen_blocked)?;
        if result == EINTR { self.restart_wait() } else { self.restart_transfer() }
    }

    /// Has the thread make its call again, unless a signal handler is going to run. Returns false if it is known that one is.
    fn restart(&self) -> bool {
        let is_interrupted = !UserRegs::KERNEL_RESTARTS_AFTER_STOP && self.runs_signal_handler();
        self.tracee().set_registers(self.regs.with_result(if is_interrupted {
            EINTR
        } else {
            ERESTARTNOHAND
        }));
        !is_interrupted
    }

    fn restart_wait(&mut self) -> Option<RestartedCall> {
        let timeout = match self.call_kind() {
            CallKind::TimedWait(timeout) => timeout,
            CallKind::UntimedWait => {
                let call =
                    RestartedCall { original: self.regs, phase: Phase::BeforeEntry, kind: Kind::UntimedWait };
                return (self.restart() && !UserRegs::KERNEL_RESTARTS_AFTER_STOP).then_some(call);
            }
            CallKind::Other => return None,
        };
        // The call began before it was seen blocked, and before now, so neither deadline ends it early.
        let from_now = Instant::now().checked_add(timeout.duration);
        let from_blocked = self.blocked_since.and_then(|since| since.checked_add(timeout.duration));
        let deadline = if self.was_woken_by_stop() { from_blocked.or(from_now) } else { from_now };
        self.continue_wait(deadline.unwrap_or_else(|| Instant::now() + FOREVER), from_blocked, timeout.result)
    }

    fn restart_transfer(&mut self) -> Option<RestartedCall> {
        let call = self.continue_transfer(None)?;
        let began = match self.blocked_since {
            Some(since) if self.was_woken_by_stop() => since,
            _ => Instant::now(),
        };
        let deadline = self.call_kind().timeout().and_then(|timeout| began.checked_add(timeout.duration));
        Some(RestartedCall { kind: Kind::Transfer { deadline }, ..call })
    }

    /// Has the kernel restart the wait, or makes it time out if its deadline has passed.
    fn continue_wait(
        &self,
        deadline: Instant,
        earlier_deadline: Option<Instant>,
        timeout_result: i64,
    ) -> Option<RestartedCall> {
        if Instant::now() >= deadline {
            self.tracee().set_registers(self.regs.with_result(timeout_result));
            return None;
        }
        let kind = Kind::Wait { deadline, earlier_deadline, timeout_result };
        self.restart().then_some(RestartedCall { original: self.regs, phase: Phase::BeforeEntry, kind })
    }

    /// Has the thread make a call for the remaining bytes, if there are any.
    fn continue_transfer(&mut self, deadline: Option<Instant>) -> Option<RestartedCall> {
        let continuation = transfer::continuation(&self.regs, self.task, self.memory)?;
        if self.is_detaching || self.runs_signal_handler() {
            return None;
        }
        self.tracee().set_registers(continuation);
        Some(RestartedCall {
            original: self.regs,
            phase: Phase::BeforeEntry,
            kind: Kind::Transfer { deadline },
        })
    }

    fn call_kind(&mut self) -> CallKind {
        let Some(syscall) = self.regs.syscall() else { return CallKind::Other };
        timeouts::classify(syscall, self.regs.arguments(), self.task, self.memory)
    }

    fn tracee(&self) -> Tracee {
        Tracee(self.task.tid)
    }

    fn is_signal(&self) -> bool {
        matches!(self.stop, Stop::SignalDelivery(_))
    }

    /// Whether the cause of this stop is what woke the thread. Otherwise it may have left the wait in which it was seen
    /// blocked, and entered a new one.
    fn was_woken_by_stop(&self) -> bool {
        self.is_signal() || !self.was_running
    }

    /// Whether the thread is about to run a signal handler, which would have interrupted the call without callsite too.
    fn runs_signal_handler(&self) -> bool {
        let Stop::SignalDelivery(signal @ 1..=MAX_SIGNAL) = self.stop else { return false };
        status(self.task.tid).is_some_and(|status| signal_set::contains(status.sigcgt, signal))
    }
}
