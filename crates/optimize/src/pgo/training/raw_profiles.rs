//! Collects and merges the raw profiles that the runs of a training write.
//!
//! Each run writes to a few files of its own, so that a killed process cannot damage another run's counts. The files
//! are merged in batches, so that they do not fill the disk.

use super::format::Format;
use anyhow::Result;
use callsite_profile::logging::LogError;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The files are merged once this many are pending.
const MAX_PENDING: usize = 32;

/// The raw profiles of one training. Runs are identified by their index among the training's commands.
pub struct RawProfiles<'a> {
    format: &'a Format,
    folder: &'a Path,
    /// The files that have not been merged yet, each with the run that wrote it.
    pending: Vec<(usize, PathBuf)>,
    /// For each file that could not be read, the run that wrote it and what is wrong with it.
    pub damaged_files: Vec<(usize, String)>,
    /// The runs that have counts in the merged profile.
    pub merged_runs: Vec<usize>,
    /// The runs in which a process wrote no counts. Such a process goes unnoticed if another one shared its file.
    pub runs_with_empty_file: Vec<usize>,
}

impl<'a> RawProfiles<'a> {
    pub fn new(format: &'a Format, folder: &'a Path) -> Self {
        Self {
            format,
            folder,
            pending: Vec::new(),
            damaged_files: Vec::new(),
            merged_runs: Vec::new(),
            runs_with_empty_file: Vec::new(),
        }
    }

    fn run_folder(&self, run: usize) -> PathBuf {
        self.folder.join(format!("run-{}", run + 1))
    }

    /// Returns the path of the merged profile, which exists once something has been merged.
    pub fn merged_path(&self) -> PathBuf {
        self.folder.join("merged.profdata")
    }

    /// Creates the folder for a run, and makes its command write there.
    pub fn start_run(&self, run: usize, command: &mut Command) -> Result<()> {
        self.format.redirect(command, &self.run_folder(run));
        Ok(std::fs::create_dir(self.run_folder(run))?)
    }

    /// Queues the files of a run that has ended.
    pub fn finish_run(&mut self, run: usize) -> Result<()> {
        for path in self.format.raw_profiles(&self.run_folder(run)) {
            // With LLVM, a process creates its file when it starts, and fills it when it exits.
            if path.metadata().is_ok_and(|metadata| metadata.is_dir() || metadata.len() > 0) {
                self.pending.push((run, path));
            } else {
                self.runs_with_empty_file.push(run);
            }
        }
        if self.pending.len() >= MAX_PENDING {
            self.merge_pending()?;
        }
        Ok(())
    }

    /// Adds the pending files to the merged profile, apart from any that are damaged, and deletes them.
    pub fn merge_pending(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let pending = std::mem::take(&mut self.pending);
        let paths: Vec<&Path> = pending.iter().map(|(_, path)| path.as_path()).collect();
        if self.merge_files(&paths).ok_or_log("merge a batch of raw profiles").is_some() {
            self.merged_runs.extend(pending.iter().map(|(run, _)| run));
        } else {
            // The files are tried one by one. llvm-profdata can be told to go on after an error, but it then keeps
            // whatever it had read of the damaged file.
            for (run, path) in &pending {
                match self.merge_files(&[path]) {
                    Ok(()) => self.merged_runs.push(*run),
                    Err(error) => {
                        let name = path.file_name().unwrap_or_default();
                        self.damaged_files.push((*run, format!("{}: {error}", name.display())));
                    }
                }
            }
        }
        paths.into_iter().try_for_each(remove)
    }

    /// Adds all of these files to the merged profile. If that fails, the merged profile stays as it was.
    pub fn merge_files(&self, files: &[&Path]) -> Result<()> {
        let (merged, next) = (self.merged_path(), self.folder.join("next.profdata"));
        let earlier = merged.exists().then_some(&*merged);
        self.format.merge(&Vec::from_iter(files.iter().copied().chain(earlier)), &next)?;
        earlier.into_iter().try_for_each(remove)?;
        Ok(std::fs::rename(next, merged)?)
    }
}

/// Deletes a profile, which is a file or a folder.
fn remove(profile: &Path) -> Result<()> {
    Ok(if profile.is_dir() { std::fs::remove_dir_all(profile) } else { std::fs::remove_file(profile) }?)
}
