//! What `/proc` says about a thread without stopping it. These files are read at every tick, so they are kept open and
//! parsed only as far as needed.

use crate::events::Task;
use callsite_profile::Wait;
use callsite_profile::logging::LogError;
use procfs::process::{Process, Stat, Status};
use std::fs::File;
use std::os::unix::fs::FileExt;

/// How many descriptors the `ProcFiles` of one thread may keep open. There is one for each `ProcFile`.
pub const FILES_PER_THREAD: usize = 5;

/// The files of one thread in `/proc/PID/task/TID`. Each method returns `None` once the thread has gone.
pub struct ProcFiles {
    task: Task,
    /// The files that have been opened, indexed by `ProcFile`. This is `None` if no descriptor may stay open.
    open_files: Option<[Option<File>; FILES_PER_THREAD]>,
}

#[derive(Clone, Copy)]
enum ProcFile {
    SchedStat,
    Sched,
    Stat,
    Syscall,
    Status,
}

/// The scheduler's counters for a thread. While they stay the same, the thread has not run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SchedStat {
    /// The CPU time in nanoseconds. While the thread runs, this lags by up to one tick of the scheduler.
    pub cpu_time: u64,
    /// The time that the thread has waited for a CPU, in nanoseconds. A wait is added only when it ends.
    pub run_delay: u64,
    /// How often the thread has been given a CPU.
    pub timeslices: u64,
}

/// The scheduler's latest accounting of a thread. For a thread that is not on a CPU, that was when it left one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LastUpdate {
    /// The time on the clock of that CPU, in nanoseconds.
    pub time: u64,
    pub cpu_time: u64,
}

/// How often a thread has left a CPU.
#[derive(Clone, Copy)]
pub struct ContextSwitches {
    /// It left to wait, or for a stop.
    pub voluntary: u64,
    /// It was preempted.
    involuntary: u64,
}

impl ContextSwitches {
    pub fn total(self) -> u64 {
        self.voluntary + self.involuntary
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunState {
    /// The thread is on a CPU, or is waiting for one.
    Runnable,
    Blocked,
    /// The thread is in a ptrace stop, or job control has stopped it.
    Stopped,
    Dead,
}

/// The fields of a thread's `stat` file that the sampler uses.
#[derive(Debug, PartialEq)]
pub struct ThreadStat {
    pub name: String,
    pub state: RunState,
    /// Its minor and major page faults so far.
    pub faults: u64,
    /// The minor page faults of the children that its process has waited for, which grow with each such child.
    pub child_faults: u64,
    /// The CPU that it runs on, waits for, or last ran on.
    pub cpu: u32,
    /// The number of threads in its process.
    pub thread_count: u64,
    /// The signals for which its process has a handler.
    pub caught_signals: u64,
    pub layout: MemoryLayout,
}

/// The start and the end of a program's code, and the start of its stack. They change when the process calls `exec`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryLayout([u64; 3]);

impl MemoryLayout {
    pub fn of(stat: &Stat) -> Self {
        Self([stat.startcode, stat.endcode, stat.startstack])
    }
}

/// Where a thread is blocked, as its `syscall` file gives it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BlockedAt {
    pub wait: Wait,
    /// The arguments of the system call, or zeros outside one.
    pub arguments: [u64; 6],
    pub stack_pointer: u64,
    pub instruction_pointer: u64,
}

impl BlockedAt {
    /// The address of the futex, if the thread waits for one.
    pub fn futex(&self) -> Option<u64> {
        (self.wait == Wait::Call(libc::SYS_futex as u32)).then_some(self.arguments[0])
    }
}

/// Parses the whole `status` file of a thread, which is too slow to do at every tick.
pub fn status(tid: u32) -> Option<Status> {
    Process::new(tid as i32)
        .and_then(|thread| thread.status())
        .ok_or_log(format_args!("read /proc/{tid}/status"))
}

/// Whether a thread still has an address space. It gives that up early in its exit.
pub fn has_memory(tid: u32) -> bool {
    status(tid).is_some_and(|status| status.vmsize.is_some())
}

/// Whether a thread is the parent of any process. A kernel that does not tell is taken to say yes.
pub fn has_children(Task { pid, tid }: Task) -> bool {
    !std::fs::read(format!("/proc/{pid}/task/{tid}/children")).is_ok_and(|children| children.is_empty())
}

impl ProcFile {
    fn name(self) -> &'static str {
        match self {
            Self::SchedStat => "schedstat",
            Self::Sched => "sched",
            Self::Stat => "stat",
            Self::Syscall => "syscall",
            Self::Status => "status",
        }
    }
}

