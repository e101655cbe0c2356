//! Records the baseline and the best variant for `tune --explain`, which compares their profiles.

use super::Launch;
use crate::builds::child_output::stderr_tail;
use anyhow::{Result, ensure};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// How many times each of the two variants is recorded.
pub const RUNS: usize = 5;

/// Records two variants `RUNS` times each into `folder`, and returns the profile files of each variant.
///
/// The variants take turns, and take turns at going first, so that a drift in the machine's speed affects both alike.
pub fn record_both(launches: [&Launch; 2], folder: &Path) -> Result<[Vec<PathBuf>; 2]> {
    let mut files = [Vec::new(), Vec::new()];
    for run in 0..RUNS {
        let order = if run % 2 == 0 { [0, 1] } else { [1, 0] };
        for side in order {
            let file = folder.join(format!("{side}-{run}"));
            record(launches[side], &file)?;
            files[side].push(file);
        }
    }
    Ok(files)
}

/// Runs one variant under `callsite record`.
fn record(launch: &Launch, output: &Path) -> Result<()> {
    let recorder: [OsString; 5] =
        [std::env::current_exe()?.into(), "record".into(), "-o".into(), output.into(), "--".into()];
    let stderr = tempfile::tempfile()?;
    let status =
        launch.command(&recorder)?.stdout(tempfile::tempfile()?).stderr(stderr.try_clone()?).status()?;
    ensure!(status.success(), "the recording failed ({status}): {}", stderr_tail(&stderr)?);
    Ok(())
}
