//! Paths as short as they can be and still be found.

use callsite_analysis::Position;
use std::path::{Path, PathBuf};

/// From `here` if it is below it, and otherwise without the folders that only a toolchain cares about.
pub fn short(path: &str, here: &Path) -> String {
    let path = path_clean::clean(path);
    let full = path.to_string_lossy();
    let standard = full
        .split_once("/library/")
        .filter(|(root, _)| root.starts_with("/rustc/") || root.ends_with("/rustlib/src/rust"));
    let cached = || full.split_once("cargo/registry/src/")?.1.split_once('/');
    let below_here = || path.strip_prefix(here).ok().filter(|_| here.parent().is_some())?.to_str();
    let rest = standard.or_else(cached).or_else(|| full.split_once("/rust/deps/")).map(|(_, rest)| rest);
    rest.or_else(below_here).unwrap_or(&full).to_owned()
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