impl ProcFiles {
    pub fn new(task: Task, keeps_files_open: bool) -> Self {
        Self { task, open_files: keeps_files_open.then(Default::default) }
    }

    fn read<T>(&mut self, which: ProcFile, parse: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let (Task { pid, tid }, name) = (self.task, which.name());
        let mut temporary = None;
        let file = match &mut self.open_files {
            Some(files) => &mut files[which as usize],
            None => &mut temporary,
        };
        if file.is_none() {
            let path = format!("/proc/{pid}/task/{tid}/{name}");
            *file = File::open(&path).ok_or_log(format_args!("open {path}"));
        }
        let mut bytes = [0; 4096];
        let length = file
            .as_ref()?
            .read_at(&mut bytes, 0)
            .ok_or_log(format_args!("read /proc/{pid}/task/{tid}/{name}"))?;
        parse(&bytes[..length])
    }

    pub fn schedstat(&mut self) -> Option<SchedStat> {
        self.read(ProcFile::SchedStat, |bytes| {
            let mut numbers = std::str::from_utf8(bytes).ok()?.split_whitespace().flat_map(str::parse);
            let (cpu_time, run_delay, timeslices) = (numbers.next()?, numbers.next()?, numbers.next()?);
            Some(SchedStat { cpu_time, run_delay, timeslices })
        })
    }

    pub fn last_update(&mut self) -> Option<LastUpdate> {
        self.read(ProcFile::Sched, |bytes| parse_sched(&String::from_utf8_lossy(bytes)))
    }

    pub fn stat(&mut self) -> Option<ThreadStat> {
        self.read(ProcFile::Stat, parse_stat)
    }

    pub fn context_switches(&mut self) -> Option<ContextSwitches> {
        self.read(ProcFile::Status, |bytes| {
            let field = |name: &[u8]| {
                let number = bytes.rsplit(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(name))?;
                std::str::from_utf8(number).ok()?.trim().parse().ok()
            };
            Some(ContextSwitches {
                voluntary: field(b"voluntary_ctxt_switches:")?,
                involuntary: field(b"nonvoluntary_ctxt_switches:")?,
            })
        })
    }

    /// The lines of the `status` file that give the thread's seccomp mode and the number of its filters.
    pub fn seccomp(&mut self) -> Option<Vec<u8>> {
        self.read(ProcFile::Status, |bytes| {
            let lines = bytes.split(|byte| *byte == b'\n').filter(|line| line.starts_with(b"Seccomp"));
            Some(lines.flatten().copied().collect())
        })
    }

    /// Returns `None` if the thread is running.
    pub fn blocked_at(&mut self) -> Option<BlockedAt> {
        self.read(ProcFile::Syscall, |bytes| parse_syscall(std::str::from_utf8(bytes).ok()?))
    }
}

/// Parses lines such as `se.exec_start : 1573115.653070`, which are in milliseconds with six decimals.
fn parse_sched(text: &str) -> Option<LastUpdate> {
    let nanoseconds = |name: &str| {
        let rest = text.lines().skip(1).find_map(|line| line.strip_prefix(name))?;
        rest.rsplit(' ').next()?.replace('.', "").parse().ok()
    };
    Some(LastUpdate { time: nanoseconds("se.exec_start ")?, cpu_time: nanoseconds("se.sum_exec_runtime ")? })
}

