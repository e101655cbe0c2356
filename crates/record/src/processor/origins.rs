//! Getting at the very file that a process mapped, and at the lists that name code without a file.

use crate::events::{Identity, Mapping, Task};
use anyhow::{Result, anyhow, ensure};
use callsite_binary::{Elf, Lookup, Root, SearchContext, SymbolList};
use rustc_hash::FxHashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

#[derive(Clone, Copy)]
pub enum Provenance {
    /// The processes are running, and none is older than this.
    Live { since: SystemTime },
    /// The events are from a file.
    Saved { written: SystemTime, is_from_here: bool },
}

pub struct Origins {
    lookup: Arc<Lookup>,
    provenance: Provenance,
    roots: FxHashMap<[(u64, u64); 2], Option<Arc<Root>>>,
}

/// `None` on a file system that does not tell.
fn generation_of(path: &Path) -> Option<u32> {
    let (file, mut generation) = (std::fs::File::open(path).ok()?, 0_u64);
    // SAFETY: the kernel writes at most a `long` to that address.
    let status = unsafe {
        libc::ioctl(std::os::fd::AsRawFd::as_raw_fd(&file), libc::FS_IOC_GETVERSION, &raw mut generation)
    };
    (status == 0).then_some(generation as u32)
}

impl Origins {
    pub fn new(lookup: Arc<Lookup>, provenance: Provenance) -> Self {
        Self { lookup, provenance, roots: FxHashMap::default() }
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

    /// By any way that still leads to it.
    pub fn open(
        &self,
        mapping: &Mapping,
        path: &Path,
        identity: &Identity,
        around: &SearchContext,
    ) -> Result<Elf> {
        let open =
            |way: &PathBuf| Elf::open(way, path).and_then(|elf| self.check(&elf, identity).map(|()| elf));
        let mut fault =
            anyhow!(if self.is_saved() { "it is not on this machine" } else { "it had been deleted" });
        for way in around.candidate_paths(path).filter(|way| way.is_absolute() && way.exists()) {
            match open(&way) {
                Ok(elf) => return Ok(elf),
                Err(error) => fault = error,
            }
        }
        if self.is_saved() {
            let Identity::BuildId(id) = identity else { return Err(fault) };
            return self.lookup.binary(id).ok_or(fault);
        }
        // Either the thread that mapped it or the main one may have left.
        let other_ways = [mapping.task.tid, mapping.task.pid].map(|id| {
            let range = &mapping.range;
            [format!("/proc/{id}/exe"), format!("/proc/{id}/map_files/{:x}-{:x}", range.start.0, range.end.0)]
        });
        other_ways.iter().flatten().find_map(|way| open(&way.into()).ok()).ok_or(fault)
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
                let is_reborn =
                    *generation != 0 && generation_of(elf.path()).is_some_and(|now| now != *generation);
                let written = written.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
                let is_older = elf.stamp().is_some_and(|stamp| stamp.modified_nanoseconds <= written);
                ensure!(
                    elf.inode() == Some(*inode) && is_older && !is_reborn,
                    "another file has taken its path"
                );
            }
        }
        Ok(())
    }

    /// In a container, a process has its own `/tmp` and knows itself by another number.
    pub fn perf_map(&mut self, pid: u32) -> Option<SymbolList> {
        let (since, inner_pid, owner) = match self.provenance {
            Provenance::Saved { is_from_here, .. } => is_from_here.then_some((UNIX_EPOCH, None, None))?,
            Provenance::Live { since } => {
                let status =
                    procfs::process::Process::new(pid as i32).and_then(|process| process.status()).ok();
                let owner = std::fs::metadata(format!("/proc/{pid}")).ok().map(|process| process.uid());
                (since, status.and_then(|status| status.nspid?.pop()), owner)
            }
        };
        let name = format!("/tmp/perf-{}.map", inner_pid.unwrap_or(pid as i32));
        let way = self.search_context(Task { pid, tid: pid }).candidate_paths(Path::new(&name)).next()?;
        Some(SymbolList::PerfMap { way, name, since, owner })
    }
}
