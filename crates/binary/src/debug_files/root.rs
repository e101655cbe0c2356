//! Reaching the files of a process that runs in a container or a `chroot`.

use callsite_profile::logging::LogError;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The kernel's limit on the symbolic links in one path (`MAXSYMLINKS`).
const MAX_SYMLINKS: usize = 40;

/// The root directory of a process. It is held open, so its files can be read even after the process has exited.
pub struct Root {
    directory: File,
    /// Keeps the process's mounts alive.
    _mount_namespace: Option<File>,
}

impl Root {
    /// Identifies the process's view of the file system by the device and inode of its root and of its mount namespace.
    /// Returns `None` if that view is the same as callsite's, or cannot be seen.
    pub fn identity(pid: u32) -> Option<[(u64, u64); 2]> {
        let identity_of = |process: &str| {
            let inode = |name| {
                let path = format!("/proc/{process}/{name}");
                let metadata = fs::metadata(&path).ok_or_log(format_args!("stat {path}"))?;
                Some((metadata.dev(), metadata.ino()))
            };
            Some([inode("root")?, inode("ns/mnt").unwrap_or_default()])
        };
        identity_of(&pid.to_string()).filter(|identity| Some(*identity) != identity_of("self"))
    }

    pub fn open(pid: u32) -> Option<Self> {
        let open = |name| {
            File::open(format!("/proc/{pid}/{name}")).ok_or_log(format_args!("open /proc/{pid}/{name}"))
        };
        Some(Self { directory: open("root")?, _mount_namespace: open("ns/mnt") })
    }

    /// Converts a path of the process to one that callsite can open. Symbolic links are followed here, because the
    /// kernel would resolve an absolute link against callsite's own root.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let root = PathBuf::from(format!("/proc/self/fd/{}", self.directory.as_raw_fd()));
        let under_root = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
        let mut path = path_clean::clean(path);
        for _ in 0..MAX_SYMLINKS {
            let prefixes = Vec::from_iter(path.ancestors().filter(|prefix| prefix.parent().is_some()));
            let after_first_link = prefixes.into_iter().rev().find_map(|prefix| {
                let target = prefix.parent()?.join(fs::read_link(under_root(prefix)).ok()?);
                Some(path_clean::clean(target.join(path.strip_prefix(prefix).ok()?)))
            });
            let Some(followed) = after_first_link else { break };
            path = followed;
        }
        under_root(&path)
    }
}
