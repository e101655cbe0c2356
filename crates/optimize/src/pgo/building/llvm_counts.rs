//! Builds with the counters of a training, with rustc or clang.

use super::profile_use::PgoDiagnostics;
use super::{BuildReport, build_cargo_project, ci_command, copy_by_content};
use crate::builds::cargo::Project;
use crate::builds::cargo::rustflags::Toolchain;
use crate::builds::command::{Build, Family};
use crate::pgo::counts::{Counts, Instrumentation};
use crate::pgo::llvm::{self, Profdata};
use anyhow::{Result, ensure};
use std::path::Path;

/// These flags make LLVM name each function that the profile lacks, and each branch that it gave weights to.
const RUSTC_DIAGNOSTIC_FLAGS: [&str; 3] = [
    "-Cllvm-args=-pgo-warn-missing-function",
    "-Cllvm-args=-pgo-emit-branch-prob",
    "-Cremark=pgo-instrumentation",
];
/// These flags do the same for clang, and keep the extra warnings from failing a build that uses `-Werror`.
const CLANG_DIAGNOSTIC_FLAGS: &str = "-mllvm -pgo-warn-missing-function -mllvm -pgo-emit-branch-prob \
    -Rpass=pgo-instrumentation -fno-caret-diagnostics -Wno-error=backend-plugin -Wno-unused-command-line-argument";

pub fn with_cargo(project: &Project, toolchain: &Toolchain, profile: &Path) -> Result<BuildReport> {
    // The profile is read before the build, because rustc only warns about one that it cannot read.
    let counts = llvm::read(profile, &Profdata::for_rustc(toolchain)?)?;
    ensure_ir_level(&counts, profile)?;
    let target_dir = project.build_folder().join("pgo");
    let use_flag = format!(
        "-Cprofile-use={}",
        copy_by_content(&std::fs::read(profile)?, "profdata", &target_dir)?.display()
    );
    let mut flags = vec![use_flag.as_str()];
    flags.extend(RUSTC_DIAGNOSTIC_FLAGS);
    let mut cargo = project.cargo_command(&target_dir);
    toolchain.add_flags(&mut cargo, &flags);

    let mut diagnostics = PgoDiagnostics::default();
    let program =
        build_cargo_project(project, cargo, |message, is_own_code| diagnostics.record(message, is_own_code))?;
    Ok(BuildReport {
        program: Some(program),
        profile_use: diagnostics.summarize(&counts),
        ci_command: ci_command::for_cargo(project, toolchain, &[], "-Cprofile-use=", profile)?,
        warning: None,
    })
}

pub fn with_clang(command: &str, profile: &Path) -> Result<BuildReport> {
    let counts = llvm::load(profile)?;
    ensure_ir_level(&counts, profile)?;
    // clang gets a copy of the profile, because a space or a quote in its path would not survive CFLAGS.
    let scratch = tempfile::tempdir()?;
    let use_flag = format!(
        "-fprofile-use={}",
        copy_by_content(&std::fs::read(profile)?, "profdata", scratch.path())?.display()
    );
    let build = Build {
        command,
        flags: &[&use_flag, CLANG_DIAGNOSTIC_FLAGS],
        compilers: &[(Family::Clang, "-fprofile-instrument-use-path=")],
        hidden_output: &["[-Wbackend-plugin]", "[-Rpass=pgo-instrumentation]"],
        scratch: scratch.path(),
    };
    let mut diagnostics = PgoDiagnostics::default();
    let log = build.run()?;
    for line in log.diagnostics.lines() {
        diagnostics.record(line, true);
    }
    Ok(BuildReport {
        program: None,
        profile_use: diagnostics.summarize(&counts),
        ci_command: ci_command::for_command(command, &[], "-fprofile-use=", profile)?,
        warning: log.warning,
    })
}

fn ensure_ir_level(counts: &Counts, profile: &Path) -> Result<()> {
    ensure!(
        counts.instrumentation == Instrumentation::LlvmIr,
        "{} comes from clang's older -fprofile-instr-generate, which this command does not support. Make a profile with `callsite pgo train`",
        profile.display()
    );
    Ok(())
}
