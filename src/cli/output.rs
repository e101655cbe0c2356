//! Writes results to standard output or to a file, and messages to standard error.
//!
//! A broken pipe is not an error, because `callsite top | head` closes the pipe on purpose. A failure to write to
//! standard error is ignored, because there is nowhere left to report it.

use crate::terminal::{ERROR, Page};
use anyhow::{Context, Result};
use callsite_profile::file::temporary;
use callsite_profile::text::sanitize::sanitize;
use callsite_profile::text::units::age;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

fn write_buffered(out: impl Write, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Writes to standard output without any styling.
pub fn data(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    write_buffered(io::stdout().lock(), write).context("cannot write the output")
}

/// Draws a report and writes it to standard output, fitted to the terminal if there is one.
pub fn page(draw: impl FnOnce(&mut Page)) -> Result<()> {
    let mut page = Page::for_stream(&io::stdout());
    draw(&mut page);
    data(|out| out.write_all(page.into_text().as_bytes()))
}

/// Checks that [`file`] will be able to write to `path`, so that a command can fail before it does long work.
pub fn check(path: &Path) -> Result<()> {
    super::overwriting::refuse_standard_output(path);
    super::overwriting::refuse_binary(path)?;
    let check = || match fs::metadata(path) {
        Ok(existing) if existing.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(existing) if !existing.is_file() => Ok(()),
        _ => temporary::beside(path, 0o600).map(drop),
    };
    check().with_context(|| format!("cannot write {}", path.display()))
}

/// Returns whether writing to `path` would replace one of the inputs, even through a symbolic link.
pub fn replaces<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> bool {
    let Ok(output) = path.canonicalize() else { return false };
    inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == output))
}

/// Says that a failed command left its output file unchanged, and how old that file is.
pub fn describe_unchanged(path: &Path) -> String {
    match fs::metadata(path).and_then(|file| file.modified()) {
        Ok(written) => {
            format!(
                "{} was not changed, and is {} old",
                path.display(),
                age(written.elapsed().unwrap_or_default())
            )
        }
        Err(_) => format!("There is no {}", path.display()),
    }
}

/// Replaces the file at `path` atomically, so that a failure leaves the old file unchanged.
///
/// A device or a pipe cannot be replaced, so it is written to directly.
pub fn file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    super::overwriting::refuse_binary(path)?;
    let replace = || {
        if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return write_buffered(File::create(path)?, write);
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let new = temporary::beside(&path, 0o666)?;
        write_buffered(new.as_file(), write)?;
        new.persist(&path).map(drop).map_err(|failed| failed.error)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// Draws a message and writes it to standard error, fitted to the terminal if there is one.
pub fn message(draw: impl FnOnce(&mut Page)) {
    let mut page = Page::for_stream(&io::stderr());
    draw(&mut page);
    let _ = io::stderr().write_all(page.into_text().as_bytes());
}

pub fn note(text: &str) {
    message(|page| page.note(text));
}

pub fn warning(text: &str) {
    message(|page| page.warnings(&[text.to_owned()]));
}

/// Writes lines to standard error without wrapping them, so that the user can copy an address or a command.
pub fn lines(lines: &[String]) {
    let _ = writeln!(io::stderr(), "{}", Vec::from_iter(lines.iter().map(|line| sanitize(line))).join("\n"));
}

/// Writes an error and its causes to standard error.
pub fn error(error: &anyhow::Error) {
    let lines: Vec<String> = format!("{error:#}").lines().map(sanitize).collect();
    let _ = writeln!(anstream::stderr(), "{ERROR}error:{ERROR:#} {}", lines.join("\n"));
}
