//! Following the threads of a program as they come and go, and answering each of their stops.

use super::alarm::Alarm;
use super::ignored_signals;
use super::poll::{Group, Poller};
use super::proc_files;
use super::proc_files::status;
use super::refusal;
use super::requests;
use super::requests::{Stop, Tracee};
use super::thread::{Request, Thread};
use super::time_accounting::{Clocks, Ledger};
use crate::events::queue::Sender;
use crate::events::{Event, Task};
use crate::target::process_tree;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, gettid};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// The later stages are woken this often.
const BETWEEN_NEWS: Duration = Duration::from_millis(40);
/// For a thread that has been asked to stop, at the end.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

pub struct Tracer {
    groups: FxHashMap<u32, Group>,
    /// The process of each thread.
    pids: FxHashMap<u32, u32>,
    /// The threads that are in a call that was made again, so that their deadlines are found without a search.
    watched: FxHashSet<Task>,
    ledger: Ledger,
    events: Sender,
    alarm: Alarm,
    child: Option<u32>,
    reaped: mpsc::Sender<(i32, i32)>,
    /// So many threads may keep their files open, which leaves half of the limit.
    most_open: usize,
}

impl Tracer {
    pub fn new(
        clocks: Clocks,
        origin: Instant,
        events: Sender,
        reaped: mpsc::Sender<(i32, i32)>,
    ) -> Result<Self> {
        let unwinder = events.unwinder.clone().context("the sampler has no unwinder")?;
        let (groups, pids, watched, orphaned) = Default::default();
        let most_open = usize::try_from(getrlimit(Resource::RLIMIT_NOFILE)?.0).unwrap_or(usize::MAX)
            / 2
            / (proc_files::FILES + 1);
        Ok(Self {
            groups,
            pids,
            watched,
            ledger: Ledger { clocks, origin, unwinder, orphaned },
            events,
            alarm: Alarm::new()?,
            child: None,
            reaped,
            most_open,
        })
    }

    pub fn attach_to_child(&mut self, pid: u32) {
        self.child = Some(pid);
        if self.attach(pid, true).is_err() && status(pid).is_some_and(|status| !status.state.starts_with('Z'))
        {
            self.events.send(vec![Event::Note(
                "The program raised its privileges, and could not be sampled.".to_owned(),
            )]);
        }
    }

    /// `is_new` if the process has just been started.
    pub fn attach(&mut self, pid: u32, is_new: bool) -> Result<()> {
        let first = Task { pid, tid: pid };
        let refused = Tracee(pid).seize().map(|()| self.add(first, is_new)).err();
        let mut forbidden = FxHashSet::default();
        for task in process_tree::threads_to_attach(pid).filter(|task| *task != first) {
            let is_out_of_reach = || {
                status(task.tid).is_some_and(|status| {
                    status.tracerpid != gettid().as_raw() && !status.state.starts_with('Z')
                })
            };
            match Tracee(task.tid).seize() {
                Ok(()) => self.add(task, is_new),
                Err(_) => forbidden.extend(is_out_of_reach().then_some(task.pid)),
            }
        }
        // The main thread may have left before the others.
        if let Some(error) = refused.filter(|_| !self.groups.contains_key(&pid)) {
            return Err(refusal::explain(error, Some(pid)));
        }
        if !forbidden.is_empty() {
            self.events.send(vec![Event::Note(format!(
                "{} of the child processes could not be traced, and were not sampled.",
                forbidden.len()
            ))]);
        }
        Ok(())
    }

    fn add(&mut self, task: Task, is_new: bool) {
        let thread = Thread::new(task, is_new, self.pids.len() < self.most_open, &self.ledger);
        self.pids.insert(task.tid, task.pid);
        self.groups.entry(task.pid).or_default().threads.insert(task.tid, thread);
    }

    fn remove(&mut self, tid: u32) {
        let Some(pid) = self.pids.remove(&tid) else { return };
        let Some(group) = self.groups.get_mut(&pid) else { return };
        group.threads.remove(&tid).iter_mut().for_each(|thread| thread.finish(&mut self.ledger));
        self.watched.remove(&Task { pid, tid });
        if group.threads.is_empty() {
            self.groups.remove(&pid);
        }
        self.ledger.unwinder.take(vec![Event::Exit(Task { pid, tid })]);
    }

    fn threads(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.groups.values_mut().flat_map(|group| group.threads.values_mut())
    }

