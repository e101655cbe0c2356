//! The program that is recorded: a command to start, or a process that already runs.

pub(crate) mod inherited;
pub(crate) mod process_tree;
pub(crate) mod signals;

use anyhow::{Context, Result, anyhow};
use callsite_profile::Usage;
use nix::errno::Errno;
use nix::sys::prctl::set_child_subreaper;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use procfs::process::{Process, Stat};
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

pub enum Target {
    Command(Command),
    Process(Box<Stat>),
}

impl Target {
    /// The command will start as it would without callsite.
    pub fn command(mut command: Command) -> Self {
        inherited::restore_signals_in(&mut command);
        inherited::restore_streams_in(&mut command);
        Self::Command(command)
    }

    /// The process with this ID, or with a thread of this ID.
    pub fn process(id: u32) -> Result<Self> {
        let find = || Process::new(Process::new(id as i32)?.status()?.tgid)?.stat();
        let stat = find().ok().filter(process_tree::is_alive);
        Ok(Self::Process(Box::new(stat.with_context(|| format!("there is no running process {id}"))?)))
    }

    pub fn pid(&self) -> Option<u32> {
        match self {
            Self::Command(_) => None,
            Self::Process(stat) => Some(stat.pid as u32),
        }
    }

    pub fn command_line(&self) -> Vec<String> {
        match self {
            Self::Command(command) => std::iter::once(command.get_program())
                .chain(command.get_args())
                .map(|word| word.to_string_lossy().into_owned())
                .collect(),
            Self::Process(stat) => {
                let words = Process::new(stat.pid).and_then(|process| process.cmdline());
                words.ok().filter(|words| !words.is_empty()).unwrap_or_else(|| vec![stat.comm.clone()])
            }
        }
    }

    pub fn start(&mut self) -> Result<Running> {
        let started = Instant::now();
        let (cpu_before, kind) = match self {
            Self::Command(command) => {
                // A descendant that loses its parent then stays in sight, with its CPU time.
                set_child_subreaper(true)?;
                let strangers = descendants(&[]).iter().map(|stat| stat.pid).collect();
                let before = reaped_cpu_time();
                let pid = command.spawn().map_err(|error| cannot_start(command, error))?.id();
                (before, Kind::Child { pid, strangers, status: None })
            }
            Self::Process(stat) => (
                process_tree::cpu_time(&process_tree::family(stat.pid as u32, &[])),
                Kind::Attached(stat.clone()),
            ),
        };
        Ok(Running { kind, started, cpu_before, usage: Usage::default(), reaped: None })
    }
}

/// callsite's own, without the branches of these processes.
fn descendants(except: &[i32]) -> Vec<Stat> {
    let any = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    match waitid(Id::All, any) {
        Err(Errno::ECHILD) => Vec::new(),
        _ => process_tree::family(std::process::id(), except).into_iter().skip(1).collect(),
    }
}

fn cannot_start(command: &Command, error: std::io::Error) -> anyhow::Error {
    let path = std::path::Path::new(command.get_program());
    let name = path.display();
    let is_bare = !name.to_string().contains('/');
    match error.kind() {
        ErrorKind::NotFound if is_bare && path.is_file() => {
            anyhow!("cannot run {name}: it is not on the PATH. For the one in this folder, write ./{name}")
        }
        ErrorKind::NotFound if is_bare => anyhow!("cannot run {name}: command not found on the PATH"),
        ErrorKind::NotFound if path.is_file() => {
            anyhow!("cannot run {name}: the interpreter that it names was not found. Check its #! line")
        }
        ErrorKind::NotFound => anyhow!("cannot run {name}: file not found"),
        ErrorKind::PermissionDenied if path.is_dir() => anyhow!("cannot run {name}: it is a folder"),
        ErrorKind::PermissionDenied => {
            anyhow!(
                "cannot run {name}: permission denied. If it is a program, `chmod +x` makes it executable"
            )
        }
        _ => anyhow!("cannot run {name}: {error}"),
    }
}

/// Nanoseconds of user and system time of all the children that callsite has waited for.
fn reaped_cpu_time() -> (u64, u64) {
    getrusage(UsageWho::RUSAGE_CHILDREN).map_or((0, 0), |usage| {
        (usage.user_time().num_nanoseconds() as u64, usage.system_time().num_nanoseconds() as u64)
    })
}

fn next_exit(reaped: Option<&Receiver<(i32, i32)>>) -> Option<(i32, i32)> {
    match reaped.map(Receiver::try_recv) {
        Some(Ok(exit)) => Some(exit),
        Some(Err(TryRecvError::Empty)) => None,
        Some(Err(TryRecvError::Disconnected)) | None => {
            let mut raw = 0;
            // SAFETY: waitpid writes one integer. nix's would fail on a real-time signal.
            let pid = unsafe { libc::waitpid(-1, &mut raw, libc::WNOHANG) };
            (pid > 0).then_some((pid, raw))
        }
    }
}

pub struct Running {
    kind: Kind,
    started: Instant,
    cpu_before: (u64, u64),
    usage: Usage,
    /// While another thread waits for callsite's children, the process and status of each that exits.
    pub(crate) reaped: Option<Receiver<(i32, i32)>>,
}

enum Kind {
    /// `strangers` are the children that callsite had before, as a shell leaves for `> >(tee log)`.
    Child {
        pid: u32,
        strangers: Vec<i32>,
        status: Option<u8>,
    },
    Attached(Box<Stat>),
}

impl Running {
    pub(crate) fn child(&self) -> Option<u32> {
        if let Kind::Child { pid, .. } = self.kind { Some(pid) } else { None }
    }

    pub(crate) fn is_child(&self) -> bool {
        self.child().is_some()
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Its exit status as a shell gives it, once it has exited. That of an attached process is 0.
    pub(crate) fn exit_status(&mut self) -> Option<u8> {
        match &mut self.kind {
            Kind::Attached(stat) => (!process_tree::is_alive(stat)).then_some(0),
            Kind::Child { pid, status, .. } => {
                while let Some((reaped, raw)) = next_exit(self.reaped.as_ref()) {
                    if reaped as u32 == *pid {
                        let exit = ExitStatus::from_raw(raw);
                        *status =
                            exit.code().or(exit.signal().map(|signal| 128 + signal)).map(|code| code as u8);
                    }
                }
                *status
            }
        }
    }

    /// The processes that are being recorded.
    pub(crate) fn family(&self) -> Vec<Stat> {
        match &self.kind {
            Kind::Child { strangers, .. } => descendants(strangers),
            Kind::Attached(stat) => process_tree::family(stat.pid as u32, &[]),
        }
    }

    pub(crate) fn usage(&mut self) -> Usage {
        self.usage.wall_nanoseconds = self.elapsed().as_nanos() as u64;
        let reaped = if self.is_child() { reaped_cpu_time() } else { (0, 0) };
        // In this order, a process that is reaped meanwhile is not counted twice.
        let living = process_tree::cpu_time(&self.family());
        let user = (living.0 + reaped.0).saturating_sub(self.cpu_before.0);
        let system = (living.1 + reaped.1).saturating_sub(self.cpu_before.1);
        // A process that has gone takes its accounts with it, so the last reading stands.
        self.usage.user_nanoseconds = self.usage.user_nanoseconds.max(user);
        self.usage.system_nanoseconds = self.usage.system_nanoseconds.max(system);
        self.usage
    }
}
