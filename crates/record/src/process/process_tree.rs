//! What `/proc` says about a process and its descendants. Any of them can exit at any moment, so a process that cannot
//! be read is skipped.

use crate::events::{Backing, Event, Identity, Mapping, Task};
use callsite_profile::address::{FileOffset, ProcessAddress};
use callsite_profile::logging::LogError;
use procfs::process::{Process, Stat};
use rustc_hash::{FxHashMap, FxHashSet};
use std::os::unix::ffi::OsStrExt;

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

/// Whether this process still runs. A later process that reuses its ID does not count.
pub fn is_alive(known: &Stat) -> bool {
    let now = Process::new(known.pid).and_then(|process| process.stat());
    // A main thread that has exited is a zombie while the other threads go on.
    now.is_ok_and(|now| now.starttime == known.starttime && (now.state != 'Z' || now.num_threads > 1))
}

/// The total CPU time of these processes, and of the children that they have waited for.
pub fn cpu_time(processes: &[Stat]) -> CpuTime {
    let user: u64 = processes.iter().map(|stat| stat.utime + stat.cutime as u64).sum();
    let system: u64 = processes.iter().map(|stat| stat.stime + stat.cstime as u64).sum();
    CpuTime::of_ticks(user, system)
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
    let (maps_path, exe_path) = (format!("/proc/{}/maps", task.tid), format!("/proc/{}/exe", task.tid));
    let maps = std::fs::read(&maps_path).ok_or_log(format_args!("read {maps_path}"))?;
    let executable = std::fs::read_link(&exe_path).ok_or_log(format_args!("read the link {exe_path}"))?;
    let mut lines: Vec<&[u8]> = maps.split(|byte| *byte == b'\n').collect();
    lines.sort_by_key(|line| !line.ends_with(executable.as_os_str().as_bytes()));
    Some(lines.into_iter().filter_map(|line| parse_mapping(task, line)).collect())
}

/// Parses a line of `/proc/PID/maps`, if its mapping is executable. The `procfs` crate would refuse the whole file if
/// one path were not UTF-8, and such paths are legal.
fn parse_mapping(task: Task, line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut field = || std::str::from_utf8(fields.next()?).ok();
    let (range, permissions, offset, _device, inode) = (field()?, field()?, field()?, field()?, field()?);
    let hexadecimal = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = range.split_once('-').filter(|_| permissions.contains('x'))?;
    let name = fields.next().unwrap_or_default().trim_ascii_start();
    // No instruction ever runs in this page. As anonymous memory, it would make every process look as if it had a JIT.
    if name == b"[vsyscall]" {
        return None;
    }
    Some(Mapping {
        task,
        range: ProcessAddress(hexadecimal(start)?)..ProcessAddress(hexadecimal(end)?),
        offset: FileOffset(hexadecimal(offset)?),
        backing: Backing::named(name, Identity::Inode(inode.parse().ok()?, 0)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_path_with_spaces_is_read_whole() {
        let task = Task { pid: 1, tid: 1 };
        let mapping =
            parse_mapping(task, b"1000-3000 r-xp 00002000 fe:00 77      /a b/lib.so (deleted)").unwrap();
        assert_eq!(
            mapping.backing,
            Backing::File { path: "/a b/lib.so".into(), identity: Identity::Inode(77, 0) }
        );
        assert_eq!((mapping.range.end, mapping.offset), (ProcessAddress(0x3000), FileOffset(0x2000)));
        assert_eq!(parse_mapping(task, b"1000-3000 rw-p 00002000 fe:00 77      /data"), None);
        assert_eq!(
            parse_mapping(task, b"1000-3000 rwxp 00000000 00:00 0 ").unwrap().backing,
            Backing::Anonymous
        );
    }
}