/// Parses `TID (NAME) STATE ...`. The name may hold any byte, even a parenthesis, so it ends at the last one.
fn parse_stat(stat: &[u8]) -> Option<ThreadStat> {
    // These are the numbers of the fields in proc_pid_stat(5).
    const STATE: usize = 3;
    const MINFLT: usize = 10;
    const CMINFLT: usize = 11;
    const MAJFLT: usize = 12;
    const NUM_THREADS: usize = 20;
    const STARTCODE: usize = 26;
    const ENDCODE: usize = 27;
    const STARTSTACK: usize = 28;
    const SIGCATCH: usize = 34;
    const PROCESSOR: usize = 39;

    let open = stat.iter().position(|byte| *byte == b'(')?;
    let close = stat.iter().rposition(|byte| *byte == b')')?;
    let fields = Vec::from_iter(std::str::from_utf8(stat.get(close + 2..)?).ok()?.split(' '));
    let number = |field: usize| fields.get(field - STATE)?.parse::<u64>().ok();
    let state = match *fields.first()? {
        "R" => RunState::Runnable,
        "t" | "T" => RunState::Stopped,
        "Z" | "X" => RunState::Dead,
        _ => RunState::Blocked,
    };
    Some(ThreadStat {
        name: String::from_utf8_lossy(stat.get(open + 1..close)?).into_owned(),
        state,
        faults: number(MINFLT)? + number(MAJFLT)?,
        child_faults: number(CMINFLT)?,
        cpu: number(PROCESSOR)? as u32,
        thread_count: number(NUM_THREADS)?,
        caught_signals: number(SIGCATCH)?,
        layout: MemoryLayout([number(STARTCODE)?, number(ENDCODE)?, number(STARTSTACK)?]),
    })
}

/// Parses the number and the six arguments of a system call, or -1 outside one, and then the stack pointer and the
/// instruction pointer. A thread that is exiting has zeros for those two.
fn parse_syscall(text: &str) -> Option<BlockedAt> {
    let mut words = text.split_whitespace();
    let number: i64 = words.next()?.parse().ok()?;
    let wait = u32::try_from(number).map_or(Wait::PageFault, Wait::Call);
    let values: Vec<u64> =
        words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect::<Option<_>>()?;
    let (arguments, &[stack_pointer, instruction_pointer]) = values.split_last_chunk()?;
    if stack_pointer == 0 {
        return None;
    }
    Some(BlockedAt {
        wait,
        arguments: arguments.try_into().unwrap_or_default(),
        stack_pointer,
        instruction_pointer,
    })
}

#[test]
fn stat_is_parsed_whatever_the_name_of_the_thread() {
    // Each field after the state holds its own number.
    let numbers = String::from_iter((4..=52).map(|field| format!(" {field}")));
    let stat = [b"7 (a) R (\xff) S", numbers.as_bytes()].concat();
    let name = "a) R (\u{fffd}".to_owned();
    assert_eq!(
        parse_stat(&stat),
        Some(ThreadStat {
            name,
            state: RunState::Blocked,
            faults: 22,
            child_faults: 11,
            cpu: 39,
            thread_count: 20,
            caught_signals: 34,
            layout: MemoryLayout([26, 27, 28])
        })
    );
}

#[test]
fn the_syscall_file_says_where_a_thread_is_blocked() {
    assert_eq!(
        parse_syscall("202 0x1 0x2 0x3 0x4 0x5 0x6 0x7ffc 0x4010\n"),
        Some(BlockedAt {
            wait: Wait::Call(202),
            arguments: [1, 2, 3, 4, 5, 6],
            stack_pointer: 0x7ffc,
            instruction_pointer: 0x4010
        })
    );
    assert_eq!(parse_syscall("-1 0x7ffc 0x4010\n").map(|blocked| blocked.wait), Some(Wait::PageFault));
    assert_eq!([parse_syscall("running\n"), parse_syscall("-1 0x0 0x0\n")], [None; 2]);
}

#[test]
fn the_sched_file_says_when_a_thread_last_ran() {
    let text = "a (7, #threads: 1)\n---\nse.exec_start  :  15.653070\nse.sum_exec_runtime  :  0.000981\n";
    assert_eq!(parse_sched(text), Some(LastUpdate { time: 15_653_070, cpu_time: 981 }));
}
