//! What `/proc` tells of a thread without stopping it. These files are read at every tick, so they are kept
//! open and parsed only as far as needed.

use crate::events::Task;
use callsite_profile::Wait;
use procfs::process::{Process, Status};
use std::fs::File;
use std::os::unix::fs::FileExt;

/// How many descriptors the accounts of one thread may keep.
pub const FILES: usize = 4;

pub struct SchedStat {
    task: Task,
    /// `None` if none may stay open.
    files: Option<[Option<File>; FILES]>,
}

/// If this has not changed, the thread has not run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Used {
    /// While the thread runs, this is up to one tick of the scheduler behind.
    pub nanoseconds: u64,
    /// How often it has been given a CPU.
    pub timeslices: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// Or waiting for a CPU.
    Running,
    Blocked,
    Stopped,
    Dead,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blocked {
    pub wait: Wait,
    pub arguments: [u64; 6],
    pub stack_pointer: u64,
    pub address: u64,
}

pub fn status(tid: u32) -> Option<Status> {
    Process::new(tid as i32).and_then(|thread| thread.status()).ok()
}

impl SchedStat {
    pub fn new(task: Task, keeps_open: bool) -> Self {
        Self { task, files: keeps_open.then(Default::default) }
    }

    fn read<T>(&mut self, slot: usize, name: &str, parse: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let (Task { pid, tid }, mut once) = (self.task, None);
        let file = self.files.as_mut().map_or(&mut once, |files| &mut files[slot]);
        if file.is_none() {
            *file = File::open(format!("/proc/{pid}/task/{tid}/{name}")).ok();
        }
        let mut bytes = [0; 4096];
        let length = file.as_ref()?.read_at(&mut bytes, 0).ok()?;
        parse(&bytes[..length])
    }

    pub fn used(&mut self) -> Option<Used> {
        self.read(0, "schedstat", |bytes| {
            let mut numbers = std::str::from_utf8(bytes).ok()?.split_whitespace().flat_map(str::parse);
            Some(Used { nanoseconds: numbers.next()?, timeslices: numbers.nth(1)? })
        })
    }

    /// With its name.
    pub fn state(&mut self) -> Option<(State, String)> {
        self.read(1, "stat", state_in)
    }

    /// How often it has given up the CPU, to wait or for a stop.
    pub fn waits(&mut self) -> Option<u64> {
        self.read(3, "status", |bytes| {
            let mut lines = bytes.rsplit(|byte| *byte == b'\n');
            let number = lines.find_map(|line| line.strip_prefix(b"voluntary_ctxt_switches:"))?;
            std::str::from_utf8(number).ok()?.trim().parse().ok()
        })
    }

    /// `None` if it runs.
    pub fn blocked(&mut self) -> Option<Blocked> {
        self.read(2, "syscall", |bytes| blocked_in(std::str::from_utf8(bytes).ok()?))
    }
}

/// A name may hold any byte, brackets too.
fn state_in(stat: &[u8]) -> Option<(State, String)> {
    let (start, end) =
        (stat.iter().position(|byte| *byte == b'(')?, stat.iter().rposition(|byte| *byte == b')')?);
    let state = match stat.get(end + 2)? {
        b'R' => State::Running,
        b't' | b'T' => State::Stopped,
        b'Z' | b'X' => State::Dead,
        _ => State::Blocked,
    };
    Some((state, String::from_utf8_lossy(stat.get(start + 1..end)?).into_owned()))
}

/// The call's number and arguments, or -1, and then the two addresses.
fn blocked_in(text: &str) -> Option<Blocked> {
    let mut words = text.split_whitespace();
    let wait = u32::try_from(words.next()?.parse::<i64>().ok()?).map_or(Wait::PageFault, Wait::Call);
    let numbers: Vec<u64> =
        words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect::<Option<_>>()?;
    let (arguments, &[stack_pointer @ (1..), address]) = numbers.split_last_chunk()? else { return None };
    Some(Blocked { wait, arguments: arguments.try_into().unwrap_or_default(), stack_pointer, address })
}

#[test]
fn a_thread_is_read_whatever_its_name() {
    assert_eq!(state_in(b"7 (a) R (\xff) S 1 7"), Some((State::Blocked, "a) R (\u{fffd}".to_owned())));
    assert_eq!(
        blocked_in("202 0x1 0x2 0x3 0x4 0x5 0x6 0x7ffc 0x4010\n"),
        Some(Blocked {
            wait: Wait::Call(202),
            arguments: [1, 2, 3, 4, 5, 6],
            stack_pointer: 0x7ffc,
            address: 0x4010
        })
    );
    assert_eq!(blocked_in("-1 0x7ffc 0x4010\n").map(|blocked| blocked.wait), Some(Wait::PageFault));
    assert_eq!([blocked_in("running\n"), blocked_in("-1 0x0 0x0\n")], [None; 2]);
}
