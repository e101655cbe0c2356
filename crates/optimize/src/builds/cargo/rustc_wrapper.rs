//! Giving rustc more flags for a workspace's crates. They go through a wrapper, since adding them to
//! `RUSTFLAGS` would hide those of the user's configuration.

use anyhow::{Context, Result};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

/// Stable rustc prints LLVM's remarks as notes, and Cargo repeats them for a crate that is fresh. But
/// it passes on none from ThinLTO, which vectorises a default release build. LLVM prints those itself.
pub const REMARKS: &str = "-Cremark=inline -Cremark=loop-vectorize -Cremark=slp-vectorizer \
    -Cllvm-args=-pass-remarks=loop-vectorize -Cllvm-args=-pass-remarks-missed=loop-vectorize \
    -Cllvm-args=-pass-remarks-analysis=loop-vectorize";
/// These come after the user's rustflags, which outrank every profile.
pub const DEBUG_INFORMATION: &str = "-Cstrip=none -Cdebuginfo=2";

pub fn add_flags(cargo: &mut Command, target_dir: &Path, flags: &[&str]) -> Result<()> {
    let script = format!(
        "#!/bin/sh\nexec ${{CALLSITE_INNER_WRAPPER:+\"$CALLSITE_INNER_WRAPPER\"}} \"$@\" {}\n",
        flags.join(" ")
    );
    // Cargo tells builds apart by the wrapper's path, and builds again if the file is newer.
    let wrapper = target_dir.join(format!("rustc-{:08x}", crc32fast::hash(script.as_bytes())));
    let write = || {
        fs::create_dir_all(target_dir)?;
        fs::write(&wrapper, &script)?;
        fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))
    };
    if fs::read_to_string(&wrapper).ok().as_ref() != Some(&script) {
        write().with_context(|| format!("cannot write to {}", target_dir.display()))?;
    }
    cargo.env("CALLSITE_INNER_WRAPPER", std::env::var_os("RUSTC_WORKSPACE_WRAPPER").unwrap_or_default());
    cargo.env("RUSTC_WORKSPACE_WRAPPER", wrapper);
    Ok(())
}
