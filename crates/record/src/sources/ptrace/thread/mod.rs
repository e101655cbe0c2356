//! Sampling one thread. It is stopped only if it has run, and one that waits is read where it stands.

use super::address_space::{Place, Process};
use super::proc_files::{Blocked, SchedStat, State, Used};
use super::requests::{Stop, Tracee};
use super::restart::{Interruption, Resumed};
use super::time_accounting::{Ledger, TimeAccounting};
use super::timeouts;
use super::user_regs::Context;
use crate::events::Task;
use callsite_binary::arch::Registers;
use callsite_binary::arch::system_call_of;
use callsite_profile::Wait;
use callsite_profile::{StackEnd, StackId, Truncation, UnwindError};
use std::cell::RefCell;
use std::time::{Duration, Instant};
use syscalls::Sysno;

/// A thread with a very deep stack stands still for at most one part in so many of the time.
const SHARE_STOPPED: u32 = 10;
/// To be stopped in a call and to make it again takes a thread so many turns on a CPU.
const TURNS_TO_RESUME: u64 = 2;

pub struct Thread {
    pub task: Task,
    schedstat: SchedStat,
    pub accounting: TimeAccounting,
    pub seen: Used,
    /// When it was last found to have run.
    pub active: Instant,
    /// When it was first seen in its present wait, and its turns then.
    blocked: Option<(Instant, u64)>,
    is_waiting: bool,
    /// Its turns when callsite attached to it.
    turns_at_start: Option<u64>,
    turns_at_stop: Option<u64>,
    pub request: Option<Request>,
    pub resumed: Option<Resumed>,
    pub is_exiting: bool,
    is_suspended: bool,
    /// The wait that it was last stopped in, for its registers, and its turns then.
    stopped_in: Option<(Blocked, u64)>,
    /// The call that `restart_syscall` would stand for.
    last_call: Option<Sysno>,
    /// How often it would have given up the CPU, had it never waited since that was last read.
    switches: u64,
    unwinding: Duration,
    rests_until: Instant,
}

/// Why a thread has been asked to stop.
#[derive(Clone, Copy)]
pub enum Request {
    /// With its turns when it was seen running.
    Sample(u64),
    Registers(Blocked),
    /// To keep it from taking a signal. It was running.
    Signal,
    /// For the sake of a system call.
    Other,
}

impl Thread {
    /// `is_new` if all its CPU time belongs to the recording.
    pub fn new(task: Task, is_new: bool, keeps_files: bool, ledger: &Ledger) -> Self {
        let mut schedstat = SchedStat::new(task, keeps_files);
        let start = (!is_new).then(|| schedstat.used()).flatten();
        let earlier = start.unwrap_or_default().nanoseconds;
        Self {
            task,
            schedstat,
            accounting: TimeAccounting::new(task, earlier, ledger),
            seen: Used { nanoseconds: earlier, timeslices: u64::MAX },
            active: Instant::now(),
            blocked: None,
            is_waiting: false,
            turns_at_start: start.map(|used| used.timeslices),
            turns_at_stop: None,
            request: None,
            resumed: None,
            is_exiting: false,
            is_suspended: false,
            stopped_in: None,
            last_call: None,
            switches: 0,
            unwinding: Duration::ZERO,
            rests_until: Instant::now(),
        }
    }

    pub fn cpu_time(&mut self) -> u64 {
        self.schedstat.used().unwrap_or(self.seen).nanoseconds
    }

    pub fn has_changed_registers(&self) -> bool {
        self.resumed.as_ref().is_some_and(Resumed::has_changed_registers)
    }

    /// Whether it runs or queues for a CPU, with no stop to come.
    pub fn is_loose(&mut self) -> bool {
        self.request.is_none()
            && !self.is_exiting
            && self.schedstat.state().is_some_and(|(state, _)| state == State::Running)
    }

    /// Whether it may not yet be back in the program after its last stop.
    pub fn is_resuming(&mut self) -> bool {
        self.turns_at_stop.is_some_and(|timeslices| {
            self.schedstat.used().is_some_and(|used| used.timeslices <= timeslices + TURNS_TO_RESUME)
        }) && self.is_loose()
    }

    pub fn ask(&mut self, request: Request) {
        if self.request.is_none() && Tracee(self.task.tid).interrupt() {
            self.request = Some(request);
        }
    }

