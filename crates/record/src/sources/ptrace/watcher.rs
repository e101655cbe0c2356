//! Choosing the processes that are worth tracing while perf events sample them.
//!
//! A process is traced only while it spends a noticeable share of its CPU time in a kernel that perf events may not sample,
//! or in stacks whose callers they lose. A process with an interpreter is always worth tracing, and for branch records every
//! process is.
//! `hazards` must also find nothing in it that tracing could disturb.

use super::hazards::{Hazard, Inspector};
use super::proc_files::MemoryLayout;
use crate::events::{Task, TracedParts, Unwinder};
use crate::process::process_tree::{self, CpuTime};
use crate::throttle::Throttle;
use procfs::process::{Process, Stat};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// How often the system time of the processes is read. The kernel gives it in steps of 10 ms.
const WATCH_INTERVAL: Duration = Duration::from_millis(10);
/// Reading it may take one part in this many of the time.
const WATCH_TIME_DIVISOR: u32 = 100;
/// With a low sampling rate it is read less often: at most once in this many ticks, and in proportionally less of the time.
const MIN_TICKS_PER_WATCH: u32 = 2;
/// Tracing starts once a window holds this much system time. Starting a program can account for a step or so.
const MIN_SYSTEM_NANOSECONDS: u64 = 20_000_000;
/// That must also be this share of the window's CPU time.
const START_PERCENT: u64 = 3;
/// Tracing ends after a whole window with less than this share.
const STOP_PERCENT: u64 = 1;
/// The CPU time after which a new window begins.
const WINDOW_NANOSECONDS: u64 = 1_000_000_000;
/// A process can load a library at any time, so it is inspected again, at intervals that double up to this one.
const MAX_INSPECTION_INTERVAL: Duration = Duration::from_secs(1);

pub struct Watcher {
    /// Whether the processes were running before the recording, so that their earlier CPU time says nothing.
    is_attached: bool,
    /// What ptrace may be needed for.
    parts: TracedParts,
    processes: FxHashMap<u32, Watched>,
    /// The window of each program, by name. Its processes share it, so that a build's many runs of a compiler add up.
    programs: FxHashMap<String, Window>,
    inspector: Inspector,
    throttle: Throttle,
    /// The factor by which `WATCH_INTERVAL` and `WATCH_TIME_DIVISOR` are raised.
    slowdown: u32,
    pub next_update: Instant,
}

/// What an update has decided.
#[derive(Default)]
pub struct Choice {
    /// The threads to sample, with the layout of the program that was found safe to trace, and what to sample.
    pub threads: FxHashMap<Task, (MemoryLayout, TracedParts)>,
    /// Warnings about processes that are worth tracing, and may not be traced.
    pub notes: Vec<String>,
}

struct Watched {
    name: String,
    layout: MemoryLayout,
    cpu_time: CpuTime,
    /// A process that has forked and not called `exec` has a window of its own. It has its parent's name, and may be
    /// about to run a set-user-ID program.
    own_window: Option<Window>,
    hazard: Option<Hazard>,
    first_seen: Instant,
    next_inspection: Instant,
    /// The size of its address space. A change means new mappings, and brings the next inspection forward.
    vsize: u64,
    vsize_at_inspection: u64,
    inspection_throttle: Throttle,
}

/// The latest CPU time of a program, and what it says.
#[derive(Default)]
struct Window {
    cpu_time: CpuTime,
    has_much_system_time: bool,
}

impl Window {
    fn add(&mut self, user: u64, system: u64) {
        self.cpu_time.user += user;
        self.cpu_time.system += system;
        let (system, total) = (self.cpu_time.system, self.cpu_time.user + self.cpu_time.system);
        self.has_much_system_time |=
            system >= MIN_SYSTEM_NANOSECONDS && system * 100 >= total * START_PERCENT;
        if total >= WINDOW_NANOSECONDS {
            self.has_much_system_time &= system * 100 >= total * STOP_PERCENT;
            self.cpu_time = CpuTime::default();
        }
    }
}

impl Watcher {
    pub fn new(is_attached: bool, parts: TracedParts, tick_period: Duration) -> Self {
        let interval = tick_period.saturating_mul(MIN_TICKS_PER_WATCH).min(MAX_INSPECTION_INTERVAL);
        Self {
            is_attached,
            parts,
            processes: FxHashMap::default(),
            programs: FxHashMap::default(),
            inspector: Inspector::default(),
            throttle: Throttle::default(),
            slowdown: interval.div_duration_f64(WATCH_INTERVAL).ceil().max(1.0) as u32,
            next_update: Instant::now() + WATCH_INTERVAL,
        }
    }

