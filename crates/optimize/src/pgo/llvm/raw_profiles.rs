//! The counts of a training that is under way. Each run writes to a few files of its own, so that a
//! killed process spoils no other run's counts, and those are merged before they pile up.

use super::tool::Tool;
use anyhow::Result;
use std::path::{Path, PathBuf};

/// The processes of one run share this many files for each binary, which LLVM locks and adds to.
const PATTERN: &str = "%4m.profraw";
const MAX_WAITING: usize = 32;

pub struct Pool<'a> {
    tool: &'a Tool,
    folder: &'a Path,
    /// With the run that wrote each.
    waiting: Vec<(usize, PathBuf)>,
    /// The run that wrote each file that could not be read, and what is wrong with it.
    pub damaged: Vec<(usize, String)>,
    /// The runs that have counts in the merged file.
    pub counted: Vec<usize>,
    /// The runs that left a file empty. A process that shared its file with another does not show.
    pub unwritten: Vec<usize>,
}

impl<'a> Pool<'a> {
    pub fn new(tool: &'a Tool, folder: &'a Path) -> Self {
        Self {
            tool,
            folder,
            waiting: Vec::new(),
            damaged: Vec::new(),
            counted: Vec::new(),
            unwritten: Vec::new(),
        }
    }

    fn folder_of(&self, run: usize) -> PathBuf {
        self.folder.join(format!("run-{}", run + 1))
    }

    /// For `LLVM_PROFILE_FILE`.
    pub fn open(&self, run: usize) -> Result<PathBuf> {
        std::fs::create_dir(self.folder_of(run))?;
        Ok(self.folder_of(run).join(PATTERN))
    }

    pub fn merged(&self) -> PathBuf {
        self.folder.join("merged.profdata")
    }

    pub fn close(&mut self, run: usize) -> Result<()> {
        // A process makes its file as it starts, and fills it as it ends.
        let files = std::fs::read_dir(self.folder_of(run)).into_iter().flatten().flatten();
        let (written, empty): (Vec<_>, Vec<_>) =
            files.partition(|file| file.metadata().is_ok_and(|file| file.len() > 0));
        self.waiting.extend(written.into_iter().map(|file| (run, file.path())));
        if !empty.is_empty() {
            self.unwritten.push(run);
        }
        if self.waiting.len() >= MAX_WAITING { self.merge() } else { Ok(()) }
    }

    pub fn merge(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        if !waiting.is_empty() && self.add(waiting.iter().map(|(_, path)| path.as_path())).is_ok() {
            self.counted.extend(waiting.iter().map(|(run, _)| run));
        } else {
            // Told to go on after a fault, llvm-profdata keeps what it had read of the damaged file.
            for (run, path) in &waiting {
                match self.add([path.as_path()].into_iter()) {
                    Ok(()) => self.counted.push(*run),
                    Err(error) => self
                        .damaged
                        .push((*run, format!("{}: {error}", path.file_name().unwrap_or_default().display()))),
                }
            }
        }
        Ok(waiting.iter().try_for_each(|(_, path)| std::fs::remove_file(path))?)
    }

    /// All of them, or none.
    pub fn add<'p>(&self, files: impl Iterator<Item = &'p Path>) -> Result<()> {
        let (merged, next) = (self.merged(), self.folder.join("next.profdata"));
        self.tool.run(
            self.tool.merge().arg("-o").arg(&next).args(files).args(merged.exists().then_some(&merged)),
        )?;
        Ok(std::fs::rename(next, merged)?)
    }
}
