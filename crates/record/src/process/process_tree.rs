//! What `/proc` says about a process and its descendants. Any of them can exit at any moment, so a process that cannot
//! be read is skipped.

use super::{maps, replaced_code};
use crate::events::{Backing, Event, Mapping, Task};
use callsite_profile::logging::LogError;
use nix::time::{ClockId, clock_gettime};
use procfs::process::{Process, Stat};
use rustc_hash::{FxHashMap, FxHashSet};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, UNIX_EPOCH};

/// User time and system time, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct CpuTime {
    pub user: u64,
    pub system: u64,
}

impl CpuTime {
    fn of_ticks(user: u64, system: u64) -> Self {
        let nanoseconds_per_tick = 1_000_000_000 / procfs::ticks_per_second();
        Self { user: user * nanoseconds_per_tick, system: system * nanoseconds_per_tick }
    }
}

pub fn all_processes() -> impl Iterator<Item = Stat> {
    let all = procfs::process::all_processes().ok_or_log("list the processes in /proc").into_iter().flatten();
    all.filter_map(|process| process.ok()?.stat().ok())
}

/// The process `root` and its descendants, with each parent before its children. The subtrees of the `excluded`
/// processes are left out, and so is that of callsite unless callsite is the root.
pub fn subtree(root: u32, excluded: &[i32]) -> Vec<Stat> {
    let mut children = FxHashMap::<i32, Vec<Stat>>::default();
    let mut subtree = Vec::new();
    for stat in all_processes() {
        if stat.pid as u32 == root {
            subtree.push(stat);
        } else if stat.pid as u32 != std::process::id() && !excluded.contains(&stat.pid) {
            children.entry(stat.ppid).or_default().push(stat);
        }
    }
    let mut next = 0;
    while let Some(parent) = subtree.get(next) {
        subtree.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    subtree
}

/// Reads a process again. A later process that reuses its ID does not count.
pub fn read_again(known: &Stat) -> Option<Stat> {
    let now = Process::new(known.pid).and_then(|process| process.stat());
    now.ok().filter(|now| now.starttime == known.starttime)
}

/// Whether this process still runs.
pub fn is_alive(known: &Stat) -> bool {
    // A main thread that has exited is a zombie while the other threads go on.
    read_again(known).is_some_and(|now| now.state != 'Z' || now.num_threads > 1)
}

/// The CPU time of the children that a process has waited for.
pub fn children_cpu_time(stat: &Stat) -> CpuTime {
    CpuTime::of_ticks(stat.cutime as u64, stat.cstime as u64)
}

/// When a process started, in nanoseconds since the Unix epoch.
pub fn start_time(pid: u32) -> Option<i64> {
    let stat = procfs::process::Process::new(pid as i32).and_then(|process| process.stat()).ok()?;
    let after_boot = Duration::from_secs_f64(stat.starttime as f64 / procfs::ticks_per_second() as f64);
    let age = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?).checked_sub(after_boot)?;
    Some(UNIX_EPOCH.elapsed().ok()?.checked_sub(age)?.as_nanos() as i64)
}

/// The CPU time of a process, without that of its children.
pub fn own_cpu_time(stat: &Stat) -> CpuTime {
    CpuTime::of_ticks(stat.utime, stat.stime)
}

/// For each thread of these processes, the nanoseconds that it has waited for a CPU.
pub fn run_delays(processes: &[Stat]) -> impl Iterator<Item = (i32, u64)> {
    let tasks =
        processes.iter().filter_map(|stat| Process::new(stat.pid).and_then(|process| process.tasks()).ok());
    tasks.flatten().flatten().filter_map(|task| Some((task.tid, task.schedstat().ok()?.run_delay)))
}

fn threads_of(pid: i32) -> impl Iterator<Item = Task> {
    let tasks = Process::new(pid)
        .and_then(|process| process.tasks())
        .ok_or_log(format_args!("list the threads of process {pid}"));
    tasks.into_iter().flatten().flatten().map(|task| Task { pid: task.pid as u32, tid: task.tid as u32 })
}

/// Yields each thread of the `subtree` once. When the caller has taken them all, the threads are listed again, to find
/// those that started while it was attaching to the others.
pub fn threads_to_attach(root: u32, excluded: &[i32]) -> impl Iterator<Item = Task> {
    const MAX_LISTINGS: usize = 8;
    let mut seen = FxHashSet::default();
    let list_unseen = move || {
        let mut unseen = Vec::new();
        for task in subtree(root, excluded).into_iter().flat_map(|stat| threads_of(stat.pid)) {
            if seen.insert(task) {
                unseen.push(task);
            }
        }
        (!unseen.is_empty()).then_some(unseen)
    };
    std::iter::from_fn(list_unseen).take(MAX_LISTINGS).flatten()
}

/// Synthesizes the side-band events that describe these processes as they are now: their programs, their mappings and
/// the names of their threads.
pub fn snapshot(processes: impl IntoIterator<Item = Stat>) -> Vec<Event> {
    let mut events = Vec::new();
    for stat in processes {
        let tasks: Vec<Task> = threads_of(stat.pid).collect();
        events.push(Event::Exec { pid: stat.pid as u32, name: stat.comm });
        if let Some(mappings) = tasks.iter().find_map(|task| mappings(*task)) {
            events.extend(mappings.into_iter().map(Event::Map));
        }
        for task in tasks {
            let path = format!("/proc/{}/task/{}/comm", task.pid, task.tid);
            if let Some(name) = std::fs::read(&path).ok_or_log(format_args!("read {path}")) {
                events
                    .push(Event::Name { task, name: String::from_utf8_lossy(name.trim_ascii_end()).into() });
            }
        }
    }
    events
}

/// The executable mappings of a thread's process, with the main program's first. They cannot be read through a main
/// thread that has exited.
pub fn mappings(task: Task) -> Option<Vec<Mapping>> {
    let (maps, exe_path) = (maps::read(task)?, format!("/proc/{}/exe", task.tid));
    let executable = std::fs::read_link(&exe_path).ok_or_log(format_args!("read the link {exe_path}"))?;
    let (vmas, executable) = (maps::parse(&maps), executable.as_os_str().as_bytes());
    let files = replaced_code::candidates(task, &vmas, executable);
    let mut mappings = Vec::from_iter(vmas.iter().filter(|vma| vma.is_executable).map(|vma| Mapping {
        replaces: files.iter().flat_map(|file| file.replaced_by(vma, task.pid)).collect(),
        ..vma.mapping(task)
    }));
    let program = executable.strip_suffix(b" (deleted)").unwrap_or(executable);
    mappings.sort_by_key(|mapping| {
        !matches!(&mapping.as_loaded().backing, Backing::File { path, .. } if path.as_os_str().as_bytes() == program)
    });
    Some(mappings)
}
