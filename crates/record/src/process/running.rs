//! One run of the recorded program: starting it, noticing its exit, and measuring the CPU time that it uses.

use super::process_tree::{self, CpuTime};
use super::tree_time::TreeTime;
use anyhow::{Result, anyhow};
use callsite_profile::Usage;
use callsite_profile::logging::LogError;
use nix::errno::Errno;
use nix::sys::prctl::set_child_subreaper;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use procfs::process::Stat;
use procfs::{CurrentSI, KernelStats};
use rustc_hash::FxHashMap;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

/// A child of callsite that has exited, with the status that `waitpid` gave.
pub(crate) struct ChildExit {
    pub pid: u32,
    pub wait_status: i32,
}

/// A program that is being recorded.
pub struct Running {
    kind: Kind,
    started: Instant,
    /// The CPU time that had been used before the run began, and so does not belong to it.
    cpu_time_before: CpuTime,
    tree_time: TreeTime,
    /// How long each thread had waited for a CPU at the latest measurement, by thread ID.
    run_delays: FxHashMap<i32, u64>,
    /// The latest measurement.
    usage: Usage,
    /// While the ptrace sampler runs, its thread reaps callsite's children and reports their exits here.
    pub(crate) tracer_exits: Option<Receiver<ChildExit>>,
}

enum Kind {
    /// callsite started the program.
    Child {
        pid: u32,
        /// The descendants that callsite had before, which are not recorded. A shell leaves one for `> >(tee log)`.
        unrelated: Vec<i32>,
        exit_status: Option<u8>,
    },
    /// The process was already running.
    Attached(Box<Stat>),
    Machine,
}

impl Running {
    pub(super) fn spawn(command: &mut Command) -> Result<Self> {
        let started = Instant::now();
        // A descendant that loses its parent then becomes callsite's child, so its CPU time is still counted.
        set_child_subreaper(true)?;
        let unrelated = descendants(&[]).iter().map(|stat| stat.pid).collect();
        let cpu_time_before = reaped_cpu_time();
        let pid = command.spawn().map_err(|error| cannot_start(command, error))?.id();
        Ok(Self::new(Kind::Child { pid, unrelated, exit_status: None }, started, cpu_time_before))
    }

    pub(super) fn attach(stat: &Stat) -> Self {
        let started = Instant::now();
        let processes = process_tree::subtree(stat.pid as u32, &[]);
        let mut tree_time = TreeTime::default();
        let cpu_time_before = tree_time.update(&processes, CpuTime::default());
        Self {
            tree_time,
            run_delays: process_tree::run_delays(&processes).collect(),
            ..Self::new(Kind::Attached(Box::new(stat.clone())), started, cpu_time_before)
        }
    }

    pub(super) fn machine() -> Self {
        Self::new(Kind::Machine, Instant::now(), machine_cpu_time())
    }

    fn new(kind: Kind, started: Instant, cpu_time_before: CpuTime) -> Self {
        Self {
            kind,
            started,
            cpu_time_before,
            tree_time: TreeTime::default(),
            run_delays: FxHashMap::default(),
            usage: Usage::default(),
            tracer_exits: None,
        }
    }

    /// The ID of the program if callsite started it, and those of callsite's other descendants.
    pub(crate) fn child(&self) -> Option<(u32, &[i32])> {
        if let Kind::Child { pid, unrelated, .. } = &self.kind { Some((*pid, unrelated)) } else { None }
    }

