//! Hiding stops from the program. A stop wakes a thread from its system call, and so does a signal that the
//! program ignores, which an untraced one would never get. Most calls then start again by themselves. For
//! the others, that is done here.

use super::address_space::Process;
use super::proc_files::status;
use super::requests::{Stop, Tracee};
use super::user_regs::Context;
use super::{timeouts, transfer};
use crate::events::Task;
use std::time::{Duration, Instant};

const EINTR: i64 = -libc::EINTR as i64;
/// The kernel's own code for a call that it makes again, unless a handler runs: then it fails with `EINTR`.
const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;

/// A call that is being made again, and is watched to its end.
pub struct Resumed {
    /// As it was when the program's own call returned.
    original: Context,
    phase: Phase,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Before,
    Inside,
    /// It has been interrupted once more, and the thread is about to stop for that.
    After,
}

enum Kind {
    /// It waits with its whole timeout again, and is ended at the `deadline`. Where a signal turns out to
    /// have woken the thread, it had been waiting, and the `earlier` one holds.
    Wait { deadline: Instant, earlier: Option<Instant>, result: i64 },
    /// It does the rest of the program's call, until the `deadline` of a socket that has one.
    Transfer { deadline: Option<Instant> },
}

/// A stop of one thread.
pub struct Interruption<'a> {
    pub task: Task,
    pub stop: Stop,
    pub context: Context,
    pub process: &'a mut Process,
    /// When it was first seen waiting, if it has not run since, but for this stop.
    pub blocked_since: Option<Instant>,
    /// Whether the sampler saw it run, and stopped it for that.
    pub was_running: bool,
    pub is_ending: bool,
}

impl Resumed {
    pub fn deadline(&self) -> Option<Instant> {
        match self.kind {
            _ if self.phase != Phase::Inside => None,
            Kind::Wait { deadline, .. } => Some(deadline),
            Kind::Transfer { deadline } => deadline,
        }
    }

    /// Whether the thread has registers that the program must not see.
    pub fn has_changed_registers(&self) -> bool {
        matches!(self.kind, Kind::Transfer { .. }) && self.phase != Phase::After
    }

    /// Where the program made the call.
    pub fn original(&self) -> Context {
        self.original
    }
}

impl Interruption<'_> {
    /// Returns the call to watch, and whether the thread has been asked to stop once more.
    pub fn hide(self, resumed: Option<Resumed>) -> (Option<Resumed>, bool) {
        match (self.stop, resumed) {
            (Stop::Call, Some(resumed)) => self.at_call(resumed),
            (Stop::Interrupted | Stop::Suspended | Stop::Signal(_), resumed) => {
                (self.at_signal(resumed), false)
            }
            _ => (None, false),
        }
    }

    fn at_call(self, resumed: Resumed) -> (Option<Resumed>, bool) {
        let (tracee, result) = (Tracee(self.task.tid), self.context.result());
        match (resumed.phase, &resumed.kind) {
            // Otherwise a handler has run.
            (Phase::Before, _) => (
                self.context
                    .is_same_call(&resumed.original)
                    .then_some(Resumed { phase: Phase::Inside, ..resumed }),
                false,
            ),
            // Only where the kernel looks for signals can a call be started again.
            (Phase::Inside, Kind::Wait { .. }) if result == EINTR => {
                (Some(Resumed { phase: Phase::After, ..resumed }), tracee.interrupt())
            }
            (Phase::Inside, Kind::Transfer { deadline }) => {
                tracee.set_context(resumed.original.with_result(resumed.original.result() + result.max(0)));
                let may_go_on = result > 0 || result == EINTR || RESTARTS.contains(&result);
                let goes_on = may_go_on
                    && !self.is_ending
                    && deadline.is_none_or(|time| Instant::now() < time)
                    && tracee.interrupt();
                (goes_on.then_some(Resumed { phase: Phase::After, ..resumed }), goes_on)
            }
            _ => (None, false),
        }
    }

    fn at_signal(mut self, resumed: Option<Resumed>) -> Option<Resumed> {
        let (tracee, is_signal) = (Tracee(self.task.tid), matches!(self.stop, Stop::Signal(_)));
        match resumed {
            Some(Resumed { kind: Kind::Transfer { deadline }, phase: Phase::After, .. }) => {
                self.transfer(deadline)
            }
            Some(Resumed { kind: Kind::Transfer { .. }, original, .. })
                if self.is_ending || self.runs_handler() =>
            {
                tracee.set_context(original);
                None
            }
            Some(Resumed { kind: Kind::Transfer { .. }, .. }) => resumed,
            Some(Resumed { kind: Kind::Wait { deadline, earlier, result }, original, phase })
                if self.context.is_same_call(&original)
                    && [EINTR, RESTART_UNLESS_HANDLED].contains(&self.context.result()) =>
            {
                let deadline = earlier.filter(|_| is_signal && phase == Phase::Before).unwrap_or(deadline);
                self.wait_again(deadline, None, result)
            }
            // It stopped again before it reached the call's instruction.
            Some(Resumed { phase: Phase::Before, .. }) if self.context.call().is_none() => resumed,
            _ if self.context.result() == EINTR => {
                let Some(timeout) = self.timeout()? else {
                    tracee.set_context(self.context.with_result(RESTART_UNLESS_HANDLED));
                    return None;
                };
                // Neither is before the call's own deadline.
                let (latest, earlier) = (
                    Instant::now().checked_add(timeout.length),
                    self.blocked_since.and_then(|since| since.checked_add(timeout.length)),
                );
                let deadline = earlier.filter(|_| is_signal || !self.was_running).or(latest);
                self.wait_again(
                    deadline.unwrap_or_else(|| Instant::now() + Duration::from_secs(u32::MAX.into())),
                    earlier,
                    timeout.result,
                )
            }
            _ => {
                let resumed = self.transfer(None)?;
                let since = self
                    .blocked_since
                    .filter(|_| is_signal || !self.was_running)
                    .unwrap_or_else(Instant::now);
                let deadline = self.timeout().flatten().and_then(|timeout| since.checked_add(timeout.length));
                Some(Resumed { kind: Kind::Transfer { deadline }, ..resumed })
            }
        }
    }

    fn timeout(&mut self) -> Option<Option<timeouts::Timeout>> {
        timeouts::timeout(self.context.call()?, self.context.arguments(), self.task, self.process)
    }

    fn transfer(&mut self, deadline: Option<Instant>) -> Option<Resumed> {
        let rest = transfer::continuation(&self.context, self.task, self.process)
            .filter(|_| !self.is_ending && !self.runs_handler())?;
        Tracee(self.task.tid).set_context(rest);
        Some(Resumed { original: self.context, phase: Phase::Before, kind: Kind::Transfer { deadline } })
    }

    fn wait_again(&self, deadline: Instant, earlier: Option<Instant>, result: i64) -> Option<Resumed> {
        let is_over = Instant::now() >= deadline;
        Tracee(self.task.tid).set_context(self.context.with_result(if is_over {
            result
        } else {
            RESTART_UNLESS_HANDLED
        }));
        (!is_over).then_some(Resumed {
            original: self.context,
            phase: Phase::Before,
            kind: Kind::Wait { deadline, earlier, result },
        })
    }

    fn runs_handler(&self) -> bool {
        let Stop::Signal(signal @ 1..=64) = self.stop else { return false };
        status(self.task.tid).is_some_and(|status| status.sigcgt >> (signal - 1) & 1 == 1)
    }
}
