//! The file of the library, and the command's `LD_PRELOAD`.

use crate::process::{Target, allocator, find_executable};
use crate::sources::settings::{MAX_STACK_SIZE, Settings};
use anyhow::{Context, Result, bail, ensure};
use callsite_binary::Elf;
use callsite_heap::LIBRARY;
use callsite_heap::shared::Rendezvous;
use callsite_profile::names::library_paths::HEAP_LIBRARY;
use nix::sys::statvfs::{FsFlags, statvfs};
use std::ffi::OsStr;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use tempfile::TempDir;

const VARIABLE: &str = "LD_PRELOAD";

/// A temporary folder with the library. It is a file on disk, and not one in callsite's memory, so that the program can
/// still start others without complaints from the dynamic linker if callsite is killed.
pub struct Preload {
    folder: TempDir,
    pub(super) interval: Option<u64>,
    pub(super) stack_size: u32,
}

impl Preload {
    /// Makes the target load the library. This fails if that cannot work.
    pub fn install(target: &mut Target, settings: &Settings) -> Result<Self> {
        let Target::Command(command) = target else {
            bail!(
                "--heap has to load a library when the program starts, so it cannot see the allocations of a running \
                 process. Start the program with `callsite record --heap -- COMMAND`, or use `-e page-faults`, which \
                 shows the lines that touch new memory"
            );
        };
        if let Some(obstacle) = executable(command).as_ref().and_then(allocator::obstacle) {
            bail!("{}", obstacle.to_string().trim_end_matches('.'));
        }
        let folder = temporary_folder().with_context(|| {
            let parent = std::env::temp_dir();
            format!("cannot put the library of --heap in {}. Set TMPDIR to another folder", parent.display())
        })?;
        // The library comes first, and passes calls on to any allocator that the user preloads.
        let mut libraries = folder.path().join(HEAP_LIBRARY).into_os_string();
        let given = command
            .get_envs()
            .find(|(name, _)| *name == VARIABLE)
            .map(|(_, value)| value.map(OsStr::to_owned));
        if let Some(others) = given.unwrap_or_else(|| std::env::var_os(VARIABLE)) {
            libraries.extend([OsStr::new(":"), &others]);
        }
        command.env(VARIABLE, libraries);
        let stack_size = settings.stack_size.unwrap_or(MAX_STACK_SIZE);
        Ok(Self { folder, interval: settings.heap_interval, stack_size })
    }

    /// Writes the library. A process of an earlier run keeps the file that it has loaded.
    pub(super) fn write_library(&self, rendezvous: &Rendezvous) -> Result<()> {
        let bytes_of = |Rendezvous { token, path }: &Rendezvous| [&token[..], path].concat();
        let (blank, path) = (bytes_of(&Rendezvous::BLANK), self.folder.path().join(HEAP_LIBRARY));
        let start = memchr::memmem::find(LIBRARY, &blank).expect("the library has a rendezvous");
        let write = || {
            let mut file = callsite_profile::file::temporary::beside(&path, 0o644)?;
            file.write_all(
                &[&LIBRARY[..start], &bytes_of(rendezvous), &LIBRARY[start + blank.len()..]].concat(),
            )?;
            file.persist(&path).map(drop).map_err(|failed| failed.error)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Leaves the folder in place, for processes that outlive callsite and still name it in their environment.
    pub fn keep(&mut self) {
        self.folder.disable_cleanup(true);
    }
}

fn temporary_folder() -> Result<TempDir> {
    // A program that changes its user must still be able to read the library, or the dynamic linker would complain.
    let permissions = Permissions::from_mode(0o755);
    let folder = tempfile::Builder::new().prefix("callsite-").permissions(permissions).tempdir()?;
    let has_separator = folder.path().to_string_lossy().contains([' ', ':']);
    ensure!(!has_separator, "a path in {VARIABLE} can have neither a space nor a colon");
    ensure!(!statvfs(folder.path())?.flags().contains(FsFlags::ST_NOEXEC), "it is mounted with noexec");
    Ok(folder)
}

/// The file that the command will run, unless it is a script or cannot be read.
fn executable(command: &Command) -> Option<Elf> {
    let path = find_executable(command)?.canonicalize().ok()?;
    Elf::open(&path, &path).ok()
}
