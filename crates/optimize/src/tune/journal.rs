//! Which builds an interrupted `tune` had finished. Nothing says what a user's command depends on, so they
//! are used again only if no file of the project has changed since the interruption.

use anyhow::Result;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

pub struct Journal {
    path: PathBuf,
    file: File,
    /// Each build's key and seconds.
    finished: Vec<(String, f64)>,
}

static DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);

/// Gives the journal the time of the interruption. The action is the default one again by now.
extern "C" fn interrupted(signal: i32) {
    // SAFETY: the call is safe in a handler, and takes no times to mean now.
    unsafe { libc::futimens(DESCRIPTOR.load(Relaxed), std::ptr::null()) };
    let _ = Signal::try_from(signal).map(raise);
}

impl Journal {
    pub fn open(path: PathBuf, project: &Path) -> Result<Self> {
        let is_current = fs::metadata(&path).and_then(|journal| journal.modified()).is_ok_and(|stopped| {
            let mut files = walkdir::WalkDir::new(project)
                .into_iter()
                .filter_entry(|entry| entry.file_name() != ".git")
                .flatten();
            !files.any(|entry| {
                entry
                    .metadata()
                    .is_ok_and(|file| file.is_file() && file.modified().is_ok_and(|time| time > stopped))
            })
        });
        let file = OpenOptions::new().create(true).append(true).open(&path)?;
        if !is_current {
            file.set_len(0)?;
        }
        let finished = fs::read_to_string(&path)?.lines().flat_map(serde_json::from_str).collect();
        DESCRIPTOR.store(file.as_raw_fd(), Relaxed);
        let action = SigAction::new(
            SigHandler::Handler(interrupted),
            SaFlags::SA_RESETHAND | SaFlags::SA_NODEFER,
            SigSet::empty(),
        );
        for signal in [Signal::SIGINT, Signal::SIGTERM] {
            // SAFETY: the handler only sets a time and raises a signal. One that was ignored stays so.
            unsafe {
                let before = sigaction(signal, &action)?;
                if matches!(before.handler(), SigHandler::SigIgn) {
                    sigaction(signal, &before)?;
                }
            }
        }
        Ok(Self { path, file, finished })
    }

    pub fn seconds_of(&self, key: &str) -> Option<f64> {
        self.finished.iter().find(|(known, _)| known == key).map(|(_, seconds)| *seconds)
    }

    pub fn add(&self, key: &str, seconds: f64) -> Result<()> {
        Ok(writeln!(&self.file, "{}", serde_json::to_string(&(key, seconds))?)?)
    }
}

/// Only a signal leaves a journal behind.
impl Drop for Journal {
    fn drop(&mut self) {
        DESCRIPTOR.store(-1, Relaxed);
        let _ = fs::remove_file(&self.path);
    }
}
