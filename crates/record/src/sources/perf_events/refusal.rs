//! Explaining why the kernel refused `perf_event_open`, and what the user can do about it.

use anyhow::anyhow;
use callsite_profile::logging::LogError;
use std::io;

/// Reads the number in the sysctl `kernel.NAME`.
pub fn kernel_sysctl(name: &str) -> Option<i64> {
    let path = format!("/proc/sys/kernel/{name}");
    std::fs::read_to_string(&path).ok_or_log(format_args!("read {path}"))?.trim().parse().ok()
}

/// The facts, apart from `errno`, that decide which cause is the likely one.
struct RefusalContext {
    /// The value of `kernel.perf_event_paranoid`.
    paranoid: Option<i64>,
    under_seccomp: bool,
    /// The process that callsite was attaching to, if any.
    pid: Option<u32>,
}

/// Turns an error from `perf_event_open` into a message that names its cause and the fix.
pub fn explain(error: io::Error, pid: Option<u32>) -> anyhow::Error {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    let seccomp_mode = status.ok_or_log("read /proc/self/status").and_then(|status| status.seccomp);
    let circumstances = RefusalContext {
        paranoid: kernel_sysctl("perf_event_paranoid"),
        under_seccomp: seccomp_mode.is_some_and(|mode| mode != libc::SECCOMP_MODE_DISABLED),
        pid,
    };
    anyhow!("{}", message(&error, &circumstances))
}

/// Does what `explain` does, for an event that covers the whole machine, when events for one program are allowed.
pub fn explain_system_wide(error: io::Error) -> anyhow::Error {
    if error.kind() != io::ErrorKind::PermissionDenied {
        return explain(error, None);
    }
    anyhow!(
        "the kernel does not let this user record the whole machine. --all needs root, the capability CAP_PERFMON, \
         or a kernel.perf_event_paranoid of 0 or less"
    )
}

fn message(error: &io::Error, circumstances: &RefusalContext) -> String {
    const SYSCTL_COMMAND: &str = "`sudo sysctl kernel.perf_event_paranoid=2`";
    const CONTAINER_ADVICE: &str =
        "Start the container with `--cap-add PERFMON`, or with a seccomp profile that allows it";
    let is_denied = matches!(error.raw_os_error(), Some(libc::EACCES | libc::EPERM));
    let is_unimplemented = error.raw_os_error() == Some(libc::ENOSYS);
    match *circumstances {
        RefusalContext { pid: Some(pid), .. } if is_denied => format!(
            "the kernel does not let this user profile process {pid}. It belongs to another user, or has \
             raised its privileges. Run callsite as its owner or as root"
        ),
        RefusalContext { paranoid: Some(level @ 3..), under_seccomp, .. } if is_denied => format!(
            "the kernel forbids perf events to ordinary users: kernel.perf_event_paranoid is {level}. \
             {SYSCTL_COMMAND} allows them for your own programs{}",
            if under_seccomp {
                format!(". A seccomp filter may block perf_event_open too. {CONTAINER_ADVICE}")
            } else {
                String::new()
            }
        ),
        RefusalContext { under_seccomp: true, .. } if is_denied || is_unimplemented => format!(
            "a seccomp filter, such as a container's, blocks perf_event_open. {CONTAINER_ADVICE}. \
             The host's kernel.perf_event_paranoid must be 2 or less"
        ),
        _ if is_denied => format!(
            "the kernel refused perf_event_open, although kernel.perf_event_paranoid allows it. \
             A security module such as SELinux or AppArmor may be the cause ({error})"
        ),
        _ if is_unimplemented => {
            "this kernel or sandbox has no perf events (perf_event_open is not implemented)".to_owned()
        }
        _ if error.raw_os_error() == Some(libc::EMFILE) => {
            "too many open files: perf events need two for each thread and CPU. Raise `ulimit -n`".to_owned()
        }
        _ => format!("the kernel refused perf_event_open: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message_for(errno: i32, paranoid: i64, under_seccomp: bool, pid: Option<u32>) -> String {
        message(
            &io::Error::from_raw_os_error(errno),
            &RefusalContext { paranoid: Some(paranoid), under_seccomp, pid },
        )
    }

    #[test]
    fn each_refusal_names_its_cause_and_fix() {
        assert!(
            message_for(libc::EACCES, 4, false, None)
                .contains("is 4. `sudo sysctl kernel.perf_event_paranoid=2`")
        );
        assert!(message_for(libc::EPERM, 2, true, None).contains("--cap-add PERFMON"));
        assert!(message_for(libc::ENOSYS, 2, true, None).contains("seccomp"));
        assert!(message_for(libc::EACCES, 2, true, Some(7)).contains("process 7"));
        assert!(message_for(libc::EACCES, 2, false, None).contains("SELinux"));
        assert!(message_for(libc::EMFILE, 2, false, None).contains("ulimit -n"));
    }
}
