//! Gives rustc extra flags for the crates of a workspace.
//!
//! The flags go through a wrapper script, because setting `RUSTFLAGS` would hide the rustflags of the user's
//! configuration.

use anyhow::{Context, Result};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

/// The flags that ask for optimisation remarks.
///
/// Stable rustc prints LLVM's remarks as notes, and Cargo replays them for a crate that is up to date. But rustc passes
/// on no remarks from ThinLTO, which is where a default release build is vectorised. The `llvm-args` make LLVM print
/// those itself.
pub const REMARK_FLAGS: &str = "-Cremark=inline -Cremark=loop-vectorize -Cremark=slp-vectorizer \
    -Cllvm-args=-pass-remarks=loop-vectorize -Cllvm-args=-pass-remarks-missed=loop-vectorize \
    -Cllvm-args=-pass-remarks-analysis=loop-vectorize";
/// The flags that force debug information. They follow the user's rustflags, which override every Cargo profile.
pub const DEBUG_INFO_FLAGS: &str = "-Cstrip=none -Cdebuginfo=2";

/// Writes a wrapper into `target_dir` that appends `flags`, and makes `cargo` use it.
///
/// The user's own wrapper still runs.
pub fn add_flags(cargo: &mut Command, target_dir: &Path, flags: &[&str]) -> Result<()> {
    let script = format!(
        "#!/bin/sh\nexec ${{CALLSITE_INNER_WRAPPER:+\"$CALLSITE_INNER_WRAPPER\"}} \"$@\" {}\n",
        flags.join(" ")
    );
    // Cargo tells builds apart by the wrapper's path, and rebuilds if the file is newer. So the path depends on the
    // script, and an identical file is left untouched.
    let wrapper = target_dir.join(format!("rustc-{:08x}", crc32fast::hash(script.as_bytes())));
    if !fs::read_to_string(&wrapper).is_ok_and(|existing| existing == script) {
        let write = || {
            fs::create_dir_all(target_dir)?;
            fs::write(&wrapper, &script)?;
            fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))
        };
        write().with_context(|| format!("cannot write to {}", target_dir.display()))?;
    }
    cargo.env("CALLSITE_INNER_WRAPPER", std::env::var_os("RUSTC_WORKSPACE_WRAPPER").unwrap_or_default());
    cargo.env("RUSTC_WORKSPACE_WRAPPER", wrapper);
    Ok(())
}
