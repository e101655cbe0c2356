//! The places where a binary, or the files that describe it, may be.

use super::debuginfod::Debuginfod;
use crate::elf::Elf;
use anyhow::Result;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub const SYSTEM_DIR: &str = "/usr/lib/debug";
/// Of each `--debug-dir`, apart from its `.build-id` folder.
const MAX_LOOSE_FILES: usize = 50_000;

#[derive(Default)]
pub struct Lookup {
    dirs: Vec<PathBuf>,
    /// The ELF files anywhere under those, with their build IDs.
    loose: OnceLock<Vec<(PathBuf, Option<Vec<u8>>)>>,
    pub servers: Option<Debuginfod>,
}

impl Lookup {
    pub fn new(dirs: Vec<PathBuf>, servers: Option<Debuginfod>) -> Self {
        Self { dirs, loose: OnceLock::new(), servers }
    }

    pub fn has_dirs(&self) -> bool {
        !self.dirs.is_empty()
    }

    /// The user's, then the system's.
    pub(crate) fn all_dirs(&self) -> impl Iterator<Item = &Path> {
        self.dirs.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DIR)])
    }

    pub(crate) fn in_build_id_folders(&self, id: &[u8], suffix: &str) -> Vec<PathBuf> {
        let Some((first, rest)) = id.split_first() else { return Vec::new() };
        self.all_dirs()
            .map(|dir| dir.join(format!(".build-id/{first:02x}/{}{suffix}", hex::encode(rest))))
            .collect()
    }

    /// The files under the user's folders that have this build ID or this name.
    pub(crate) fn loose<'a>(&'a self, id: Option<&'a [u8]>, like: &'a Path) -> impl Iterator<Item = PathBuf> {
        let scan = |dir: &PathBuf| {
            let walk = walkdir::WalkDir::new(dir).follow_links(true).sort_by_file_name().into_iter();
            let entries =
                walk.filter_entry(|entry| entry.file_name() != ".build-id").flatten().take(MAX_LOOSE_FILES);
            entries.filter_map(|entry| {
                let id = Elf::open(entry.path(), entry.path()).ok()?.build_id().map(<[u8]>::to_vec);
                Some((entry.into_path(), id))
            })
        };
        let all = std::iter::once_with(move || {
            self.loose.get_or_init(|| self.dirs.iter().flat_map(scan).collect())
        });
        all.flatten()
            .filter(move |(path, its_id)| {
                id.is_some() && its_id.as_deref() == id || path.file_name() == like.file_name()
            })
            .map(|(path, _)| path.clone())
    }

    /// A binary that is no longer at its path: in the user's folders, in perf's cache or on a server.
    pub fn binary(&self, id: &[u8]) -> Option<Elf> {
        let (first, rest) = id.split_first()?;
        let of_perf = std::env::home_dir().into_iter().flat_map(|home| {
            ["elf", "vdso"]
                .map(|name| home.join(format!(".debug/.build-id/{first:02x}/{}/{name}", hex::encode(rest))))
        });
        let fetched =
            std::iter::once_with(|| self.servers.as_ref()?.fetch(id, "executable", &hex::encode(id)).ok()?);
        let local = self
            .in_build_id_folders(id, "")
            .into_iter()
            .chain(self.loose(Some(id), Path::new("")))
            .chain(of_perf);
        let mut found = local.chain(fetched.flatten()).filter_map(|path| Elf::open(&path, &path).ok());
        found.find(|elf| elf.has_build_id(id) && elf.has_code())
    }
}

/// The files of a process in a container or a `chroot`. They stay in reach after it has exited.
pub struct Root {
    folder: File,
    _namespace: Option<File>,
}

impl Root {
    /// Tells the process's view of the files from others. `None` if it is callsite's own, or cannot be seen.
    pub fn identity(pid: u32) -> Option<[(u64, u64); 2]> {
        let of = |process: &str| {
            let node = |name| {
                fs::metadata(format!("/proc/{process}/{name}")).ok().map(|file| (file.dev(), file.ino()))
            };
            Some([node("root")?, node("ns/mnt").unwrap_or_default()])
        };
        of(&pid.to_string()).filter(|theirs| Some(*theirs) != of("self"))
    }

    pub fn open(pid: u32) -> Option<Self> {
        let open = |name| File::open(format!("/proc/{pid}/{name}")).ok();
        Some(Self { folder: open("root")?, _namespace: open("ns/mnt") })
    }

    /// With its links followed here, since the kernel would start an absolute one from callsite's root.
    pub fn way_to(&self, path: &Path) -> PathBuf {
        const MAX_LINKS: usize = 40;
        let root = PathBuf::from(format!("/proc/self/fd/{}", self.folder.as_raw_fd()));
        let outside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
        let mut path = path_clean::clean(path);
        for _ in 0..MAX_LINKS {
            let folders = Vec::from_iter(path.ancestors().filter(|folder| folder.parent().is_some()));
            let first_link = folders.into_iter().rev().find_map(|folder| {
                let target = folder.parent()?.join(fs::read_link(outside(folder)).ok()?);
                Some(path_clean::clean(target.join(path.strip_prefix(folder).ok()?)))
            });
            let Some(followed) = first_link else { break };
            path = followed;
        }
        outside(&path)
    }
}

/// Where to look on behalf of one binary.
#[derive(Clone, Default)]
pub struct SearchContext {
    pub lookup: Arc<Lookup>,
    pub root: Option<Arc<Root>>,
    /// Whether a server may be asked, which takes its time.
    pub is_online: bool,
}

impl SearchContext {
    /// The path as the process sees it, then as callsite does.
    pub fn candidate_paths(&self, path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        let inside = self.root.as_ref().filter(|_| path.is_absolute()).map(|root| root.way_to(path));
        inside.into_iter().chain([path.to_owned()])
    }

    /// Each file that is at one of these paths.
    pub(crate) fn open_each(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
    ) -> impl Iterator<Item = (PathBuf, Result<Elf>)> {
        paths.into_iter().flat_map(|path| {
            self.candidate_paths(&path)
                .filter(|way| way.exists())
                .map(move |way| (path.clone(), Elf::open(&way, &path)))
        })
    }
}
