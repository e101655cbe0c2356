//! Refuses to write an output over a program, or a profile over a file that the recorded program uses.

mod arguments;

use anyhow::{Result, bail};
use callsite_profile::file::{MAGIC, previous_path};
use callsite_profile::logging::LogError;
use callsite_record::{Target, find_executable};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const ELF_MAGIC: &[u8] = b"\x7fELF";

/// Exits with a usage error if `path` is `-`. This is for outputs that must be files.
pub fn refuse_standard_output(path: &Path) {
    if path == "-" {
        super::misuse(
            "this output cannot go to standard output. Name a file with -o, or write ./- for a file of that name",
        );
    }
}

/// Fails if `output` is an executable or a library, which no output of callsite is meant to replace.
pub fn refuse_binary(output: &Path) -> Result<()> {
    if ExistingFile::at(output).is_some_and(|file| file.magic.starts_with(ELF_MAGIC)) {
        bail!(
            "{} is a program or a library, and the output would replace it. Choose another file with -o",
            output.display()
        );
    }
    Ok(())
}

/// The files that the recorded program is known to use.
#[derive(Default)]
pub struct ProgramFiles {
    executable: Option<PathBuf>,
    arguments: Vec<OsString>,
    /// The folder that the program starts in. It is empty if that is callsite's own working directory.
    working_directory: PathBuf,
    /// The ID of the process, if it is already running. Otherwise it will inherit callsite's standard streams.
    pid: Option<u32>,
}

impl ProgramFiles {
    pub fn of(target: &Target) -> Self {
        let Target::Command(command) = target else {
            let pid = target.scope().pid();
            return Self {
                executable: pid.map(|pid| format!("/proc/{pid}/exe").into()),
                pid,
                ..Self::default()
            };
        };
        let working_directory = command.get_current_dir().map(Path::to_owned).unwrap_or_default();
        Self {
            executable: find_executable(command),
            arguments: command.get_args().map(OsStr::to_owned).collect(),
            working_directory,
            pid: None,
        }
    }

    /// Describes a program that is not built yet, so that only its arguments are known.
    pub fn before_build(arguments: &[OsString]) -> Self {
        Self { arguments: arguments.to_vec(), ..Self::default() }
    }

    /// Says what `file` is to the program, in words that complete "FILE is ...".
    fn role_of(&self, file: &ExistingFile) -> Option<&'static str> {
        if self.executable.as_ref().is_some_and(|executable| file.is_at(executable)) {
            return Some("the program itself");
        }
        if file.magic.starts_with(ELF_MAGIC) {
            return Some("a program or a library");
        }
        if arguments::name_file(&self.arguments, &self.working_directory, |path| file.is_at(path)) {
            return Some("named in the program's arguments");
        }
        match self.pid {
            Some(pid) if file.is_open_in(pid) => Some("open in the process"),
            Some(_) => None,
            None if file.is_at("/dev/stdin") => Some("the program's standard input"),
            None if file.is_at("/dev/stdout") || file.is_at("/dev/stderr") => {
                Some("where the program's output goes")
            }
            None => None,
        }
    }
}

/// Fails if recording to `output` would replace a file that the program uses.
///
/// A recording renames `output` to `output.old`, so both paths are checked.
pub fn check(output: &Path, program: &ProgramFiles) -> Result<()> {
    refuse_standard_output(output);
    for path in [output.to_owned(), previous_path(output)] {
        let Some(file) = ExistingFile::at(&path) else { continue };
        // A profile at the output path is most likely from the last run of this very command, and it survives as
        // `output.old`. A profile at `output.old` would be deleted, so it is protected like any other file.
        if path == output && file.magic == MAGIC {
            continue;
        }
        if let Some(role) = program.role_of(&file) {
            bail!(
                "{} is {role}, and the recording would replace it. Choose another file with -o",
                path.display()
            );
        }
    }
    Ok(())
}

/// A regular file, identified by its device and inode so that it is recognised through links too.
struct ExistingFile {
    device: u64,
    inode: u64,
    /// The first bytes of the file. It is empty if the file cannot be read.
    magic: Vec<u8>,
}

impl ExistingFile {
    fn at(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        let mut magic = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAGIC.len() as u64).read_to_end(&mut magic))
            .ok_or_log(format_args!("read the start of {}", path.display()));
        Some(Self { device: metadata.dev(), inode: metadata.ino(), magic })
    }

    fn is_at(&self, path: impl AsRef<Path>) -> bool {
        fs::metadata(path).is_ok_and(|other| (other.dev(), other.ino()) == (self.device, self.inode))
    }

    fn is_open_in(&self, pid: u32) -> bool {
        let folder = format!("/proc/{pid}/fd");
        let Some(descriptors) = fs::read_dir(&folder).ok_or_log(format_args!("list {folder}")) else {
            return false;
        };
        descriptors.flatten().any(|descriptor| self.is_at(descriptor.path()))
    }
}
