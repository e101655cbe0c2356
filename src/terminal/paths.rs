//! Paths as short as they can be and still be found.

use crate::analysis::Position;
use regex::Regex;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// From `here` if it is below it, and otherwise without the folders that only a toolchain cares about.
pub fn short(path: &str, here: &Path) -> String {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(/rustc/[0-9a-f]+/library/|/rust/deps/|.*/registry/src/[^/]+/|.*/lib/rustlib/src/rust/library/)")
            .expect("a valid pattern")
    });
    let path = path_clean::clean(path);
    let full = path.to_string_lossy();
    match (NOISE.find(&full), path.strip_prefix(here)) {
        (Some(noise), _) => full[noise.end()..].to_owned(),
        (None, Ok(below)) if here.parent().is_some() => below.display().to_string(),
        _ => full.into_owned(),
    }
}

/// `FILE:LINE`, or as much as is known.
pub fn position(at: &Position, here: &Path) -> String {
    match (&at.file, at.line) {
        (Some(file), Some(line)) => format!("{}:{line}", short(file, here)),
        (Some(file), None) => short(file, here),
        (None, _) => String::new(),
    }
}

/// The folder that holds all these files, if repeating it would crowd a table.
pub fn distant_folder<'a>(files: impl Iterator<Item = &'a str>, here: &Path) -> Option<PathBuf> {
    const LONG: usize = 16;
    let folders =
        files.map(|file| Path::new(&short(file, here)).parent().map(Path::to_owned).unwrap_or_default());
    let common = folders
        .reduce(|a, b| a.iter().zip(&b).take_while(|(a, b)| a == b).map(|(part, _)| part).collect())?;
    (common.is_absolute() && common.as_os_str().len() > LONG).then_some(common)
}
