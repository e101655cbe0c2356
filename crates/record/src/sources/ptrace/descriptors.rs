//! Looking at the file descriptors of a traced process. `fd` is always the raw argument of a system call.

use crate::events::Task;
use callsite_profile::logging::LogError;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use std::fs::Metadata;
use std::os::fd::OwnedFd;

/// Copies one of the program's descriptors into callsite. A container may forbid this.
pub fn duplicate(task: Task, fd: u64) -> Option<OwnedFd> {
    let (pid, fd) = (task.pid, fd as i32);
    let pidfd = pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty())
        .ok_or_log(format_args!("open a pidfd for process {pid}"))?;
    pidfd_getfd(pidfd, fd, PidfdGetfdFlags::empty())
        .ok_or_log(format_args!("copy descriptor {fd} of process {pid}"))
}

/// The result of `stat` for the file behind one of the program's descriptors.
pub fn metadata(task: Task, fd: u64) -> Option<Metadata> {
    let path = format!("/proc/{}/fd/{}", task.tid, fd as i32);
    std::fs::metadata(&path).ok_or_log(format_args!("stat {path}"))
}

/// Whether one of the program's descriptors lacks `O_NONBLOCK`.
pub fn is_blocking(task: Task, fd: u64) -> bool {
    let path = format!("/proc/{}/fdinfo/{}", task.tid, fd as i32);
    let info = std::fs::read_to_string(&path).ok_or_log(format_args!("read {path}")).unwrap_or_default();
    let flags =
        info.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    flags.is_some_and(|flags| flags & libc::O_NONBLOCK == 0)
}
