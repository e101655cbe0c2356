//! Writing to standard output, standard error and files. A reader that has left is no error.

use crate::terminal::{ERROR, Page};
use anyhow::{Context, Result};
use callsite_profile::file::temporary;
use callsite_profile::text::sanitize::sanitize;
use callsite_profile::text::units::age;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

fn buffered(out: impl Write, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub fn data(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    buffered(io::stdout().lock(), write).context("cannot write the output")
}

pub fn page(draw: impl FnOnce(&mut Page)) -> Result<()> {
    let mut page = Page::for_stream(&io::stdout());
    draw(&mut page);
    data(|out| out.write_all(page.into_text().as_bytes()))
}

/// Finds out before long work whether `file` will have a place to write.
pub fn check(path: &Path) -> Result<()> {
    super::overwriting::refuse_standard_output(path);
    let check = || match fs::metadata(path) {
        Ok(existing) if existing.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(existing) if !existing.is_file() => Ok(()),
        _ => temporary::beside(path, 0o600).map(drop),
    };
    check().with_context(|| format!("cannot write {}", path.display()))
}

/// Whether writing to `path` would replace one of these, by whatever name.
pub fn replaces<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> bool {
    path.canonicalize()
        .is_ok_and(|real| inputs.into_iter().flat_map(fs::canonicalize).any(|input| input == real))
}

/// What became of the file that a failed command was to replace.
pub fn as_it_was(path: &Path) -> String {
    match fs::metadata(path).and_then(|file| file.modified()) {
        Ok(written) => {
            format!("{} is as it was, and {} old", path.display(), age(written.elapsed().unwrap_or_default()))
        }
        Err(_) => format!("There is no {}", path.display()),
    }
}

/// A failure leaves the file that was there as it was.
pub fn file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let replace = || {
        if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return buffered(File::create(path)?, write);
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let new = temporary::beside(&path, 0o666)?;
        buffered(new.as_file(), write)?;
        new.persist(&path).map(drop).map_err(|failed| failed.error)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// There is nowhere to report that standard error cannot be written.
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

/// Never wrapped, so that an address or a command can be copied.
pub fn lines(lines: &[String]) {
    let _ = writeln!(io::stderr(), "{}", Vec::from_iter(lines.iter().map(|line| sanitize(line))).join("\n"));
}

pub fn error(error: &anyhow::Error) {
    let lines: Vec<String> = format!("{error:#}").lines().map(sanitize).collect();
    let _ = writeln!(anstream::stderr(), "{ERROR}error:{ERROR:#} {}", lines.join("\n"));
}
