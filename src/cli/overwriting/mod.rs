//! Refusing a profile's path that names something which the recorded program needs.

use anyhow::{Result, bail};
use callsite_profile::file::{MAGIC, previous_path};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Ends the program if `path` is `-`, for an output that cannot go to standard output.
pub fn refuse_standard_output(path: &Path) {
    if path == "-" {
        super::misuse(
            "this output cannot go to standard output. Name a file with -o, or write ./- for a file of that name",
        );
    }
}

/// What the program that is recorded will use.
pub enum Uses<'a> {
    /// The program and its arguments.
    Command(&'a [OsString]),
    /// The arguments of a program that is not built yet.
    Arguments(&'a [OsString]),
    Process(u32),
}

/// A recording replaces both `output` and `output.old`. Neither may be the program or one of its inputs.
pub fn check(output: &Path, uses: &Uses) -> Result<()> {
    refuse_standard_output(output);
    for path in [output.to_owned(), previous_path(output)] {
        if let Some(role) = role_of(&path, uses) {
            bail!(
                "{} is {role}, and the recording would replace it. Choose another file with -o",
                path.display()
            );
        }
    }
    Ok(())
}

fn role_of(path: &Path, uses: &Uses) -> Option<&'static str> {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    let is_same = |other: &Path| {
        fs::metadata(other).is_ok_and(|other| (other.dev(), other.ino()) == (file.dev(), file.ino()))
    };
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(MAGIC.len() as u64).read_to_end(&mut start)).ok()?;

    let (program, arguments) = match *uses {
        Uses::Command([program, arguments @ ..]) => (on_path(program), arguments),
        Uses::Command(arguments) | Uses::Arguments(arguments) => (None, arguments),
        Uses::Process(pid) => (Some(format!("/proc/{pid}/exe").into()), [].as_slice()),
    };
    // `record -o test -- make test` must work a second time, when there is a profile called `test`.
    let may_be_input =
        |word: &&Path| start != MAGIC || word.as_os_str().as_bytes().iter().any(|byte| b"./".contains(byte));
    let is_open = |pid| {
        fs::read_dir(format!("/proc/{pid}/fd"))
            .into_iter()
            .flatten()
            .flatten()
            .any(|open| is_same(&open.path()))
    };
    match uses {
        _ if program.is_some_and(|program| is_same(&program)) => Some("the program itself"),
        _ if start.starts_with(b"\x7fELF") => Some("a program or a library"),
        _ if arguments.iter().flat_map(|argument| paths_in(argument)).filter(may_be_input).any(is_same) => {
            Some("named in the program's arguments")
        }
        Uses::Process(pid) => is_open(pid.to_string()).then_some("open in the process"),
        _ if is_same("/dev/stdin".as_ref()) => Some("the program's standard input"),
        _ => ["/dev/stdout", "/dev/stderr"]
            .iter()
            .any(|stream| is_same(stream.as_ref()))
            .then_some("where the program's output goes"),
    }
}

/// The file that `exec` would find for a program's name.
fn on_path(program: &OsStr) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return Some(program.into());
    }
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

/// The argument itself, and its parts where it is `--input=FILE` or a command for a shell.
fn paths_in(argument: &OsStr) -> impl Iterator<Item = &Path> {
    let parts = argument.as_bytes().split(|byte| b"= <;|&'\"".contains(byte)).map(OsStr::from_bytes);
    std::iter::once(argument).chain(parts).map(Path::new)
}
