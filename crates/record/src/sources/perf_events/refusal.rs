//! Saying why the kernel refused a perf event, and what would change that.

use anyhow::anyhow;
use std::io;

pub fn kernel_setting(name: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// What bears on a refusal, apart from its error number.
struct Circumstances {
    paranoid: Option<i64>,
    under_seccomp: bool,
    /// The process that was being attached to.
    pid: Option<u32>,
}

pub fn explain(error: io::Error, pid: Option<u32>) -> anyhow::Error {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    let circumstances = Circumstances {
        paranoid: kernel_setting("perf_event_paranoid"),
        under_seccomp: status.is_ok_and(|status| status.seccomp.is_some_and(|mode| mode != 0)),
        pid,
    };
    anyhow!("{}", message(&error, &circumstances))
}

fn message(error: &io::Error, circumstances: &Circumstances) -> String {
    const SETTING: &str = "`sudo sysctl kernel.perf_event_paranoid=2`";
    const CONTAINER: &str =
        "Start the container with `--cap-add PERFMON`, or with a seccomp profile that allows it";
    let denied = matches!(error.raw_os_error(), Some(libc::EACCES | libc::EPERM));
    let absent = error.raw_os_error() == Some(libc::ENOSYS);
    match *circumstances {
        Circumstances { pid: Some(pid), .. } if denied => format!(
            "the kernel does not let this user profile process {pid}. It belongs to another user, or has \
             raised its privileges. Run callsite as its owner or as root"
        ),
        Circumstances { paranoid: Some(level @ 3..), under_seccomp, .. } if denied => format!(
            "the kernel forbids perf events to ordinary users: kernel.perf_event_paranoid is {level}. \
             {SETTING} allows them for your own programs{}",
            if under_seccomp {
                format!(". A seccomp filter may block perf_event_open too. {CONTAINER}")
            } else {
                String::new()
            }
        ),
        Circumstances { under_seccomp: true, .. } if denied || absent => format!(
            "a seccomp filter, such as a container's, blocks perf_event_open. {CONTAINER}. \
             The host's kernel.perf_event_paranoid must be 2 or less"
        ),
        _ if denied => format!(
            "the kernel refused perf_event_open, although kernel.perf_event_paranoid allows it. \
             A security module such as SELinux or AppArmor may be the cause ({error})"
        ),
        _ if absent => {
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

    fn said(number: i32, paranoid: i64, under_seccomp: bool, pid: Option<u32>) -> String {
        message(
            &io::Error::from_raw_os_error(number),
            &Circumstances { paranoid: Some(paranoid), under_seccomp, pid },
        )
    }

    #[test]
    fn each_refusal_names_its_cause_and_fix() {
        assert!(
            said(libc::EACCES, 4, false, None).contains("is 4. `sudo sysctl kernel.perf_event_paranoid=2`")
        );
        assert!(said(libc::EPERM, 2, true, None).contains("--cap-add PERFMON"));
        assert!(said(libc::ENOSYS, 2, true, None).contains("seccomp"));
        assert!(said(libc::EACCES, 2, true, Some(7)).contains("process 7"));
        assert!(said(libc::EACCES, 2, false, None).contains("SELinux"));
        assert!(said(libc::EMFILE, 2, false, None).contains("ulimit -n"));
    }
}