    /// At a tick.
    pub fn poll(&mut self, process: &mut Process, ledger: &mut Ledger) {
        if self.request.is_some() || self.is_exiting || Instant::now() < self.rests_until {
            return;
        }
        let Some(used) = self.schedstat.used() else { return };
        if used == self.seen {
            return self.accounting.wall(ledger, 0);
        }
        let Some((state, name)) = self.schedstat.state() else { return };
        if self.is_waiting {
            // It may be found late, and waited for all that it did not run.
            self.accounting.wall(
                ledger,
                (used.nanoseconds.saturating_sub(self.seen.nanoseconds) / ledger.clocks.period).max(1),
            );
        }
        (self.accounting.name, self.active) = (name, Instant::now());
        match state {
            State::Running => self.ask(Request::Sample(used.timeslices)),
            State::Stopped if !self.is_suspended => return,
            State::Blocked | State::Stopped => {
                self.blocked = Some((self.active, used.timeslices));
                if ledger.clocks.wall.is_some() && !self.sample_waiting(used, process, ledger) {
                    return;
                }
            }
            State::Dead => {}
        }
        self.seen = used;
    }

    /// Returns whether it held still for that.
    fn sample_waiting(&mut self, used: Used, process: &mut Process, ledger: &Ledger) -> bool {
        let Some(mut blocked) = self.schedstat.blocked() else {
            process.note_if_hidden(self.task, &*ledger.unwinder);
            return false;
        };
        let call = self.resumed.as_ref().map(Resumed::original).and_then(|original| original.call());
        blocked.wait = match (blocked.wait, self.last_call) {
            _ if self.is_suspended => Wait::Stopped,
            (Wait::Call(number), Some(last)) if number == Sysno::restart_syscall.id() as u32 => {
                Wait::Call(last.id() as u32)
            }
            (wait, _) => call.map_or(wait, |call| Wait::Call(call.id() as u32)),
        };
        // Nothing tells how much is left of a timeout that began before the recording.
        let mut has_timeout =
            |call| timeouts::timeout(call, blocked.arguments, self.task, process).flatten().is_some();
        let must_go_on = self.is_suspended
            || self.turns_at_start == Some(used.timeslices)
                && system_call_of(blocked.wait).is_some_and(&mut has_timeout);
        if self.stopped_in.is_none_or(|(place, timeslices)| {
            place != blocked || used.timeslices > timeslices + TURNS_TO_RESUME
        }) {
            let registers = Some(Registers::of_waiting(blocked.stack_pointer, blocked.address));
            let (place, schedstat) = (
                Place {
                    task: self.task,
                    address: blocked.address,
                    registers,
                    call: system_call_of(blocked.wait),
                    wait: Some(blocked.wait),
                },
                RefCell::new(&mut self.schedstat),
            );
            let lacks_registers = |end| {
                !must_go_on
                    && [
                        StackEnd::Broken(UnwindError::UnusableRule),
                        StackEnd::Broken(UnwindError::FalseReturnAddress),
                        StackEnd::Broken(UnwindError::UnmappedCode),
                        StackEnd::Truncated(Truncation::OtherStack),
                    ]
                    .contains(&end)
            };
            let has_held_still = || schedstat.borrow_mut().used() == Some(used);
            let stack =
                process.stack(&place, &*ledger.unwinder, &|end| !lacks_registers(end) && has_held_still());
            let needs_stop = matches!(stack, Some(Err(end)) if lacks_registers(end) && has_held_still());
            match stack {
                Some(Ok(stack)) => (self.accounting.last, self.is_waiting) = (Some(stack), true),
                _ if needs_stop => {
                    self.ask(Request::Registers(blocked));
                    return true;
                }
                _ => return false,
            }
        }
        self.accounting.wall(ledger, 0);
        true
    }

