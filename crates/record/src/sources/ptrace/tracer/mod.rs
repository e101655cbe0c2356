//! The tracer's main loop. It keeps track of threads as they start and exit, polls them at each tick, and handles each
//! of their stops. `attach` or `choice` gives it its threads.

mod attach;
mod choice;

use super::alarm::Alarm;
use super::ignored_signals;
use super::poll::{Poller, ThreadGroup};
use super::preemption::WakeupObserver;
use super::proc_files::{FILES_PER_THREAD, status};
use super::requests::{self, Pending, Stop};
use super::sink::{Coverage, SampleSink};
use super::thread::{StopReason, Thread};
use super::time_accounting::Pools;
use super::watcher::Watcher;
use crate::events::queue::Sender;
use crate::events::{Event, Task};
use crate::process::ChildExit;
use anyhow::Result;
use callsite_profile::logging::LogError;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// The later stages are woken this often, by an empty batch of events.
const WAKE_INTERVAL: Duration = Duration::from_millis(40);
/// At the end of the recording, the tracer waits this long for the threads that still have to stop.
const DETACH_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Tracer {
    /// The traced processes, by process ID.
    groups: FxHashMap<u32, ThreadGroup>,
    /// The process ID of each thread, by thread ID.
    pid_of_thread: FxHashMap<u32, u32>,
    /// The threads that are in a restarted system call, so that their deadlines can be found without a search.
    in_restarted_call: FxHashSet<Task>,
    sink: SampleSink,
    events: Sender,
    alarm: Alarm,
    observer: WakeupObserver,
    /// Chooses the threads to sample, if perf events sample them too. Otherwise all threads are traced.
    watcher: Option<Watcher>,
    /// The program, if callsite started it.
    child: Option<u32>,
    /// The tracer's `waitpid` also reaps that child, so its exit status is passed on through this channel.
    child_exits: mpsc::Sender<ChildExit>,
    /// This many threads may keep their files in `/proc` open, which leaves half of the limit on descriptors free.
    max_threads_with_files: usize,
}

