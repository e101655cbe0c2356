//! The folder that `record --every` writes to. Each profile in it is named after the time at which its interval started.

use super::Output;
use crate::logging::LogError;
use crate::model::Profile;
use anyhow::{Context, Result, bail};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

const EXTENSION: &str = ".callsite";

pub struct Folder {
    path: PathBuf,
    /// How many profiles are kept.
    keep: usize,
    /// The names of the kept profiles of this recording, oldest first. If the clock has been set back, they do not sort that way.
    saved: VecDeque<String>,
    /// The folder is locked, so that two recordings do not delete each other's profiles.
    _lock: File,
}

impl Folder {
    /// Creates the folder if it does not exist, and checks that profiles can be written to it.
    pub fn open(path: &Path, keep: usize) -> Result<Self> {
        let open = || {
            if path.exists() && !path.is_dir() {
                bail!("it is a file, and --every needs a folder");
            }
            fs::create_dir_all(path)?;
            let lock = File::open(path)?;
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => bail!("another recording is writing to it"),
                // Some network file systems have no locks, and recording there still works.
                result => result.ok_or_log("lock the folder"),
            };
            super::temporary::beside(&path.join(file_name(0)), 0o600)?;
            Ok(Self { path: path.to_owned(), keep, saved: VecDeque::new(), _lock: lock })
        };
        open().map_err(|error| {
            anyhow::anyhow!("cannot write to {}: {error:#}. Choose another folder with -o", path.display())
        })
    }

    /// Saves a profile and returns its path.
    pub fn save(&mut self, profile: &Profile) -> Result<PathBuf> {
        // A job that cleans up may have removed the folder.
        fs::create_dir_all(&self.path).with_context(|| format!("cannot create {}", self.path.display()))?;
        // Deleting first makes room on a full disk. One profile stays in case the new one cannot be written.
        self.delete_oldest(self.keep.saturating_sub(1).max(1)).ok_or_log("delete the oldest profiles");
        let name = file_name(profile.recording.metadata.started.unwrap_or(0));
        let path = self.path.join(&name);
        Output::save(&path, profile)?;
        self.saved.push_back(name);
        self.saved.drain(..self.saved.len().saturating_sub(self.keep));
        if self.keep == 1 {
            self.delete_oldest(1).ok_or_log("delete the previous profile");
        }
        Ok(path)
    }

    /// Deletes all but this many profiles. A file that `file_name` has not named is never deleted.
    fn delete_oldest(&self, keep: usize) -> std::io::Result<()> {
        let names =
            fs::read_dir(&self.path)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let mut names = Vec::from_iter(names.filter(|name| is_own_name(name)));
        let order = FxHashMap::from_iter(self.saved.iter().zip(0..));
        names.sort_by_cached_key(|name| (order.get(name).copied(), name.clone()));
        names.iter().rev().skip(keep).try_for_each(|name| fs::remove_file(self.path.join(name)))
    }
}

/// Returns a name such as `2026-01-31T09-15-00.250Z.callsite`. It has no colons, which `scp` and `tar` would misread.
fn file_name(unix_nanoseconds: u64) -> String {
    let time = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(unix_nanoseconds));
    time.to_string().replace(':', "-") + EXTENSION
}

fn is_own_name(name: &str) -> bool {
    let shape = |name: &str| name.replace(|character: char| character.is_ascii_digit(), "0");
    shape(name) == shape(&file_name(0))
}

#[test]
fn only_the_newest_profiles_are_kept_and_other_files_stay() {
    let directory = tempfile::tempdir().unwrap();
    let others = ["2020-01-01T00-00-00.000Z.callsite.saved", "before.callsite"];
    others.iter().for_each(|name| fs::write(directory.path().join(name), "").unwrap());
    // An earlier recording wrote this one while the clock was far ahead.
    fs::write(directory.path().join("2090-01-01T00-00-00.000Z.callsite"), "").unwrap();
    let mut folder = Folder::open(directory.path(), 2).unwrap();
    for seconds in [59, 60, 61] {
        let mut profile = Profile::default();
        profile.recording.metadata.started = Some(seconds * 1_000_000_000);
        folder.save(&profile).unwrap();
    }
    let mut names =
        Vec::from_iter(fs::read_dir(directory.path()).unwrap().map(|entry| entry.unwrap().file_name()));
    names.sort();
    let kept = ["1970-01-01T00-01-00.000Z.callsite", "1970-01-01T00-01-01.000Z.callsite"];
    assert_eq!(names, [kept, others].concat());
}
