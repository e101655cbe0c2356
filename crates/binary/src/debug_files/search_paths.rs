//! The directories and servers in which to look for a binary or its debug files.

use super::debuginfod::Debuginfod;
use super::root::Root;
use crate::elf::Elf;
use anyhow::Result;
use callsite_profile::logging::LogError;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";
/// How many entries of each `--debug-dir` are scanned. Its `.build-id` directory needs no scan, and does not count.
const MAX_SCANNED_FILES: usize = 50_000;

/// The places to search that all binaries share.
#[derive(Default)]
pub struct Lookup {
    /// The directories of `--debug-dir`.
    dirs: Vec<PathBuf>,
    /// The ELF files anywhere under `dirs`, with their build IDs.
    scanned: OnceLock<Vec<(PathBuf, Option<Vec<u8>>)>>,
    pub servers: Option<Debuginfod>,
}

impl Lookup {
    pub fn new(dirs: Vec<PathBuf>, servers: Option<Debuginfod>) -> Self {
        Self { dirs, scanned: OnceLock::new(), servers }
    }

    /// Whether the user has given any `--debug-dir`.
    pub fn has_dirs(&self) -> bool {
        !self.dirs.is_empty()
    }

    /// The user's debug directories, then the system's.
    pub(crate) fn all_dirs(&self) -> impl Iterator<Item = &Path> {
        self.dirs.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DEBUG_DIR)])
    }

    /// The path `.build-id/XX/REST` followed by `suffix`, in each debug directory.
    pub(crate) fn build_id_paths(&self, build_id: &[u8], suffix: &str) -> Vec<PathBuf> {
        let Some((first, rest)) = build_id.split_first() else { return Vec::new() };
        let relative = format!(".build-id/{first:02x}/{}{suffix}", hex::encode(rest));
        self.all_dirs().map(|dir| dir.join(&relative)).collect()
    }

    /// The files anywhere under the user's directories that have this build ID, or the same file name as `name`. The
    /// directories are scanned only once the iterator is advanced.
    pub(crate) fn scanned_files<'a>(
        &'a self,
        build_id: Option<&'a [u8]>,
        name: &'a Path,
    ) -> impl Iterator<Item = PathBuf> {
        let scan_all =
            move || self.scanned.get_or_init(|| self.dirs.iter().flat_map(|dir| scan(dir)).collect());
        let matches = move |(path, id): &&(PathBuf, Option<Vec<u8>>)| {
            build_id.is_some() && id.as_deref() == build_id || path.file_name() == name.file_name()
        };
        std::iter::once_with(scan_all).flatten().filter(matches).map(|(path, _)| path.clone())
    }

    /// Finds a binary that is no longer at its path: in the debug directories, in perf's cache or on a server.
    pub fn binary(&self, build_id: &[u8]) -> Option<Elf> {
        let (first, rest) = build_id.split_first()?;
        let in_perf_cache = std::env::home_dir().into_iter().flat_map(|home| {
            ["elf", "vdso"]
                .map(|name| home.join(format!(".debug/.build-id/{first:02x}/{}/{name}", hex::encode(rest))))
        });
        let download = || {
            let name = hex::encode(build_id);
            self.servers
                .as_ref()?
                .fetch(build_id, "executable", &name)
                .ok_or_log(format_args!("fetch the binary {name}"))?
        };
        self.build_id_paths(build_id, "")
            .into_iter()
            .chain(self.scanned_files(Some(build_id), Path::new("")))
            .chain(in_perf_cache)
            .chain(std::iter::once_with(download).flatten())
            .filter(|path| exists(path))
            .filter_map(|path| Elf::open(&path, &path).ok_or_log(format_args!("read {}", path.display())))
            .find(|elf| elf.has_build_id(build_id) && elf.has_code())
    }
}

fn exists(path: &Path) -> bool {
    let exists = path.exists();
    log::debug!("{} {}", path.display(), if exists { "exists" } else { "does not exist" });
    exists
}

/// Lists the ELF files under `dir`, with their build IDs.
fn scan(dir: &Path) -> Vec<(PathBuf, Option<Vec<u8>>)> {
    let entries = walkdir::WalkDir::new(dir)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.file_name() != ".build-id")
        .filter_map(|entry| entry.ok_or_log("scan a debug directory"));
    let mut files = Vec::new();
    for entry in entries.take(MAX_SCANNED_FILES) {
        let path = entry.path();
        if !entry.file_type().is_dir()
            && let Some(elf) = Elf::open(path, path).ok_or_log(format_args!("read {}", path.display()))
        {
            log::debug!("{} has the build ID {:?}", path.display(), elf.build_id().map(hex::encode));
            files.push((entry.into_path(), elf.build_id().map(<[u8]>::to_vec)));
        }
    }
    files
}

/// Where to look for the files of one binary.
#[derive(Clone, Default)]
pub struct SearchContext {
    pub lookup: Arc<Lookup>,
    /// The root of the process that mapped the binary, if that differs from callsite's.
    pub root: Option<Arc<Root>>,
    /// Whether debuginfod servers may be asked, which can take long. Their cache is used either way.
    pub is_online: bool,
}

impl SearchContext {
    /// The paths at which to try to open `path`: first under the process's root, then under callsite's.
    pub fn candidate_paths(&self, path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        let under_root = self.root.as_ref().filter(|_| path.is_absolute()).map(|root| root.resolve(path));
        under_root.into_iter().chain([path.to_owned()])
    }

    /// Opens each file that exists at one of `paths`, under either root.
    pub(crate) fn open_each(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
    ) -> impl Iterator<Item = (PathBuf, Result<Elf>)> {
        paths.into_iter().flat_map(|path| {
            self.candidate_paths(&path)
                .filter(|candidate| exists(candidate))
                .map(move |candidate| (path.clone(), Elf::open(&candidate, &path)))
        })
    }
}
