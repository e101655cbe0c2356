//! Keeps the criterion library's own work out of the profile of a benchmark.
//!
//! By default, criterion spends much of a run on statistics and plots, and it starts Cargo to find its output folder.

use super::cargo_program;
use callsite_profile::logging::LogError;
use cargo_metadata::MetadataCommand;
use std::ffi::OsString;
use std::process::Command;

/// With these arguments, criterion runs each benchmark for five seconds and does nothing else.
pub const PROFILE_TIME: [&str; 2] = ["--profile-time", "5"];
/// The environment variable that names the folder for criterion's results.
const HOME_VARIABLE: &str = "CRITERION_HOME";

/// Whether `PROFILE_TIME` can be added to the user's `arguments` for this benchmark.
///
/// It is not added beside other options, because those such as `--save-baseline` need the statistics.
pub fn accepts_profile_time(benchmark: &Command, arguments: &[OsString]) -> bool {
    let is_option = |word: &OsString| word.as_encoded_bytes().starts_with(b"-") && word != "--exact";
    !arguments.iter().any(is_option) && uses_criterion(benchmark)
}

/// Tells a criterion benchmark where to keep its results, unless the user has done so.
///
/// criterion would otherwise run `cargo metadata` as a child process, which would be recorded with the benchmark.
/// This asks the same question beforehand, in the benchmark's directory and environment, to get the same folder.
pub(super) fn set_home(benchmark: &mut Command) {
    let is_set = std::env::var_os(HOME_VARIABLE).is_some()
        || benchmark.get_envs().any(|(name, _)| name == HOME_VARIABLE);
    if is_set || !uses_criterion(benchmark) {
        return;
    }
    let mut query = MetadataCommand::new();
    query.cargo_path(cargo_program()).no_deps();
    if let Some(folder) = benchmark.get_current_dir() {
        query.current_dir(folder);
    }
    for (name, value) in benchmark.get_envs() {
        if let Some(value) = value {
            query.env(name, value);
        }
    }
    if let Some(metadata) = query.exec().ok_or_log("find the folder for criterion's results") {
        benchmark.env(HOME_VARIABLE, metadata.target_directory.join("criterion"));
    }
}

/// Searches the binary for criterion's strings. A package may mix harnesses, so its dependencies do not tell.
fn uses_criterion(benchmark: &Command) -> bool {
    let path = benchmark.get_program();
    let Some(binary) = std::fs::read(path).ok_or_log(format_args!("read {}", path.display())) else {
        return false;
    };
    ["criterion", "profile-time"].iter().all(|text| memchr::memmem::find(&binary, text.as_bytes()).is_some())
}