    /// Chooses among the living threads of the recording.
    pub fn update(&mut self, recording: &dyn Unwinder) -> Choice {
        let losing_callers =
            if self.parts.uncopied_stacks { recording.processes_with_lost_callers() } else { Vec::new() };
        let with_scripts =
            if self.parts.script_frames { recording.processes_with_scripts() } else { Vec::new() };
        let is_needed = self.parts.system_time
            || self.parts.branches
            || !losing_callers.is_empty()
            || !with_scripts.is_empty();
        let living = if is_needed { recording.living_threads() } else { Vec::new() };
        let started = Instant::now();
        // The main thread may have exited, so each process is read through any thread that has not.
        let readable: FxHashMap<u32, Task> = living.iter().map(|task| (task.pid, *task)).collect();
        let mut earlier = std::mem::take(&mut self.processes);
        for &pid in readable.keys() {
            if let Ok(stat) = Process::new(pid as i32).and_then(|process| process.stat()) {
                let watched = self.watch(earlier.remove(&pid), stat);
                self.processes.insert(pid, watched);
            }
        }
        self.throttle.record(started, started.elapsed(), WATCH_TIME_DIVISOR * self.slowdown);
        self.next_update =
            self.throttle.paused_until().unwrap_or(started).max(started + WATCH_INTERVAL * self.slowdown);

        let mut choice = Choice::default();
        let parts_of = |(&pid, process): (&u32, &Watched)| {
            let (uncopied_stacks, script_frames) =
                (losing_callers.contains(&pid), with_scripts.contains(&pid));
            let needs_samples = uncopied_stacks || script_frames || self.has_much_system_time(process);
            let system_time = needs_samples && self.parts.system_time;
            let parts = TracedParts { system_time, uncopied_stacks, script_frames, ..self.parts };
            (needs_samples || parts.branches).then_some((pid, parts))
        };
        let wanted = Vec::from_iter(self.processes.iter().filter_map(parts_of));
        if wanted.is_empty() {
            return choice;
        }
        self.inspect(&readable);
        let mut chosen = FxHashMap::default();
        // A program that uses ptrace may attach to any of the others.
        let debugger = self.processes.values().find(|process| process.hazard == Some(Hazard::UsesPtrace));
        for (pid, parts) in wanted {
            let process = &self.processes[&pid];
            let culprit = debugger.unwrap_or(process);
            match culprit.hazard {
                None => drop(chosen.insert(pid, (process.layout, parts))),
                Some(hazard) => choice.notes.extend(hazard.warning(parts, &process.name, &culprit.name)),
            }
        }
        choice.threads = living.iter().filter_map(|task| Some((*task, *chosen.get(&task.pid)?))).collect();
        choice
    }

    /// Adds the CPU time that a process has used since the last update to its window.
    fn watch(&mut self, earlier: Option<Watched>, stat: Stat) -> Watched {
        let (cpu_time, layout, now) =
            (process_tree::own_cpu_time(&stat), MemoryLayout::of(&stat), Instant::now());
        let before = match &earlier {
            Some(earlier) => earlier.cpu_time,
            None if self.is_attached => cpu_time,
            None => CpuTime::default(),
        };
        let mut watched = earlier.filter(|earlier| earlier.layout == layout).unwrap_or_else(|| Watched {
            name: stat.comm,
            layout,
            cpu_time,
            own_window: (stat.flags & libc::PF_FORKNOEXEC as u32 != 0).then(Window::default),
            hazard: None,
            first_seen: now,
            next_inspection: now,
            vsize: 0,
            vsize_at_inspection: 0,
            inspection_throttle: Throttle::default(),
        });
        watched.cpu_time = cpu_time;
        watched.vsize = stat.vsize;
        let window = match &mut watched.own_window {
            Some(window) => window,
            None => self.programs.entry(watched.name.clone()).or_default(),
        };
        window.add(cpu_time.user.saturating_sub(before.user), cpu_time.system.saturating_sub(before.system));
        watched
    }

    fn has_much_system_time(&self, process: &Watched) -> bool {
        let window = process.own_window.as_ref().or(self.programs.get(&process.name));
        self.parts.system_time && window.is_some_and(|window| window.has_much_system_time)
    }

    fn inspect(&mut self, readable: &FxHashMap<u32, Task>) {
        for (pid, process) in &mut self.processes {
            let now = Instant::now();
            let has_changed =
                process.vsize != process.vsize_at_inspection && !process.inspection_throttle.is_paused(now);
            if has_changed || now >= process.next_inspection {
                process.hazard = self.inspector.inspect(readable[pid]);
                process.vsize_at_inspection = process.vsize;
                process.inspection_throttle.record(now, now.elapsed(), WATCH_TIME_DIVISOR * self.slowdown);
                process.next_inspection = now + (now - process.first_seen).min(MAX_INSPECTION_INTERVAL);
            }
        }
    }
}

#[test]
fn tracing_follows_the_share_of_system_time() {
    let mut window = Window::default();
    let mut after = |user: u64, system: u64| {
        window.add(user * 1_000_000, system * 1_000_000);
        window.has_much_system_time
    };
    // Neither a program's start nor a small share is enough.
    assert_eq!([after(0, 10), after(900, 10), after(100, 0)], [false; 3]);
    assert_eq!([after(100, 20), after(880, 0), after(990, 10), after(1000, 0)], [true, true, true, false]);
}
