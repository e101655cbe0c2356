//! Paths as short as they can be and still be found.

use crate::analysis::Position;
use regex::Regex;
use std::path::Path;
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
