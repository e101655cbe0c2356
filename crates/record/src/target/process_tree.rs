//! What `/proc` says about a process and its descendants. Any of them can exit at any moment, so
//! one that cannot be read is passed over.

use crate::events::{Backing, Event, Identity, Mapping, Task};
use callsite_profile::address::{FileOffset, ProcessAddress};
use procfs::process::{Process, Stat};
use rustc_hash::{FxHashMap, FxHashSet};
use std::os::unix::ffi::OsStrExt;

/// The process and its descendants, parents first. callsite is left out, as are the branches of `except`.
pub fn family(root: u32, except: &[i32]) -> Vec<Stat> {
    let mut children = FxHashMap::<i32, Vec<Stat>>::default();
    let mut family = Vec::new();
    let everyone = procfs::process::all_processes().into_iter().flatten();
    for stat in everyone.filter_map(|process| process.ok()?.stat().ok()) {
        if stat.pid as u32 == root {
            family.push(stat);
        } else if stat.pid as u32 != std::process::id() && !except.contains(&stat.pid) {
            children.entry(stat.ppid).or_default().push(stat);
        }
    }
    let mut next = 0;
    while let Some(parent) = family.get(next) {
        family.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    family
}

/// Whether this process still runs, and not a later one with its number.
pub fn is_alive(known: &Stat) -> bool {
    let now = Process::new(known.pid).and_then(|process| process.stat());
    // A main thread that has left is a zombie while the others go on.
    now.is_ok_and(|now| now.starttime == known.starttime && (now.state != 'Z' || now.num_threads > 1))
}

/// Nanoseconds of user and of system time, with those of the children that have been waited for.
pub fn cpu_time(family: &[Stat]) -> (u64, u64) {
    let tick = 1_000_000_000 / procfs::ticks_per_second();
    let user: u64 = family.iter().map(|stat| stat.utime + stat.cutime as u64).sum();
    let system: u64 = family.iter().map(|stat| stat.stime + stat.cstime as u64).sum();
    (user * tick, system * tick)
}

fn threads_of(pid: i32) -> impl Iterator<Item = Task> {
    let tasks = Process::new(pid).and_then(|process| process.tasks());
    tasks.into_iter().flatten().flatten().map(|task| Task { pid: task.pid as u32, tid: task.tid as u32 })
}

/// Each thread of a family once. They are listed again when all have been taken, to find those that started meanwhile.
pub fn threads_to_attach(root: u32) -> impl Iterator<Item = Task> {
    const MAX_LISTINGS: usize = 8;
    let mut seen = FxHashSet::default();
    let unseen = move |_| {
        let all = family(root, &[]).into_iter().flat_map(|stat| threads_of(stat.pid));
        Some(Vec::from_iter(all.filter(|task| seen.insert(*task)))).filter(|new| !new.is_empty())
    };
    (0..MAX_LISTINGS).map_while(unseen).flatten()
}

/// The events that would have led to the present state of a family.
pub fn snapshot(root: u32) -> Vec<Event> {
    let mut events = Vec::new();
    for stat in family(root, &[]) {
        let tasks: Vec<Task> = threads_of(stat.pid).collect();
        events.push(Event::Exec { pid: stat.pid as u32, name: stat.comm });
        events.extend(tasks.iter().find_map(|task| mappings(*task)).into_iter().flatten().map(Event::Map));
        for task in tasks {
            if let Ok(name) = std::fs::read(format!("/proc/{}/task/{}/comm", task.pid, task.tid)) {
                events
                    .push(Event::Name { task, name: String::from_utf8_lossy(name.trim_ascii_end()).into() });
            }
        }
    }
    events
}

/// The executable mappings, the program's own first. A main thread that has left shows none.
pub fn mappings(task: Task) -> Option<Vec<Mapping>> {
    let maps = std::fs::read(format!("/proc/{}/maps", task.tid)).ok()?;
    let executable = std::fs::read_link(format!("/proc/{}/exe", task.tid)).ok()?;
    let mut lines: Vec<&[u8]> = maps.split(|byte| *byte == b'\n').collect();
    lines.sort_by_key(|line| !line.ends_with(executable.as_os_str().as_bytes()));
    Some(lines.into_iter().filter_map(|line| parse_mapping(task, line)).collect())
}

/// `procfs` refuses a whole file for one path that is not UTF-8, and such paths are legal.
fn parse_mapping(task: Task, line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut field = || std::str::from_utf8(fields.next()?).ok();
    let (range, permissions, offset, _device, inode) = (field()?, field()?, field()?, field()?, field()?);
    let hexadecimal = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = range.split_once('-').filter(|_| permissions.contains('x'))?;
    let name = fields.next().unwrap_or_default().trim_ascii_start();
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
