//! Shortens paths for display, while keeping enough of each for the reader to find the file.

use callsite_analysis::Position;
use std::path::{Path, PathBuf};

/// Removes the toolchain's prefix from a path in Rust's standard library or in a dependency. Any other path is made
/// relative to `base_dir` if it is below that folder.
pub fn short(path: &str, base_dir: &Path) -> String {
    let path = path_clean::clean(path);
    let full = path.to_string_lossy();
    if let Some(rest) = without_rust_prefix(&full) {
        return rest.to_owned();
    }
    // Every path is below the root, and would only lose its first slash.
    let is_root = base_dir.parent().is_none();
    match path.strip_prefix(base_dir) {
        Ok(relative) if !is_root => relative.to_string_lossy().into_owned(),
        _ => full.into_owned(),
    }
}

fn without_rust_prefix(path: &str) -> Option<&str> {
    if let Some((root, rest)) = path.split_once("/library/")
        && (root.starts_with("/rustc/") || root.ends_with("/rustlib/src/rust"))
    {
        return Some(rest);
    }
    if let Some((_, in_cache)) = path.split_once("cargo/registry/src/")
        && let Some((_registry, rest)) = in_cache.split_once('/')
    {
        return Some(rest);
    }
    // The standard library's own dependencies have this prefix.
    path.split_once("/rust/deps/").map(|(_, rest)| rest)
}

/// Formats a position as `FILE:LINE`, or as much of that as is known.
pub fn position(at: &Position, base_dir: &Path) -> String {
    match (&at.file, at.line) {
        (Some(file), Some(line)) => format!("{}:{line}", short(file, base_dir)),
        (Some(file), None) => short(file, base_dir),
        (None, _) => String::new(),
    }
}

/// Returns the folder that holds all these files, if its path is too long to repeat in every row of a table.
pub fn long_common_folder<'a>(files: impl Iterator<Item = &'a str>, base_dir: &Path) -> Option<PathBuf> {
    const MAX_REPEATED_LENGTH: usize = 16;
    let folders =
        files.map(|file| Path::new(&short(file, base_dir)).parent().map(Path::to_owned).unwrap_or_default());
    let common = folders.reduce(|a, b| common_ancestor(&a, &b))?;
    (common.is_absolute() && common.as_os_str().len() > MAX_REPEATED_LENGTH).then_some(common)
}

fn common_ancestor(a: &Path, b: &Path) -> PathBuf {
    a.iter().zip(b).take_while(|(a, b)| a == b).map(|(component, _)| component).collect()
}
