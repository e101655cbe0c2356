//! A new file that is to replace another in one step.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use tempfile::NamedTempFile;

/// Creates a temporary file in the folder of `path`.
///
/// An error leaves out the temporary name, which would mean nothing to the user.
pub fn beside(path: &Path, mode: u32) -> std::io::Result<NamedTempFile> {
    let path = std::path::absolute(path)?;
    let create =
        |path: &Path| OpenOptions::new().read(true).write(true).create_new(true).mode(mode).open(path);
    tempfile::Builder::new().prefix(".callsite-").make_in(path.parent().unwrap_or(&path), create)
}
