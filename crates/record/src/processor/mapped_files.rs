//! Opening the very file that a process mapped, although its path may since have been deleted or reused, and finding
//! the perf map and the jitdump file that name a process's JIT code.

use crate::events::{Identity, Mapping, Task};
use anyhow::{Result, anyhow, ensure};
use callsite_binary::arch;
use callsite_binary::{Elf, Lookup, Root, SearchContext, SymbolList};
use callsite_profile::Architecture;
use callsite_profile::logging::LogError;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

/// Where the events come from, which decides how far a path can be trusted.
#[derive(Clone, Copy)]
pub enum Provenance {
    /// The processes are running, and none of them started before `since`.
    Live { since: SystemTime },
    /// The events come from a perf.data file, which may have been written on another machine.
    Saved { written: SystemTime, is_from_here: bool, architecture: Option<Architecture> },
}

pub struct MappedFileFinder {
    lookup: Arc<Lookup>,
    provenance: Provenance,
    /// The root directories of processes in containers, by `Root::identity`.
    roots: FxHashMap<[(u64, u64); 2], Option<Arc<Root>>>,
}

/// The generation number of a file's inode, or `None` if the file system has none.
fn generation_of(path: &Path) -> Option<u32> {
    let (file, mut generation) = (File::open(path).ok()?, 0_u64);
    // SAFETY: the kernel writes at most a `long` to that address.
    let status = unsafe {
        libc::ioctl(std::os::fd::AsRawFd::as_raw_fd(&file), libc::FS_IOC_GETVERSION, &raw mut generation)
    };
    (status == 0).then_some(generation as u32)
}

impl MappedFileFinder {
    pub fn new(lookup: Arc<Lookup>, provenance: Provenance) -> Self {
        Self { lookup, provenance, roots: FxHashMap::default() }
    }

    #[inline]
    pub fn architecture(&self) -> Option<Architecture> {
        match self.provenance {
            Provenance::Live { .. } => Some(arch::HOST),
            Provenance::Saved { architecture, .. } => architecture,
        }
    }

    pub fn is_saved(&self) -> bool {
        matches!(self.provenance, Provenance::Saved { .. })
    }

    pub fn search_context(&mut self, task: Task) -> SearchContext {
        // Each open root takes two descriptors, and a build can start thousands of sandboxes.
        const MAX_ROOTS: usize = 64;
        let identity = if self.is_saved() { None } else { Root::identity(task.tid) };
        let root = identity
            .filter(|identity| self.roots.len() < MAX_ROOTS || self.roots.contains_key(identity))
            .and_then(|identity| {
                self.roots.entry(identity).or_insert_with(|| Root::open(task.tid).map(Arc::new)).clone()
            });
        SearchContext { lookup: self.lookup.clone(), root, is_online: self.is_saved() }
    }

    /// Closes the root directories that no image needs any more. An open one keeps a container's file system mounted.
    pub fn close_unused_roots(&mut self) {
        self.roots.retain(|_, root| root.as_ref().is_some_and(|root| Arc::strong_count(root) > 1));
    }

    /// Opens a mapped file by its path, by its build ID or through `/proc`, whichever still leads to the same file.
    pub fn open(
        &self,
        mapping: &Mapping,
        path: &Path,
        identity: &Identity,
        search_context: &SearchContext,
    ) -> Result<Elf> {
        let open = |candidate: &PathBuf| {
            Elf::open(candidate, path).and_then(|elf| self.check(&elf, identity).map(|()| elf))
        };
        let mut failure =
            anyhow!(if self.is_saved() { "it is not on this machine" } else { "it had been deleted" });
        for candidate in search_context
            .candidate_paths(path)
            .filter(|candidate| candidate.is_absolute() && candidate.exists())
        {
            match open(&candidate) {
                Ok(elf) => return Ok(elf),
                Err(error) => failure = error,
            }
        }
        if self.is_saved() {
            let Identity::BuildId(id) = identity else { return Err(failure) };
            return self.lookup.binary(id).ok_or(failure);
        }
        // The thread that mapped the file may have exited, and so may the main thread, so both are tried.
        let proc_paths = [mapping.task.tid, mapping.task.pid].map(|id| {
            let range = &mapping.range;
            [format!("/proc/{id}/exe"), format!("/proc/{id}/map_files/{:x}-{:x}", range.start.0, range.end.0)]
        });
        proc_paths.iter().flatten().find_map(|candidate| open(&candidate.into()).ok()).ok_or(failure)
    }

    fn check(&self, elf: &Elf, identity: &Identity) -> Result<()> {
        match (identity, self.provenance) {
            (Identity::BuildId(id), _) => {
                ensure!(elf.has_build_id(id), "the file at its path has another build ID")
            }
            (Identity::Unknown, _) | (_, Provenance::Saved { is_from_here: false, .. }) => {
                return Err(anyhow!(
                    "the profile has no build ID to tell whether the file at its path is the same"
                ));
            }
            // Overlay and btrfs mounts report another device to `stat` than to the kernel's records.
            (Identity::Inode(inode, _), Provenance::Live { .. }) => {
                ensure!(elf.inode() == Some(*inode), "another file has taken its path")
            }
            // A rebuilt file often gets the inode of the one that it replaces.
            (Identity::Inode(inode, generation), Provenance::Saved { written, .. }) => {
                let is_inode_reused =
                    *generation != 0 && generation_of(elf.path()).is_some_and(|now| now != *generation);
                let written = written.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
                let is_older = elf.stamp().is_some_and(|stamp| stamp.modified_nanoseconds <= written);
                ensure!(
                    elf.inode() == Some(*inode) && is_older && !is_inode_reused,
                    "another file has taken its path"
                );
            }
        }
        Ok(())
    }

    /// Whether the paths that a process's runtime gives may be opened on this machine.
    pub fn is_from_here(&self) -> bool {
        !matches!(self.provenance, Provenance::Saved { is_from_here: false, .. })
    }

    /// Opens the jitdump file that a process has mapped, if it is still at its path.
    pub fn open_jitdump(&mut self, task: Task, path: &Path, identity: &Identity) -> Option<File> {
        let is_same = |file: std::fs::Metadata| {
            file.is_file() && !matches!(identity, Identity::Inode(inode, _) if *inode != file.ino())
        };
        let mut candidates = self.search_context(task).candidate_paths(path).filter(|_| self.is_from_here());
        let found = candidates.find(|candidate| candidate.metadata().is_ok_and(is_same))?;
        File::open(&found).ok_or_log(format_args!("open {}", found.display()))
    }

    /// Where a process's perf map would be. In a container, the process has its own `/tmp` and another process ID.
    pub fn perf_map(&mut self, pid: u32) -> Option<SymbolList> {
        let (since, inner_pid, owner) = match self.provenance {
            Provenance::Saved { is_from_here, .. } => is_from_here.then_some((UNIX_EPOCH, None, None))?,
            Provenance::Live { since } => {
                let status = procfs::process::Process::new(pid as i32)
                    .and_then(|process| process.status())
                    .ok_or_log(format_args!("read /proc/{pid}/status"));
                let owner = std::fs::metadata(format!("/proc/{pid}")).ok().map(|process| process.uid());
                (since, status.and_then(|status| status.nspid?.pop()), owner)
            }
        };
        let name = format!("/tmp/perf-{}.map", inner_pid.unwrap_or(pid as i32));
        let path = self.search_context(Task { pid, tid: pid }).candidate_paths(Path::new(&name)).next()?;
        Some(SymbolList::PerfMap { path, name, since, owner })
    }
}
