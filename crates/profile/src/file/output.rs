//! The file that a recording goes to: first a log that only grows, then the finished profile.

use super::overflow::Overflow;
use super::{State, header, read, write};
use crate::logging::LogError;
use crate::model::{Branches, Profile, Recording, Samples};
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempPath};

pub struct Output {
    path: PathBuf,
    /// The log is locked, so that a second recording cannot take its name.
    log: File,
    /// How many rows the log holds or, once a write has failed, the `errno` of that write.
    written: Result<write::RowsWritten, i32>,
    /// The first bytes of the log. They include the recording's start time, so they tell this log from any other.
    start: Vec<u8>,
    /// The length of the log up to the end of its last complete chunk.
    length: u64,
    /// How many samples have been moved to the log.
    samples: usize,
}

/// What was new in a recording at one moment, on its way to the log.
#[derive(Default)]
pub struct LogEntry {
    /// These are empty once a write has failed, and nothing is then taken from the recording.
    chunks: Vec<u8>,
    samples: Samples,
    branches: Branches,
    /// How many samples the log lacked at that moment, and for how long the program had run.
    samples_in_memory: usize,
    wall_nanoseconds: u64,
}

/// The files that `Output::create` moved aside, kept until the program is known to have started. Dropping this deletes
/// the former `NAME.old`.
pub struct RenamedFiles {
    path: PathBuf,
    had_previous: bool,
    older: Option<TempPath>,
}

impl Output {
    /// Starts a log at `path`, and keeps the file that was there as `path.old`.
    pub fn create(path: &Path, recording: &Recording) -> Result<(Self, RenamedFiles)> {
        Self::try_create(path, recording).map_err(|error| unwritable(path, &error))
    }

    /// Writes a finished profile in one step, and keeps the file that was there as `path.old`.
    pub fn save(path: &Path, profile: &Profile) -> Result<()> {
        let save = || {
            let path = replaceable(path)?;
            let new = beside(&path, &write::Draft::default().finish(profile)?)?;
            if path.exists() {
                fs::rename(&path, previous_path(&path))?;
            }
            anyhow::Ok(new.persist(&path).map(drop)?)
        };
        save().map_err(|error| unwritable(path, &error))
    }

    /// Checks that `create` would work, without changing anything.
    pub fn check(path: &Path) -> Result<()> {
        replaceable(path)
            .and_then(|path| beside(&path, &[]))
            .map(drop)
            .map_err(|error| unwritable(path, &error))
    }

    fn try_create(path: &Path, recording: &Recording) -> Result<(Self, RenamedFiles)> {
        let path = replaceable(path)?;
        let had_previous = path.exists();
        let mut written = write::RowsWritten::default();
        let start =
            [header(State::Log), Overflow::default().to_chunk()?, written.advance(recording)?].concat();
        let log = beside(&path, std::slice::from_ref(&start))?;
        // Some network file systems have no locks, and recording there still works.
        log.as_file().try_lock().ok_or_log("lock the log");

        let mut displaced = RenamedFiles { path: path.clone(), had_previous: false, older: None };
        let log =
            displaced.make_room(had_previous).and_then(|()| Ok(log.persist(&path).map_err(|e| e.error)?));
        match log {
            Ok(log) => Ok((
                Self { path, log, written: Ok(written), length: start.len() as u64, start, samples: 0 },
                displaced,
            )),
            Err(error) => {
                displaced.put_back();
                Err(error)
            }
        }
    }

    /// Adds what is new in `recording` to the log, and moves its samples and branch records there. After a failed write
    /// they stay in memory, and `finish` finds out whether there is room again.
    pub fn append(&mut self, recording: &mut Recording) {
        let entry = self.take_entry(recording);
        if let Err(entry) = self.write(entry) {
            entry.put_back(recording);
        }
    }

    /// The first half of `append`, which does not touch the disk. The entry must be given to `write` next.
    pub fn take_entry(&mut self, recording: &mut Recording) -> LogEntry {
        let mut entry = LogEntry {
            samples_in_memory: recording.samples.len(),
            wall_nanoseconds: recording.metadata.usage().wall_nanoseconds,
            ..LogEntry::default()
        };
        match self.written.as_mut().map(|written| written.advance(recording)) {
            Ok(Ok(chunks)) => {
                entry.chunks = chunks;
                entry.samples = std::mem::take(&mut recording.samples);
                entry.branches = std::mem::take(&mut recording.branches);
            }
            Ok(Err(_)) => self.written = Err(libc::EFBIG),
            Err(_) => {}
        }
        entry
    }

    /// The second half of `append`, which does not need the recording, so that others can use that while the disk is slow.
    /// If the log cannot grow, the entry is returned as the error, and must be put back.
    pub fn write(&mut self, entry: LogEntry) -> Result<(), Box<LogEntry>> {
        if let Err(error) = self.log.write_all(&entry.chunks) {
            self.written = Err(error.raw_os_error().unwrap_or(libc::EFBIG));
        }
        if let Err(error_number) = self.written {
            // If even this fails, the log still says how much of the run it has.
            self.note_overflow(&entry, error_number).ok_or_log("note in the log that it is incomplete");
            return Err(Box::new(entry));
        }
        self.length += entry.chunks.len() as u64;
        self.samples += entry.samples.len();
        Ok(())
    }

