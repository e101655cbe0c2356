//! Builds with the counters of a training, with gcc.

use super::profile_use::{Applied, PgoDiagnostics, ProfileUse};
use super::{BuildReport, ci_command};
use crate::builds::command::{Build, Family};
use crate::pgo::gcc::Archive;
use anyhow::Result;
use regex::Regex;
use std::path::Path;
use std::sync::LazyLock;

/// Threads can overwrite each other's counts, which gcc would refuse. It would also stop at a function that has changed.
const FLAGS: [&str; 3] =
    ["-fprofile-correction", "-Wno-error=coverage-mismatch", "-Wno-error=missing-profile"];
/// The folder to which the command for CI unpacks the profile.
const CI_FOLDER: &str = "gcc-profile";
const MISSING_FILE_WARNING: &str = "profile count data file not found";

/// Matches gcc's warnings about a function that the profile does not fit. It captures the function, and the words that follow
/// if it is missing.
static UNMATCHED_WARNING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"function [‘'](.+?)[’'] (?:does not match its profile data|(not found in profile data))")
        .expect("the pattern is valid")
});

pub fn build(command: &str, profile: &Path) -> Result<BuildReport> {
    let (archive, scratch) = (Archive::read(profile)?, tempfile::tempdir()?);
    let folder = scratch.path().join("profile");
    archive.unpack(&folder)?;
    let use_flag = format!("-fprofile-use={}", folder.display());
    let log = Build {
        command,
        flags: &[&use_flag, &FLAGS.join(" "), "-fno-diagnostics-show-caret"],
        compilers: &[(Family::Gcc, "-fprofile-use=")],
        hidden_output: &["[-Wcoverage-mismatch]", "[-Wmissing-profile]"],
        scratch: scratch.path(),
    }
    .run()?;

    let mut diagnostics = PgoDiagnostics::default();
    for found in UNMATCHED_WARNING.captures_iter(&log.diagnostics) {
        diagnostics.record_unmatched(&found[1], found.get(2).is_some());
    }
    let files = log.files.saturating_sub(log.diagnostics.matches(MISSING_FILE_WARNING).count());
    let profile_use = diagnostics.summarize(&archive.counts);
    let is_ignored = files == 0 || profile_use.stale.lost == profile_use.total;
    let unpack =
        format!("mkdir -p {CI_FOLDER} && tar -xf {} -C {CI_FOLDER}", ci_command::shell_path(profile)?);
    let build = ci_command::for_command(command, &FLAGS, "-fprofile-use=", CI_FOLDER.as_ref())?;
    Ok(BuildReport {
        program: None,
        profile_use: ProfileUse {
            applied: Applied::Files { with_profile: files, all: log.files },
            is_ignored,
            ..profile_use
        },
        ci_command: format!("{unpack} && {build}"),
        warning: log.warning,
    })
}
