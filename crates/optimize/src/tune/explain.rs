//! Profiles of two variants, recorded in turns.

use super::Launch;
use crate::builds::child_output::stderr_tail;
use anyhow::{Result, ensure};
use callsite_profile::Profile;
use callsite_profile::file::Output;
use callsite_profile::merge;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub const RUNS: usize = 5;

/// Records each variant `RUNS` times and saves the merged profiles at `paths`. `load` opens one recording.
pub fn profiles(
    launches: [&Launch; 2],
    paths: &[PathBuf; 2],
    load: impl Fn(&Path) -> Result<Profile>,
) -> Result<[Profile; 2]> {
    let scratch = tempfile::tempdir()?;
    let file = |side: usize, run: usize| scratch.path().join(format!("{side}-{run}"));
    for run in 0..RUNS {
        for side in [run % 2, 1 - run % 2] {
            let record: [OsString; 5] = [
                std::env::current_exe()?.into(),
                "record".into(),
                "-o".into(),
                file(side, run).into(),
                "--".into(),
            ];
            let errors = tempfile::tempfile()?;
            let status = launches[side]
                .command(&record)?
                .stdout(tempfile::tempfile()?)
                .stderr(errors.try_clone()?)
                .status()?;
            ensure!(status.success(), "the recording failed ({status}): {}", stderr_tail(&errors)?);
        }
    }
    let merged = |side: usize| {
        let profile = merge((0..RUNS).map(|run| load(&file(side, run))))?;
        Output::save(&paths[side], &profile).map(|()| profile)
    };
    Ok([merged(0)?, merged(1)?])
}
