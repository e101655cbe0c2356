//! The folders outside the user's project in which callsite builds.

use anyhow::{Context, Result};
use md5::{Digest, Md5};
use std::path::{Path, PathBuf};

const NAME_DIGITS: usize = 16;

/// Creates a folder for one `purpose` under `$XDG_CACHE_HOME`. Its name is a hash of the path that it belongs to.
pub fn create_folder(purpose: &str, owner: &Path) -> Result<PathBuf> {
    let cache = match std::env::var_os("XDG_CACHE_HOME") {
        Some(path) if !path.is_empty() => PathBuf::from(path),
        _ => std::env::home_dir().context("set XDG_CACHE_HOME to a folder to build in")?.join(".cache"),
    };
    let digest = hex::encode(Md5::digest(owner.as_os_str().as_encoded_bytes()));
    let folder = std::path::absolute(cache)?.join("callsite").join(purpose).join(&digest[..NAME_DIGITS]);
    std::fs::create_dir_all(&folder).with_context(|| {
        format!("cannot write to {}. Set XDG_CACHE_HOME to another folder", folder.display())
    })?;
    Ok(folder)
}
