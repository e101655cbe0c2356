//! The file that a recording goes to: first a log that only grows, then the finished profile.

use super::{State, header, write};
use crate::profile::{Profile, Recording};
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempPath};

pub struct Output {
    path: PathBuf,
    /// Locked, so that a second recording does not take the name.
    log: File,
    written: Option<write::Written>,
}

/// What `Output::create` moved aside. Dropping this lets go of the profile before the last.
pub struct Displaced {
    path: PathBuf,
    had_previous: bool,
    older: Option<TempPath>,
}

impl Output {
    /// Starts a log at `path`, and keeps the file that was there as `path.old`.
    pub fn create(path: &Path, recording: &Recording) -> Result<(Self, Displaced)> {
        Self::try_create(path, recording).map_err(|error| unwritable(path, &error))
    }

    /// Writes a finished profile in one step, and keeps the file that was there as `path.old`.
    pub fn save(path: &Path, profile: &Profile) -> Result<()> {
        let save = || {
            let path = replaceable(path)?;
            let new = beside(&path, &write::Draft::new()?.finish(profile)?)?;
            if path.exists() {
                fs::rename(&path, old(&path))?;
            }
            anyhow::Ok(new.persist(&path).map(drop)?)
        };
        save().map_err(|error| unwritable(path, &error))
    }

    /// Whether `create` would work. It changes nothing.
    pub fn check(path: &Path) -> Result<()> {
        replaceable(path)
            .and_then(|path| beside(&path, &[]))
            .map(drop)
            .map_err(|error| unwritable(path, &error))
    }

    fn try_create(path: &Path, recording: &Recording) -> Result<(Self, Displaced)> {
        let path = replaceable(path)?;
        let had_previous = path.exists();
        let mut written = write::Written::default();
        let log = beside(&path, &[header(State::Log), written.advance(recording)?].concat())?;
        // Some network file systems have no locks, and recording there still works.
        let _ = log.as_file().try_lock();

        let mut displaced = Displaced { path: path.clone(), had_previous: false, older: None };
        let log =
            displaced.make_room(had_previous).and_then(|()| Ok(log.persist(&path).map_err(|e| e.error)?));
        match log {
            Ok(log) => Ok((Self { path, log, written: Some(written) }, displaced)),
            Err(error) => {
                displaced.put_back();
                Err(error)
            }
        }
    }

    /// Adds what is new in `recording` to the log. After a failed write the log stays as it is, and
    /// `finish` finds out whether there is room again.
    pub fn append(&mut self, recording: &Recording) {
        let Some(written) = &mut self.written else { return };
        if written.advance(recording).and_then(|chunks| Ok(self.log.write_all(&chunks)?)).is_err() {
            self.written = None;
        }
    }

    /// Replaces the log, in one step.
    pub fn finish(self, profile: &Profile, draft: write::Draft) -> Result<()> {
        let replace = || anyhow::Ok(beside(&self.path, &draft.finish(profile)?)?.persist(&self.path)?);
        replace().map(drop).with_context(|| {
            format!("cannot finish {}, which still opens as an unfinished recording", self.path.display())
        })
    }
}

impl Displaced {
    fn make_room(&mut self, has_previous: bool) -> Result<()> {
        if has_previous {
            if old(&self.path).exists() {
                let older = beside(&self.path, &[])?.into_temp_path();
                fs::rename(old(&self.path), &older)?;
                self.older = Some(older);
            }
            fs::rename(&self.path, old(&self.path))?;
            self.had_previous = true;
        }
        Ok(())
    }

    /// Leaves the folder as it was, for a program that never started.
    pub fn undo(self) {
        let _ = fs::remove_file(&self.path);
        self.put_back();
    }

    fn put_back(self) {
        // These reverse renames that have just worked, and the caller is reporting a failure already.
        if self.had_previous {
            let _ = fs::rename(old(&self.path), &self.path);
        }
        if let Some(older) = self.older {
            let _ = older.persist(old(&self.path));
        }
    }
}

fn unwritable(path: &Path, error: &anyhow::Error) -> anyhow::Error {
    anyhow::anyhow!("cannot write {}: {error:#}. Choose another file with -o", path.display())
}

/// Through a symbolic link, it is the target that is replaced.
fn replaceable(path: &Path) -> Result<PathBuf> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    if path.exists() {
        ensure!(path.is_file(), "it is not a regular file");
        if let Ok(Err(TryLockError::WouldBlock)) = File::open(&path).map(|file| file.try_lock_shared()) {
            bail!("another recording is writing to it");
        }
        ensure!(!old(&path).is_dir(), "{} is a folder", old(&path).display());
    }
    Ok(path)
}

fn old(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".old");
    name.into()
}

/// A new file in the folder of `path`, which only its owner can read.
fn beside(path: &Path, contents: &[u8]) -> Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    let mut file = crate::temporary::beside(path, 0o600)?;
    file.as_file_mut().write_all(contents)?;
    Ok(file)
}
