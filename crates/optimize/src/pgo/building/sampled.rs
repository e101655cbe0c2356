//! Builds with the sample profile of a recording, with rustc or clang.

use super::profile_use::AppliedSamples;
use super::{BuildReport, Builder, build_cargo_project, ci_command, copy_by_content};
use crate::builds::cargo::profile::CargoProfile;
use crate::builds::cargo::rustflags::Toolchain;
use crate::builds::cargo::{Project, debug_info};
use crate::builds::command::{Build, Family};
use anyhow::{Context, Result, ensure};
use callsite_analysis::reports::exports::line_counts::LineCounts;
use callsite_formats::llvm_sample;
use std::path::Path;

/// The file that the command for CI reads, and that `callsite export` has to write first.
pub const CI_FILE: &str = "app.prof";

/// LLVM's inference makes the counts of a function consistent. It is off in rustc, and in clang before version 21.
const INFERENCE: &str = "-sample-profile-use-profi";
/// These make clang name each count that it applies. Without `-Xclang`, a linker that does LTO would name them again.
const CLANG_DIAGNOSTIC_FLAGS: &str = "-Xclang -Rpass-analysis=sample-profile-impl -fno-caret-diagnostics \
    -Wno-error=backend-plugin -Wno-unused-command-line-argument";
const RUSTC_DIAGNOSTIC_FLAG: &str = "-Cremark=sample-profile-impl";

/// Returns the option by which this rustc takes a sample profile, up to the `=`, if it has one.
pub fn rustc_option(toolchain: &Toolchain) -> Option<String> {
    let has_option = |group: &&str| {
        toolchain.rustc_output(&[group, "help"]).is_ok_and(|help| help.contains(" profile-sample-use="))
    };
    ["-C", "-Z"].into_iter().find(has_option).map(|group| format!("{group}profile-sample-use="))
}

/// `recorded` has the paths of the recording's binaries, which tell whether `callsite cargo` built them.
pub fn build(builder: &Builder, counts: &LineCounts, recorded: &[&Path]) -> Result<BuildReport> {
    let mut text = Vec::new();
    llvm_sample::write(counts, &mut text)?;
    match builder {
        Builder::Command(command) => with_clang(command, counts, &text),
        Builder::Cargo(project, toolchain) => {
            let has_added_debug_info = recorded.iter().any(|path| path.starts_with(project.build_folder()));
            with_cargo(project, toolchain, counts, &text, has_added_debug_info)
        }
    }
}

fn with_clang(command: &str, counts: &LineCounts, text: &[u8]) -> Result<BuildReport> {
    let scratch = tempfile::tempdir()?;
    let use_flag =
        format!("-fprofile-sample-use={}", copy_by_content(text, "prof", scratch.path())?.display());
    let mut flags = vec!["-fsample-profile-use-profi"];
    // Code that did not run is then cold, as it is with counters, and not unknown.
    flags.extend(counts.is_accurate.then_some("-fprofile-sample-accurate"));
    // The profile's keys depend on these two flags, so the build gets them only if the recorded one had them.
    flags.extend(counts.has_discriminators.then_some("-fdebug-info-for-profiling"));
    flags.extend(counts.has_unique_names().then_some("-funique-internal-linkage-names"));
    let log = Build {
        command,
        flags: &[&use_flag, &flags.join(" "), CLANG_DIAGNOSTIC_FLAGS],
        compilers: &[(Family::Clang, "-fprofile-sample-use=")],
        hidden_output: &["[-Rpass-analysis=sample-profile"],
        scratch: scratch.path(),
    }
    .run()?;
    let mut applied = AppliedSamples::default();
    log.diagnostics.lines().for_each(|line| _ = applied.record(line));
    Ok(BuildReport {
        program: None,
        profile_use: applied.summarize(counts),
        ci_command: ci_command::for_command(command, &flags, "-fprofile-sample-use=", CI_FILE.as_ref())?,
        warning: log.warning,
    })
}

/// The hashes in Rust's symbols change with the level of debug information, so the build must have that of the recorded one.
fn with_cargo(
    project: &Project,
    toolchain: &Toolchain,
    counts: &LineCounts,
    text: &[u8],
    has_added_debug_info: bool,
) -> Result<BuildReport> {
    ensure!(
        counts.has_rust,
        "the recording has no Rust code. For a project that Cargo does not build, give --build"
    );
    let option = rustc_option(toolchain).context(
        "this rustc cannot use a recording. It needs version 1.100 or a nightly one. \
         Use `callsite pgo train` or `callsite pgo bolt` instead",
    )?;
    let target_dir = project.build_folder().join("sampled-pgo");
    let use_flag = format!("{option}{}", copy_by_content(text, "prof", &target_dir)?.display());
    let inference = format!("-Cllvm-args={INFERENCE}");
    let mut config = Vec::new();
    if has_added_debug_info {
        let settings = debug_info::config_settings(project.profile_name(), &CargoProfile::read(project)?);
        config.extend(settings.into_iter().flat_map(|setting| ["--config".to_owned(), setting]));
    }
    let mut cargo = project.cargo_command(&target_dir);
    toolchain.add_flags(cargo.args(&config), &[&use_flag, &inference, RUSTC_DIAGNOSTIC_FLAG]);
    let mut applied = AppliedSamples::default();
    let program = build_cargo_project(project, cargo, |message, _| applied.record(message))?;
    let command = ci_command::for_cargo(project, toolchain, &[&inference], &option, CI_FILE.as_ref())?;
    Ok(BuildReport {
        program: Some(program),
        profile_use: applied.summarize(counts),
        ci_command: format!("{command} {}", shlex::try_join(config.iter().map(String::as_str))?)
            .trim_end()
            .to_owned(),
        warning: None,
    })
}
