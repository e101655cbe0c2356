//! Finding out whether `ptrace` is allowed before the program starts, and saying why not.

use super::proc_files::SchedStat;
use super::requests::Tracee;
use crate::events::Task;
use anyhow::{Result, anyhow, ensure};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use procfs::process::Process;

/// Traces a child that does nothing.
pub fn probe(pid: Option<u32>) -> Result<()> {
    // SAFETY: the child makes only system calls.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
        loop {
            nix::unistd::pause();
        }
    };
    let id = child.as_raw() as u32;
    let (seized, has_accounts) =
        (Tracee(id).seize(), SchedStat::new(Task { pid: id, tid: id }, false).used().is_some());
    kill(child, Signal::SIGKILL)?;
    while let Ok(WaitStatus::PtraceEvent(..)) | Err(Errno::EINTR) = waitpid(child, Some(WaitPidFlag::__WALL))
    {
        Tracee(id).resume(0, false);
    }
    seized.map_err(|error| explain(error, None))?;
    ensure!(has_accounts, "this kernel or sandbox does not give a thread's CPU time in /proc/PID/schedstat");
    match pid {
        Some(pid)
            if std::fs::File::open(format!("/proc/{pid}/mem"))
                .is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied) =>
        {
            Err(explain(Errno::EPERM, Some(pid)))
        }
        _ => Ok(()),
    }
}

/// `pid` is a process that callsite did not start.
pub fn explain(error: Errno, pid: Option<u32>) -> anyhow::Error {
    // The kernel answers EPERM, and not ESRCH, for a process that is exiting or is a zombie.
    let error = if pid.is_some_and(has_begun_to_exit) { Errno::ESRCH } else { error };
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope")
        .ok()
        .and_then(|text| text.trim().parse().ok());
    let status =
        Process::new(pid.unwrap_or(std::process::id()) as i32).and_then(|process| process.status()).ok();
    let tracer = status.as_ref().map_or(0, |status| status.tracerpid);
    let under_seccomp = status.and_then(|status| status.seccomp).is_some_and(|mode| mode != 0);
    anyhow!("{}", message(error, pid, scope.unwrap_or(0), tracer, under_seccomp))
}

fn message(error: Errno, pid: Option<u32>, scope: u32, tracer: i32, under_seccomp: bool) -> String {
    match (pid, scope) {
        (Some(pid), _) if error == Errno::ESRCH => format!("process {pid} exited before it could be sampled"),
        (Some(pid), _) if tracer != 0 => format!("process {pid} is already traced, by process {tracer}"),
        (None, _) if tracer != 0 => format!("callsite is itself traced, by process {tracer}, and a program can have only one tracer"),
        (_, 3..) => "the kernel forbids ptrace until it is restarted: kernel.yama.ptrace_scope is 3".to_owned(),
        (None, 2) => "the kernel forbids ptrace to ordinary users: kernel.yama.ptrace_scope is 2. `sudo sysctl kernel.yama.ptrace_scope=1` allows it for the programs that you start".to_owned(),
        (Some(pid), 1..) => format!("the kernel does not let this user trace process {pid}, which callsite did not start: kernel.yama.ptrace_scope is {scope}. Start the program with `callsite record`, or run callsite as root"),
        (Some(pid), _) => format!("the kernel does not let this user trace process {pid}. Run callsite as its owner or as root"),
        _ if under_seccomp => "a seccomp filter, such as a container's, blocks ptrace. Start the container with `--cap-add SYS_PTRACE`".to_owned(),
        _ => format!("the kernel refused ptrace ({error}). A security module such as SELinux or AppArmor may be the cause"),
    }
}

/// Returns whether the process is gone, or all its threads are exiting.
fn has_begun_to_exit(pid: u32) -> bool {
    let Ok(tasks) = procfs::process::Process::new(pid as i32).and_then(|process| process.tasks()) else {
        return true;
    };
    let mut stats = tasks.flatten().flat_map(|task| task.stat());
    stats.all(|stat| stat.flags & libc::PF_EXITING as u32 != 0)
}

#[test]
fn a_zombie_is_said_to_have_exited() {
    use nix::sys::wait::{Id, waitid};
    let mut child = std::process::Command::new("true").spawn().unwrap();
    let pid = nix::unistd::Pid::from_raw(child.id() as i32);
    waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
    let said = explain(Errno::EPERM, Some(child.id())).to_string();
    child.wait().unwrap();
    assert!(said.contains("exited before"), "{said}");
    assert!(!has_begun_to_exit(std::process::id()));
}

#[test]
fn each_refusal_names_its_cause() {
    let said = |pid, scope, tracer, under_seccomp| message(Errno::EPERM, pid, scope, tracer, under_seccomp);
    assert!(
        said(None, 2, 0, true).contains("ptrace_scope=1") && said(None, 1, 0, true).contains("SYS_PTRACE")
    );
    assert!(
        said(Some(7), 1, 0, false).contains("did not start")
            && said(Some(7), 1, 9, false).contains("by process 9")
    );
}