    pub(crate) fn is_child(&self) -> bool {
        self.child().is_some()
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// The exit status as a shell gives it, once the program has exited. That of an attached process is always 0.
    pub(crate) fn exit_status(&mut self) -> Option<u8> {
        match &mut self.kind {
            Kind::Machine => None,
            Kind::Attached(stat) => {
                process_tree::read_again(stat).inspect(|now| self.tree_time.refresh(now));
                (!process_tree::is_alive(stat)).then_some(0)
            }
            Kind::Child { pid, exit_status, .. } => {
                while let Some(exit) = next_exit(self.tracer_exits.as_ref()) {
                    if exit.pid == *pid {
                        let status = ExitStatus::from_raw(exit.wait_status);
                        let code = status.code().or(status.signal().map(|signal| 128 + signal));
                        *exit_status = code.map(|code| code as u8);
                    }
                }
                *exit_status
            }
        }
    }

    /// The program and its descendants. A recording of the whole machine has no program.
    pub(crate) fn processes(&self) -> Vec<Stat> {
        match &self.kind {
            Kind::Child { unrelated, .. } => descendants(unrelated),
            Kind::Machine => Vec::new(),
            Kind::Attached(stat) => process_tree::subtree(stat.pid as u32, &[]),
        }
    }

    /// Those of the processes that have not exited.
    pub(crate) fn living_processes(&self) -> Vec<Stat> {
        self.processes().into_iter().filter(process_tree::is_alive).collect()
    }

    /// Measures the time that the run has taken so far.
    pub(crate) fn usage(&mut self) -> Usage {
        // In this order, a process that is reaped between the two readings is not counted twice.
        let reaped = match self.kind {
            Kind::Child { .. } => reaped_cpu_time(),
            Kind::Attached(_) => CpuTime::default(),
            Kind::Machine => machine_cpu_time(),
        };
        let processes = self.processes();
        let total = self.tree_time.update(&processes, reaped);
        let earlier = std::mem::replace(&mut self.run_delays, process_tree::run_delays(&processes).collect());
        for (tid, delay) in &self.run_delays {
            self.usage.runnable_nanoseconds += delay.saturating_sub(earlier.get(tid).copied().unwrap_or(0));
        }
        let user = total.user.saturating_sub(self.cpu_time_before.user);
        let system = total.system.saturating_sub(self.cpu_time_before.system);
        // `/proc` rounds its times down, and the total must never fall.
        self.usage.user_nanoseconds = self.usage.user_nanoseconds.max(user);
        self.usage.system_nanoseconds = self.usage.system_nanoseconds.max(system);
        // Reading many threads takes a while, and they are being sampled meanwhile.
        self.usage.wall_nanoseconds = self.elapsed().as_nanos() as u64;
        self.usage
    }
}

/// Lists callsite's descendants, without the `excluded` processes and their descendants.
fn descendants(excluded: &[i32]) -> Vec<Stat> {
    // Asking whether there is any child is much quicker than reading all of `/proc`.
    let only_look = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    match waitid(Id::All, only_look) {
        Err(Errno::ECHILD) => Vec::new(),
        _ => process_tree::subtree(std::process::id(), excluded).into_iter().skip(1).collect(),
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

/// The CPU time of all the children that callsite has waited for.
fn reaped_cpu_time() -> CpuTime {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).ok_or_log("read the CPU time of callsite's children");
    usage.map_or_else(CpuTime::default, |usage| CpuTime {
        user: usage.user_time().num_nanoseconds() as u64,
        system: usage.system_time().num_nanoseconds() as u64,
    })
}

/// The time that all CPUs have been busy since the machine started.
fn machine_cpu_time() -> CpuTime {
    let Some(stats) = KernelStats::current().ok_or_log("read /proc/stat") else { return CpuTime::default() };
    let total = stats.total;
    let interrupts = total.irq_duration().unwrap_or_default() + total.softirq_duration().unwrap_or_default();
    CpuTime {
        user: (total.user_duration() + total.nice_duration()).as_nanos() as u64,
        system: (total.system_duration() + interrupts).as_nanos() as u64,
    }
}

/// Takes the next exit from the tracer or, if there is no tracer any more, from the kernel.
fn next_exit(tracer_exits: Option<&Receiver<ChildExit>>) -> Option<ChildExit> {
    match tracer_exits.map(Receiver::try_recv) {
        Some(Ok(exit)) => Some(exit),
        Some(Err(TryRecvError::Empty)) => None,
        Some(Err(TryRecvError::Disconnected)) | None => {
            let mut wait_status = 0;
            // SAFETY: `waitpid` writes one integer. The wrapper in nix would fail on a real-time signal.
            let pid = unsafe { libc::waitpid(-1, &mut wait_status, libc::WNOHANG) };
            (pid > 0).then_some(ChildExit { pid: pid as u32, wait_status })
        }
    }
}
