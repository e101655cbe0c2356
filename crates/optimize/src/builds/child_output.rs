//! Reading what other programs write, which need not be UTF-8.

use anyhow::Result;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

/// How much of the end of standard error is searched for last words.
const KEPT_BYTES: u64 = 16 << 10;
const LONGEST_LAST_WORDS: usize = 300;

/// Its standard output, or nothing if it cannot be run.
pub fn said_by(program: impl AsRef<OsStr>, arguments: &[&str]) -> String {
    let said = Command::new(program).args(arguments).output();
    said.map(|said| String::from_utf8_lossy(&said.stdout).trim_end().to_owned()).unwrap_or_default()
}

/// The text of a log, or nothing if it was never written.
pub fn said_in(log: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(log).unwrap_or_default()).into_owned()
}

pub fn lines(pipe: impl Read) -> impl Iterator<Item = String> {
    BufReader::new(pipe)
        .split(b'\n')
        .map_while(Result::ok)
        .map(|line| String::from_utf8_lossy(&line).into_owned())
}

/// The last line of a program's standard error, or the message of its panic.
pub fn stderr_tail(errors: &File) -> Result<String> {
    let length = errors.metadata()?.len();
    let mut end = vec![0; length.min(KEPT_BYTES) as usize];
    errors.read_exact_at(&mut end, length.saturating_sub(KEPT_BYTES))?;
    let text = String::from_utf8_lossy(&end);
    let panic = text.lines().skip_while(|line| !line.contains(" panicked at ")).nth(1);
    Ok(panic.or(text.trim().lines().last()).unwrap_or_default().chars().take(LONGEST_LAST_WORDS).collect())
}
