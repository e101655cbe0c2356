//! Reads the output of child processes, which need not be valid UTF-8.

use anyhow::Result;
use callsite_profile::logging::LogError;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

/// `stderr_tail` reads this many bytes from the end of the file.
const TAIL_BYTES: u64 = 16 << 10;
/// `stderr_tail` returns at most this many characters.
const MAX_TAIL_CHARS: usize = 300;

/// Runs a program and returns its standard output, which is empty if the program cannot be run.
pub fn stdout_of(program: impl AsRef<OsStr>, arguments: &[&str]) -> String {
    let program = program.as_ref();
    match Command::new(program).args(arguments).output().ok_or_log(format_args!("run {}", program.display()))
    {
        Some(output) => String::from_utf8_lossy(&output.stdout).trim_end().to_owned(),
        None => String::new(),
    }
}

/// Returns the text of a log file, which is empty if the file was never written.
pub fn read_log(path: &Path) -> String {
    let bytes = std::fs::read(path).ok_or_log(format_args!("read {}", path.display()));
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

/// Returns the lines of a pipe, with invalid UTF-8 replaced. A read error ends them.
pub fn lossy_lines(pipe: impl Read) -> impl Iterator<Item = String> {
    BufReader::new(pipe)
        .split(b'\n')
        .map_while(|line| line.ok_or_log("read the output of a build"))
        .map(|line| String::from_utf8_lossy(&line).into_owned())
}

/// Returns the line of a program's saved standard error that best explains a failure.
///
/// That is the message of a Rust panic if there was one, and otherwise the last line.
pub fn stderr_tail(stderr: &File) -> Result<String> {
    let length = stderr.metadata()?.len();
    let mut tail = vec![0; length.min(TAIL_BYTES) as usize];
    stderr.read_exact_at(&mut tail, length.saturating_sub(TAIL_BYTES))?;
    let text = String::from_utf8_lossy(&tail);
    let panic_message = text.lines().skip_while(|line| !line.contains(" panicked at ")).nth(1);
    let line = panic_message.or(text.trim().lines().last()).unwrap_or_default();
    Ok(line.chars().take(MAX_TAIL_CHARS).collect())
}
