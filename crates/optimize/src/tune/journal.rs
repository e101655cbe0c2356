//! Remembers which builds an interrupted `tune` had finished, so that the next one need not repeat them.
//!
//! callsite cannot know what a user's build command depends on. So it reuses the builds only if no file of the project
//! has changed since the interruption, whose time is kept as the journal's modification time.

use anyhow::Result;
use callsite_profile::logging::LogError;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::SystemTime;

/// A file with one line of JSON for each finished build. It is deleted on drop, so only a signal leaves it behind.
pub struct Journal {
    path: PathBuf,
    file: File,
    /// The key of each build that the interrupted run finished, and its time in seconds.
    finished: Vec<(String, f64)>,
}

/// The file descriptor of the open journal, for the signal handler. It is -1 if there is none.
static JOURNAL_FD: AtomicI32 = AtomicI32::new(-1);

impl Journal {
    /// Opens the journal at `path`, and empties it if a file in `project` has changed since the interruption.
    pub fn open(path: PathBuf, project: &Path) -> Result<Self> {
        let interrupted_at = fs::metadata(&path).and_then(|journal| journal.modified());
        let is_valid = interrupted_at.is_ok_and(|time| !has_changed_since(project, time));
        let file = OpenOptions::new().create(true).append(true).open(&path)?;
        if !is_valid {
            file.set_len(0)?;
        }
        let text = fs::read_to_string(&path)?;
        let finished = text
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok_or_log("parse a line of the journal"))
            .collect();
        JOURNAL_FD.store(file.as_raw_fd(), Relaxed);
        install_signal_handler()?;
        Ok(Self { path, file, finished })
    }

    /// Returns how long the build with this key took, if the interrupted run finished it.
    pub fn build_seconds(&self, key: &str) -> Option<f64> {
        self.finished.iter().find(|(finished, _)| finished == key).map(|(_, seconds)| *seconds)
    }

    pub fn add(&self, key: &str, seconds: f64) -> Result<()> {
        Ok(writeln!(&self.file, "{}", serde_json::to_string(&(key, seconds))?)?)
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        JOURNAL_FD.store(-1, Relaxed);
        fs::remove_file(&self.path).ok_or_log(format_args!("remove {}", self.path.display()));
    }
}

/// Whether any file of the project, outside `.git`, was modified after `time`.
fn has_changed_since(project: &Path, time: SystemTime) -> bool {
    let entries =
        walkdir::WalkDir::new(project).into_iter().filter_entry(|entry| entry.file_name() != ".git");
    entries
        .filter_map(|entry| entry.and_then(|entry| entry.metadata()).ok_or_log("check a file of the project"))
        .any(|file| file.is_file() && file.modified().is_ok_and(|modified| modified > time))
}

/// Handles SIGINT and SIGTERM with `on_interrupt`. A signal that is ignored stays ignored.
fn install_signal_handler() -> Result<()> {
    let flags = SaFlags::SA_RESETHAND | SaFlags::SA_NODEFER;
    let action = SigAction::new(SigHandler::Handler(on_interrupt), flags, SigSet::empty());
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        // SAFETY: the handler makes only async-signal-safe calls.
        unsafe {
            let previous = sigaction(signal, &action)?;
            if matches!(previous.handler(), SigHandler::SigIgn) {
                sigaction(signal, &previous)?;
            }
        }
    }
    Ok(())
}

/// Sets the journal's modification time, and raises the signal again. `SA_RESETHAND` has restored its default action.
extern "C" fn on_interrupt(signal: i32) {
    // SAFETY: `futimens` is async-signal-safe, and a null pointer for the times means the current time.
    unsafe { libc::futimens(JOURNAL_FD.load(Relaxed), std::ptr::null()) };
    if let Ok(signal) = Signal::try_from(signal) {
        let _ = raise(signal);
    }
}