    /// Takes the sample that is due, and lets the thread go on.
    pub fn stopped(&mut self, stop: Stop, process: &mut Process, ledger: &mut Ledger, is_ending: bool) {
        let (tracee, request) = (Tracee(self.task.tid), self.request.take());
        self.switches += 1;
        self.is_suspended = stop == Stop::Suspended;
        if let Some(context) = tracee.context() {
            let used = self.schedstat.used().unwrap_or(self.seen);
            self.turns_at_stop = Some(used.timeslices);
            self.last_call = context.call().filter(|call| *call != Sysno::restart_syscall).or(self.last_call);
            let blocked_since = self
                .blocked
                .filter(|(_, timeslices)| used.timeslices == timeslices + 1)
                .map(|(since, _)| since);
            let was_running = matches!(request, Some(Request::Sample(_) | Request::Signal));
            if let Some(request) =
                request.filter(|_| !matches!(stop, Stop::Exec | Stop::Exiting) && !context.is_new_thread())
            {
                self.sample(request, &context, used, process, ledger);
            }
            // Until it has had a CPU again it stands where tracing left it, which says nothing of its work.
            if !self.is_suspended {
                self.seen = used;
            }
            self.active = Instant::now();
            // A thread that starts many others, or exits with them, spends much of its time standing here.
            let is_due = self.accounting.owed_ticks(ledger) > 0;
            if stop == Stop::Fork && (is_due || self.is_waiting)
                || stop == Stop::Exiting && is_due && !self.is_waiting
            {
                if std::mem::take(&mut self.is_waiting) {
                    self.accounting.wall(ledger, 0);
                }
                self.accounting.last = self.stack(&context, None, process, ledger).or(self.accounting.last);
                self.accounting.wall(ledger, 0);
            }
            let interruption = Interruption {
                task: self.task,
                stop,
                context,
                process,
                blocked_since,
                was_running,
                is_ending,
            };
            let (resumed, stops_again) = interruption.hide(self.resumed.take());
            (self.resumed, self.request) = (resumed, stops_again.then_some(Request::Other));
        }
        match stop {
            Stop::Suspended => return tracee.listen(),
            Stop::Exiting => self.finish(ledger),
            _ => {}
        }
        tracee.resume(if let Stop::Signal(signal) = stop { signal } else { 0 }, self.resumed.is_some());
    }

    fn sample(
        &mut self,
        request: Request,
        context: &Context,
        used: Used,
        process: &mut Process,
        ledger: &mut Ledger,
    ) {
        let (wait, owes_cpu) = match request {
            Request::Sample(timeslices) => (
                None,
                self.accounting.owes_cpu(used.nanoseconds, ledger)
                    && !self.has_just_woken(context, timeslices, used),
            ),
            Request::Registers(blocked) => {
                (Some(blocked).filter(|blocked| blocked.address == context.address()), false)
            }
            Request::Signal | Request::Other => return,
        };
        if (owes_cpu || self.accounting.owed_ticks(ledger) > 0)
            && let Some(stack) = self.stack(context, wait.map(|blocked| blocked.wait), process, ledger)
        {
            (self.accounting.last, self.is_waiting) = (Some(stack), wait.is_some());
            self.stopped_in = wait.map(|blocked| (blocked, used.timeslices));
            self.accounting.wall(ledger, 0);
            if owes_cpu {
                self.accounting.cpu(ledger, stack, used.nanoseconds);
            }
        }
    }

    fn stack(
        &mut self,
        context: &Context,
        wait: Option<Wait>,
        process: &mut Process,
        ledger: &Ledger,
    ) -> Option<StackId> {
        let started = Instant::now();
        let place = Place {
            task: self.task,
            address: context.address(),
            registers: context.registers(),
            call: context.call(),
            wait,
        };
        let stack = process.stack(&place, &*ledger.unwinder, &|_| true);
        // One slow stack may only have been the first in its binary.
        let usual = std::mem::replace(&mut self.unwinding, started.elapsed()).min(self.unwinding);
        self.rests_until = started + usual * SHARE_STOPPED;
        stack?.ok()
    }

    /// Whether it was only queueing for a CPU after a wait. The time that it owes was then used elsewhere.
    fn has_just_woken(&mut self, context: &Context, turns_before: u64, used: Used) -> bool {
        if context.call().is_none() || used.timeslices == turns_before {
            return false;
        }
        let switches = self.schedstat.waits().unwrap_or(0);
        std::mem::replace(&mut self.switches, switches) < switches
    }

    /// After this it gets no sample.
    pub fn finish(&mut self, ledger: &mut Ledger) {
        if !std::mem::replace(&mut self.is_exiting, true) {
            if let Some((_, name)) = self.accounting.name.is_empty().then(|| self.schedstat.state()).flatten()
            {
                self.accounting.name = name;
            }
            self.seen = self.schedstat.used().unwrap_or(self.seen);
            self.accounting.settle(ledger, self.seen.nanoseconds);
        }
    }
}
