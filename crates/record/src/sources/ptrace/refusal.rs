//! Finding out whether `ptrace` is allowed before the program starts, and explaining why it is not.

use super::proc_files::{self, ProcFiles};
use super::requests::Tracee;
use crate::events::Task;
use anyhow::{Result, anyhow, ensure};
use callsite_profile::logging::LogError;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use std::fs::File;
use std::io::ErrorKind;

/// This file exists only if the kernel has the Yama security module.
const PTRACE_SCOPE: &str = "/proc/sys/kernel/yama/ptrace_scope";

/// Checks that this sampler can work, by tracing a child that does nothing. With a `pid`, it also checks that the
/// memory of that process may be read.
pub fn probe(pid: Option<u32>) -> Result<()> {
    // SAFETY: the child makes only system calls.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
        loop {
            nix::unistd::pause();
        }
    };
    let child_pid = child.as_raw() as u32;
    let seized = Tracee(child_pid).seize();
    let has_schedstat = ProcFiles::new(Task { pid: child_pid, tid: child_pid }, false).schedstat().is_some();
    kill(child, Signal::SIGKILL)?;
    // The child may stop once more, for `PTRACE_EVENT_EXIT`.
    while let Ok(WaitStatus::PtraceEvent(..)) | Err(Errno::EINTR) = waitpid(child, Some(WaitPidFlag::__WALL))
    {
        Tracee(child_pid).resume(None, false);
    }
    seized.map_err(|error| explain(error, None))?;
    ensure!(has_schedstat, "this kernel or sandbox does not give a thread's CPU time in /proc/PID/schedstat");
    if let Some(pid) = pid
        && File::open(format!("/proc/{pid}/mem"))
            .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    {
        return Err(explain(Errno::EPERM, Some(pid)));
    }
    Ok(())
}

/// Names the likely cause of a failure to attach. `pid` is the process, unless callsite started it.
pub fn explain(error: Errno, pid: Option<u32>) -> anyhow::Error {
    // The kernel answers EPERM, and not ESRCH, for a process that is exiting or is a zombie.
    let error = if pid.is_some_and(has_begun_to_exit) { Errno::ESRCH } else { error };
    let ptrace_scope = std::fs::read_to_string(PTRACE_SCOPE)
        .ok_or_log(format_args!("read {PTRACE_SCOPE}"))
        .and_then(|text| text.trim().parse().ok());
    let status = proc_files::status(pid.unwrap_or(std::process::id()));
    let tracer_pid = status.as_ref().map_or(0, |status| status.tracerpid);
    let under_seccomp = status.and_then(|status| status.seccomp).is_some_and(|mode| mode != 0);
    anyhow!("{}", message(error, pid, ptrace_scope.unwrap_or(0), tracer_pid, under_seccomp))
}

/// Names the likely cause of a failure to attach to one thread, unless the thread is only exiting. `attached_pid` is the
/// process that is being recorded, unless callsite started it.
pub fn explain_for_thread(error: Errno, task: Task, attached_pid: Option<u32>) -> Option<anyhow::Error> {
    let stat = procfs::process::Process::new(task.tid as i32).and_then(|thread| thread.stat()).ok()?;
    let status = proc_files::status(task.tid)?;
    // The main thread has callsite as its tracer if another thread has called `exec` during its sample.
    if status.tracerpid == nix::unistd::gettid().as_raw() {
        return None;
    }
    // A thread that has just run a set-user-ID program has nothing left that perf events sample either.
    if error == Errno::ESRCH || stat.flags & libc::PF_EXITING as u32 != 0 || status.euid != status.ruid {
        return None;
    }
    Some(explain(error, (attached_pid.is_some() || status.tracerpid != 0).then_some(task.tid)))
}

/// `scope` is Yama's `ptrace_scope`. `tracer` is the ID of the process that is already tracing, or 0 if there is none.
fn message(error: Errno, pid: Option<u32>, scope: u32, tracer: i32, under_seccomp: bool) -> String {
    match (pid, scope) {
        (Some(pid), _) if error == Errno::ESRCH => format!("process {pid} exited before it could be sampled"),
        (Some(pid), _) if tracer != 0 => format!("process {pid} is already traced, by process {tracer}. Detach that tracer first"),
        (None, _) if tracer != 0 => format!("callsite is itself traced, by process {tracer}, and a program can have only one tracer. Run callsite without it"),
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
    let explanation =
        |pid, scope, tracer, under_seccomp| message(Errno::EPERM, pid, scope, tracer, under_seccomp);
    assert!(
        explanation(None, 2, 0, true).contains("ptrace_scope=1")
            && explanation(None, 1, 0, true).contains("SYS_PTRACE")
    );
    assert!(
        explanation(Some(7), 1, 0, false).contains("did not start")
            && explanation(Some(7), 1, 9, false).contains("by process 9")
    );
}
