//! Looking up a tracepoint, such as `syscalls:sys_enter_write`, in tracefs.

use anyhow::{Context, Result, bail};
use std::io::ErrorKind;
use std::path::Path;

/// The places where tracefs is usually mounted.
pub const TRACEFS_MOUNTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

/// Splits a name into its subsystem and its tracepoint, if it has that form.
pub fn split(name: &str) -> Option<(&str, &str)> {
    let is_word =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    name.split_once(':').filter(|(subsystem, tracepoint)| is_word(subsystem) && is_word(tracepoint))
}

/// Returns the number that selects a tracepoint in a `perf_event_attr`.
pub fn id(subsystem: &str, tracepoint: &str, mounts: &[impl AsRef<Path>]) -> Result<u64> {
    for mount in mounts {
        let events = mount.as_ref().join("events");
        let path = events.join(subsystem).join(tracepoint).join("id");
        match std::fs::read_to_string(&path) {
            Ok(text) => {
                return text.trim().parse().with_context(|| format!("{} is not a number", path.display()));
            }
            Err(error) if error.kind() != ErrorKind::NotFound => bail!(
                "tracepoints are listed in tracefs, and {} cannot be read: {error}. Run callsite as root",
                mount.as_ref().display()
            ),
            Err(_) if events.exists() => {
                bail!("there is no tracepoint `{subsystem}:{tracepoint}`. {} lists them", events.display())
            }
            Err(_) => {}
        }
    }
    bail!(
        "`{subsystem}:{tracepoint}` would be a tracepoint, but tracefs, which lists them, is not mounted. \
         `sudo mount -t tracefs none {}` mounts it",
        TRACEFS_MOUNTS[0]
    )
}

#[test]
fn a_tracepoint_is_found_in_the_tracefs_that_is_mounted() {
    let [empty, mounted] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let folder = mounted.path().join("events/sched/sched_switch");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("id"), "316\n").unwrap();
    let mounts = [empty.path(), mounted.path()];
    assert_eq!(id("sched", "sched_switch", &mounts).unwrap(), 316);
    assert!(id("sched", "nothing", &mounts).unwrap_err().to_string().starts_with("there is no tracepoint"));
    assert!(id("sched", "sched_switch", &mounts[..1]).unwrap_err().to_string().contains("is not mounted"));
}