    fn note_overflow(&mut self, entry: &LogEntry, error_number: i32) -> Result<()> {
        let (unwritten_samples, wall_nanoseconds) = (entry.samples_in_memory as u64, entry.wall_nanoseconds);
        let chunk = Overflow { unwritten_samples, wall_nanoseconds, error_number }.to_chunk()?;
        let offset = header(State::Log).len();
        self.log.write_all_at(&chunk, offset as u64)?;
        self.start[offset..][..chunk.len()].copy_from_slice(&chunk);
        Ok(())
    }

    /// How many samples have been moved to the log.
    pub fn samples(&self) -> usize {
        self.samples
    }

    /// Moves the log's samples and branch records back into `recording`. Samples that another program has overwritten
    /// count as lost.
    pub fn restore(&self, recording: &mut Recording) {
        let mut log = vec![0; self.length as usize];
        // Bytes that cannot be read stay zero, and parsing stops there.
        self.log.read_exact_at(&mut log, 0).ok_or_log("read the log back");
        let (mut samples, branches) = read::samples_of_log(&log, &self.start);
        recording.branches.extend(branches.iter());
        if samples.len() < self.samples {
            recording.metadata.losses.unwritten += (self.samples - samples.len()) as u64;
            recording.metadata.notes.push(
                "The profile's file was overwritten during the recording, and samples were lost with it."
                    .to_owned(),
            );
        }
        samples.extend(recording.samples.iter());
        recording.samples = samples;
    }

    /// Replaces the log with the finished profile, in one atomic step.
    pub fn finish(self, profile: &Profile, draft: write::Draft) -> Result<()> {
        let path = self.path.display();
        let unfinished = || format!("cannot finish {path}, which still opens as an unfinished recording");
        let parts = draft.finish(profile).with_context(unfinished)?;
        let replace = || anyhow::Ok(beside(&self.path, &parts)?.persist(&self.path).map(drop)?);
        replace().with_context(|| {
            let elsewhere = || anyhow::Ok(beside(&std::env::temp_dir().join("profile"), &parts)?.keep()?.1);
            match elsewhere() {
                Ok(saved) => format!("cannot write {path}, so the profile is in {}", saved.display()),
                Err(_) if self.path.exists() => unfinished(),
                Err(_) => format!("cannot write {path}"),
            }
        })
    }
}

impl LogEntry {
    /// Returns the samples and branch records to the recording. The samples go before those that it has gained since.
    pub fn put_back(mut self, recording: &mut Recording) {
        recording.branches.extend(self.branches.iter());
        if !self.samples.is_empty() {
            self.samples.extend(recording.samples.iter());
            recording.samples = self.samples;
        }
    }
}

impl RenamedFiles {
    fn make_room(&mut self, has_previous: bool) -> Result<()> {
        if has_previous {
            if previous_path(&self.path).exists() {
                let older = beside(&self.path, &[])?.into_temp_path();
                fs::rename(previous_path(&self.path), &older)?;
                self.older = Some(older);
            }
            fs::rename(&self.path, previous_path(&self.path))?;
            self.had_previous = true;
        }
        Ok(())
    }

    /// Restores the folder to what it was before, for use when the program never started.
    pub fn undo(self) {
        fs::remove_file(&self.path).ok_or_log("remove the empty log");
        self.put_back();
    }

    fn put_back(self) {
        // These reverse renames that have just worked, and the caller is reporting a failure already.
        if self.had_previous {
            fs::rename(previous_path(&self.path), &self.path).ok_or_log("put the previous profile back");
        }
        if let Some(older) = self.older {
            older.persist(previous_path(&self.path)).ok_or_log("put the .old profile back");
        }
    }
}

fn unwritable(path: &Path, error: &anyhow::Error) -> anyhow::Error {
    anyhow::anyhow!("cannot write {}: {error:#}. Choose another file with -o", path.display())
}

/// Checks that `path` may be replaced, and returns the path to replace. For a symbolic link, that is its target.
fn replaceable(path: &Path) -> Result<PathBuf> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    if path.exists() {
        ensure!(path.is_file(), "it is not a regular file");
        if let Ok(Err(TryLockError::WouldBlock)) = File::open(&path).map(|file| file.try_lock_shared()) {
            bail!("another recording is writing to it");
        }
        ensure!(!previous_path(&path).is_dir(), "{} is a folder", previous_path(&path).display());
    }
    Ok(path)
}

/// Where the file that was at `path` is kept.
pub fn previous_path(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".old");
    name.into()
}

/// Writes `parts` to a temporary file in the folder of `path`. Only its owner can read it.
fn beside(path: &Path, parts: &[Vec<u8>]) -> Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    let mut file = super::temporary::beside(path, 0o600)?;
    parts.iter().try_for_each(|part| file.as_file_mut().write_all(part))?;
    Ok(file)
}
