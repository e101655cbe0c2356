//! Finds LLVM's programs, of which several versions can be installed side by side.

use std::collections::BTreeSet;
use std::path::PathBuf;

/// Returns the major version in text such as `LLVM version: 22.1.2` or `Debian clang version 22.1.8`.
pub fn parse_major_version(text: &str, product: &str) -> Option<u32> {
    let (_, rest) = text.split_once(&format!("{product} version"))?;
    rest.trim_start_matches([':', ' ']).split('.').next()?.parse().ok()
}

/// Returns the files that may be the tool of this name, each only once.
///
/// The first is `bundled`, which is where the compiler would keep its own copy. The others are on the `PATH`, and may
/// have a version, as `llvm-profdata-22` does.
pub fn candidate_paths(name: &str, bundled: Option<PathBuf>) -> Vec<PathBuf> {
    let mut on_path = Vec::new();
    for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
        let Ok(entries) = std::fs::read_dir(folder) else { continue };
        for entry in entries.flatten() {
            let suffix = entry.file_name().to_string_lossy().strip_prefix(name).map(str::to_owned);
            if suffix.is_some_and(|suffix| !suffix.contains(char::is_alphabetic)) {
                on_path.push(entry.path());
            }
        }
    }
    on_path.sort();

    let (mut candidates, mut seen) = (Vec::new(), BTreeSet::new());
    for path in bundled.into_iter().chain(on_path) {
        let Ok(canonical) = path.canonicalize() else { continue };
        if seen.insert(canonical) {
            candidates.push(path);
        }
    }
    candidates
}