impl Tracer {
    /// The calling thread becomes the tracer.
    pub fn new(sink: SampleSink, events: Sender, child_exits: mpsc::Sender<ChildExit>) -> Result<Self> {
        let (soft_limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let max_descriptors = usize::try_from(soft_limit).unwrap_or(usize::MAX) / 2;
        Ok(Self {
            groups: FxHashMap::default(),
            pid_of_thread: FxHashMap::default(),
            in_restarted_call: FxHashSet::default(),
            watcher: match sink.coverage {
                Coverage::BesidePerf(parts) => Some(Watcher::new(
                    sink.attached_pid.is_some(),
                    parts,
                    Duration::from_nanos(sink.ticks.period),
                )),
                Coverage::AllTime | Coverage::AllTimeUnmarked => None,
            },
            sink,
            observer: WakeupObserver::of_calling_thread(),
            events,
            alarm: Alarm::new()?,
            child: None,
            child_exits,
            // Each thread may be a process of its own, which needs one more descriptor for its memory.
            max_threads_with_files: max_descriptors / (FILES_PER_THREAD + 1),
        })
    }

    fn warn(&mut self, message: String) {
        self.events.send(vec![Event::Note(message)]);
    }

    fn add_thread(&mut self, task: Task, is_new: bool) -> &mut Thread {
        let keeps_files_open = self.pid_of_thread.len() < self.max_threads_with_files;
        let thread = Thread::new(task, is_new, keeps_files_open, &self.sink);
        self.pid_of_thread.insert(task.tid, task.pid);
        self.groups.entry(task.pid).or_default().threads.entry(task.tid).insert_entry(thread).into_mut()
    }

    fn remove_thread(&mut self, tid: u32) {
        let Some(pid) = self.pid_of_thread.remove(&tid) else { return };
        let Some(group) = self.groups.get_mut(&pid) else { return };
        if let Some(mut thread) = group.threads.remove(&tid) {
            thread.finish(&mut self.sink);
            thread.announce(false, &self.sink);
        }
        self.in_restarted_call.remove(&Task { pid, tid });
        if group.threads.is_empty() {
            self.groups.remove(&pid);
        }
        self.sink.unwinder.take(vec![Event::Exit(Task { pid, tid })]);
    }

    /// Samples until `should_stop` is set.
    pub fn run(mut self, should_stop: &AtomicBool) {
        let mut poller = Poller::default();
        let (mut tick, mut last_wake) = (self.sink.preemptors.next_tick(), Instant::now());
        // The run begins now, however long it took to attach.
        self.sink.polled_period = self.sink.ticks.current_period();
        for thread in all_threads(&mut self.groups) {
            thread.accounting.restart_wall(&self.sink);
        }
        while !should_stop.load(Relaxed) {
            // The later stages would compete for a CPU while threads are stopped for their samples. When a tick is due,
            // they are therefore woken only if they are long overdue.
            let interval = if Instant::now() < tick.time { WAKE_INTERVAL } else { 2 * WAKE_INTERVAL };
            if self.watcher.is_none() && last_wake.elapsed() >= interval {
                self.events.send(Vec::new());
                last_wake = Instant::now();
            }
            let has_ticked = Instant::now() >= tick.time;
            if has_ticked {
                self.sink.wakeups = Vec::from_iter(self.observer.wakeup());
                self.sink.wakeups.extend(self.sink.preemptors.begin_tick(tick));
                if let Some(bursts) = &mut self.sink.bursts {
                    bursts.schedule.begin_tick(tick);
                }
                poller.tick(&mut self.groups, &mut self.sink);
                self.sink.preemptors.end_tick();
                tick = self.sink.preemptors.next_tick();
            }
            // The watcher must not keep a thread waiting that has just been asked to stop.
            let is_stop_expected = has_ticked
                && self.watcher.is_some()
                && all_threads(&mut self.groups).any(|thread| thread.is_stop_requested());
            let next_update = if is_stop_expected { None } else { self.update_choice() };
            let needs_tick = next_update.is_none() || !self.groups.is_empty();
            let deadlines = [needs_tick.then_some(tick.time), next_update, self.interrupt_expired_calls()];
            self.handle_next_stop(deadlines.into_iter().flatten().min().unwrap_or(tick.time), false);
        }
        self.sink.last_wall_tick = Some(self.sink.wall_tick());
        self.prepare_to_detach();
        for thread in all_threads(&mut self.groups) {
            thread.finish(&mut self.sink);
        }
        Pools::drain(&mut self.sink);
        // Without the system time, perf events have counted all the time, and few stops only leave stacks truncated.
        if !matches!(self.sink.coverage, Coverage::BesidePerf(parts) if !parts.system_time) {
            let warning = self.sink.bias_warning().or(self.sink.scarcity_warning());
            self.events
                .send(Vec::from_iter(warning.into_iter().chain(self.sink.stall_warning()).map(Event::Note)));
        }
    }

    /// Restores all modified registers, and handles the stops that have been requested. Once the tracer has gone,
    /// nobody would hide their effects from the program.
    fn prepare_to_detach(&mut self) {
        for thread in all_threads(&mut self.groups).filter(|thread| thread.has_modified_registers()) {
            thread.request_stop(StopReason::RestartedCall);
        }
        let deadline = Instant::now() + DETACH_TIMEOUT;
        while Instant::now() < deadline
            && all_threads(&mut self.groups).any(|thread| thread.must_stop_before_detach())
        {
            self.handle_next_stop(deadline, true);
        }
    }

    /// Interrupts the restarted calls whose deadline has passed, and returns the earliest deadline of the others.
    fn interrupt_expired_calls(&mut self) -> Option<Instant> {
        let mut earliest: Option<Instant> = None;
        for task in &self.in_restarted_call {
            let Some(group) = self.groups.get_mut(&task.pid) else { continue };
            let Some(thread) = group.threads.get_mut(&task.tid) else { continue };
            let Some(deadline) = thread.restarted.as_ref().and_then(|call| call.deadline()) else { continue };
            if Instant::now() >= deadline {
                thread.request_stop(StopReason::RestartedCall);
            } else if earliest.is_none_or(|earliest| deadline < earliest) {
                earliest = Some(deadline);
            }
        }
        earliest
    }

    /// Waits for the next stop. The parent of a traced process gets its `SIGCHLD` only when the tracer collects the
    /// exit, so the tracer looks first, and prepares the parent for that signal.
    fn wait_for_stop(&mut self) -> nix::Result<(u32, Stop)> {
        let (tid, pending) = self.observer.around(requests::peek)?;
        // Collecting such a stop would take its signal away from the thread, and lose it if callsite were killed now.
        if let Pending::SignalDelivery(signal) = pending {
            return Ok((tid, Stop::SignalDelivery(signal)));
        }
        if pending == Pending::Termination
            && self.groups.len() > 1
            && self.groups.contains_key(&tid)
            && let Some(parent) = status(tid).and_then(|status| self.groups.get_mut(&(status.ppid as u32)))
        {
            ignored_signals::prepare_for_signal(&mut parent.threads);
        }
        // An `exec` may have taken the ID away meanwhile. `EINTR` makes the caller try again.
        requests::wait(tid).map_err(|_| Errno::EINTR)
    }

    /// Handles one stop, unless `deadline` comes first.
    fn handle_next_stop(&mut self, deadline: Instant, is_detaching: bool) {
        self.alarm.set(deadline);
        let (tid, stop) = match self.wait_for_stop() {
            Ok(event) => event,
            Err(Errno::EINTR) => return,
            // There is no thread left to wait for, so sleep until the alarm.
            Err(_) => return nix::unistd::pause(),
        };
        match stop {
            Stop::Terminated(wait_status) => return self.handle_termination(tid, wait_status),
            Stop::Exec if self.watcher.is_some() => return self.detach_at_exec(tid),
            Stop::Exec => self.handle_exec(tid),
            _ if !self.pid_of_thread.contains_key(&tid) => {
                let pid = status(tid).map_or(tid, |status| status.tgid as u32);
                self.add_thread(Task { pid, tid }, true);
            }
            _ => {}
        }
        let Some(group) = self.pid_of_thread.get(&tid).and_then(|pid| self.groups.get_mut(pid)) else {
            return;
        };
        ignored_signals::wait_for_delivery(tid, &mut group.threads);
        let Some(thread) = group.threads.get_mut(&tid) else { return };
        thread.handle_stop(stop, &mut group.memory, &mut self.sink, is_detaching);
        if let Some(bursts) = &mut self.sink.bursts {
            bursts.deliver(&*self.sink.unwinder);
        }
        if thread.restarted.is_some() {
            self.in_restarted_call.insert(thread.task);
        } else {
            self.in_restarted_call.remove(&thread.task);
        }
    }

    fn handle_termination(&mut self, tid: u32, wait_status: i32) {
        self.remove_thread(tid);
        if self.child == Some(tid) && self.child_exits.send(ChildExit { pid: tid, wait_status }).is_ok() {
            // The kernel's own `SIGCHLD` may have woken the main thread before the status was in the channel.
            kill(Pid::this(), Signal::SIGCHLD).ok_or_log("wake the main thread");
        }
    }

    /// Whichever thread called `exec` is now the only one of its process, and has taken over the process's ID.
    fn handle_exec(&mut self, pid: u32) {
        self.remove_process(pid);
        self.add_thread(Task { pid, tid: pid }, false);
    }

    fn remove_process(&mut self, pid: u32) {
        for tid in
            Vec::from_iter(self.groups.get(&pid).into_iter().flat_map(|group| group.threads.keys().copied()))
        {
            self.remove_thread(tid);
        }
    }
}

fn all_threads(groups: &mut FxHashMap<u32, ThreadGroup>) -> impl Iterator<Item = &mut Thread> {
    groups.values_mut().flat_map(|group| group.threads.values_mut())
}