    pub fn run(mut self, is_ending: &AtomicBool) {
        let (mut poller, mut next_tick, mut told) = (Poller::default(), Instant::now(), Instant::now());
        while !is_ending.load(Relaxed) {
            // Not while a thread stands still for a sample.
            if told.elapsed() >= BETWEEN_NEWS
                && (Instant::now() < next_tick || told.elapsed() >= 2 * BETWEEN_NEWS)
            {
                self.events.send(Vec::new());
                told = Instant::now();
            }
            if Instant::now() >= next_tick {
                poller.tick(&mut self.groups, &mut self.ledger);
                next_tick = self.ledger.origin
                    + Duration::from_nanos((self.ledger.tick() + 1) * self.ledger.clocks.period);
            }
            let due = self.end_waits().map_or(next_tick, |deadline| deadline.min(next_tick));
            self.answer_one(due, false);
        }
        // A thread that stopped after callsite had let go would keep the effects.
        self.threads()
            .filter(|thread| thread.has_changed_registers())
            .for_each(|thread| thread.ask(Request::Other));
        let limit = Instant::now() + LONGEST_WAIT;
        let is_unsettled = |thread: &mut Thread| {
            !thread.is_exiting && (thread.request.is_some() || thread.has_changed_registers())
        };
        while Instant::now() < limit && self.threads().any(is_unsettled) {
            self.answer_one(limit, true);
        }
        self.groups
            .values_mut()
            .flat_map(|group| group.threads.values_mut())
            .for_each(|thread| thread.finish(&mut self.ledger));
        self.events.send(Vec::new());
    }

    /// Interrupts the calls whose time is up, and returns when that of the next one is.
    fn end_waits(&mut self) -> Option<Instant> {
        let deadlines = self.watched.iter().filter_map(|task| {
            let thread = self.groups.get_mut(&task.pid)?.threads.get_mut(&task.tid)?;
            let deadline = thread.resumed.as_ref()?.deadline()?;
            if Instant::now() < deadline {
                return Some(deadline);
            }
            thread.ask(Request::Other);
            None
        });
        deadlines.min()
    }

    /// A parent is sent its `SIGCHLD` only when callsite takes the news of the child's exit.
    fn next_stop(&mut self) -> nix::Result<(u32, Stop)> {
        if self.groups.len() < 2 {
            return requests::wait(None);
        }
        let (tid, has_exited) = requests::peek()?;
        if has_exited
            && self.groups.contains_key(&tid)
            && let Some(parent) = status(tid).and_then(|status| self.groups.get_mut(&(status.ppid as u32)))
        {
            ignored_signals::prepare_for_one(&mut parent.threads);
        }
        // `exec` may take the ID away meanwhile.
        requests::wait(Some(tid)).map_err(|_| Errno::EINTR)
    }

    fn answer_one(&mut self, due: Instant, is_ending: bool) {
        self.alarm.set(due);
        let (tid, stop) = match self.next_stop() {
            Ok(news) => news,
            Err(Errno::EINTR) => return,
            Err(_) => return nix::unistd::pause(),
        };
        match stop {
            Stop::Gone(status) => {
                self.remove(tid);
                // The kernel's own signal may have come before the news.
                if self.child == Some(tid) && self.reaped.send((tid as i32, status)).is_ok() {
                    let _ = kill(Pid::this(), Signal::SIGCHLD);
                }
                return;
            }
            // Whichever thread called it is now the only one, under the ID of the process.
            Stop::Exec => {
                let former = Tracee(tid).former_id().unwrap_or(tid);
                self.remove(former);
                self.remove(tid);
                self.groups.remove(&tid);
                self.add(Task { pid: tid, tid }, false);
            }
            _ if !self.pids.contains_key(&tid) => {
                let pid = status(tid).map_or(tid, |status| status.tgid as u32);
                self.add(Task { pid, tid }, true);
            }
            _ => {}
        }
        let Some(Group { process, threads, .. }) =
            self.pids.get(&tid).and_then(|pid| self.groups.get_mut(pid))
        else {
            return;
        };
        ignored_signals::leave_to_others(tid, threads);
        let Some(thread) = threads.get_mut(&tid) else { return };
        thread.stopped(stop, process, &mut self.ledger, is_ending);
        if thread.resumed.is_some() {
            self.watched.insert(thread.task)
        } else {
            self.watched.remove(&thread.task)
        };
    }
}
