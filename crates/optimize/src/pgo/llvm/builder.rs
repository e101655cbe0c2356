//! Makes the two builds of PGO, the instrumented and the optimised one, with Cargo or with the user's own command.

use super::ci_command;
use super::counts::Counts;
use super::profdata::Profdata;
use super::profile_use::{PgoDiagnostics, ProfileUse};
use crate::builds::cargo::Project;
use crate::builds::cargo::rustflags::Toolchain;
use crate::builds::clang;
use anyhow::{Context, Result, ensure};
use cargo_metadata::diagnostic::Diagnostic;
use md5::{Digest, Md5};
use std::path::{Path, PathBuf};
use std::process::Command;

/// These flags make LLVM name each function that the profile lacks, and each branch that it gave weights to.
const RUSTC_DIAGNOSTIC_FLAGS: [&str; 3] = [
    "-Cllvm-args=-pgo-warn-missing-function",
    "-Cllvm-args=-pgo-emit-branch-prob",
    "-Cremark=pgo-instrumentation",
];
/// These flags do the same for clang, and keep the extra warnings from failing a build that uses `-Werror`.
const CLANG_DIAGNOSTIC_FLAGS: &str = "-mllvm -pgo-warn-missing-function -mllvm -pgo-emit-branch-prob \
    -Rpass=pgo-instrumentation -fno-caret-diagnostics -Wno-error=backend-plugin -Wno-unused-command-line-argument";

/// How the user's project is built.
pub enum Builder {
    Cargo(Box<Project>, Box<Toolchain>),
    /// A shell command that compiles with clang.
    Command(String),
}

/// The result of an instrumented build.
pub(super) struct InstrumentedBuild {
    /// The command that runs the binary, which `{bin}` stands for. It is known only for a Cargo project.
    pub program: Option<Command>,
    /// The `llvm-profdata` that can read what the binary writes.
    pub profdata: Profdata,
    pub warning: Option<String>,
}

/// The report of `pgo build`.
pub struct BuildReport {
    /// The optimised binary. It is known only for a Cargo project.
    pub binary: Option<PathBuf>,
    pub profile_use: ProfileUse,
    /// A shell command that makes the same build without callsite.
    pub ci_command: String,
}

impl Builder {
    pub fn cargo(mut project: Project) -> Result<Self> {
        let toolchain = Toolchain::for_project(&mut project)?;
        // A training saves the request, which must keep its meaning if the project's defaults change later.
        project.request.profile = Some(project.profile_name().to_owned());
        project.request.program = Some(project.target());
        Ok(Self::Cargo(project.into(), toolchain.into()))
    }

    /// Builds with instrumentation. With `atomic_counters`, threads do not overwrite each other's counts.
    pub(super) fn build_instrumented(
        &self,
        atomic_counters: bool,
        scratch: &Path,
    ) -> Result<InstrumentedBuild> {
        match self {
            Self::Cargo(project, toolchain) => {
                let profdata = Profdata::for_rustc(toolchain)?;
                let mut flags = vec!["-Cprofile-generate"];
                if atomic_counters {
                    flags.push("-Cllvm-args=-instrprof-atomic-counter-update-all");
                }
                let mut cargo = project.cargo_command(&project.build_folder().join("train"));
                toolchain.add_flags(&mut cargo, &flags);
                Ok(InstrumentedBuild { program: Some(project.build(cargo, None)?), profdata, warning: None })
            }
            Self::Command(command) => {
                let mut flags = vec!["-fprofile-generate"];
                if atomic_counters {
                    flags.push("-fprofile-update=atomic");
                }
                let cc1_flag = "-fprofile-instrument=llvm";
                let log =
                    clang::Build { command, flags: &flags, cc1_flag, hidden_output: &[], scratch }.run()?;
                let profdata = Profdata::for_clang(&log.clang)?;
                Ok(InstrumentedBuild { program: None, profdata, warning: log.warning })
            }
        }
    }

    /// Builds with a `.profdata` file. For a Cargo project, this also returns the command that runs the binary.
    pub fn build_optimized(&self, profile: &Path) -> Result<(BuildReport, Option<Command>)> {
        Counts::check_format(profile)?;
        match self {
            Self::Cargo(project, toolchain) => {
                let (report, program) = optimize_with_cargo(project, toolchain, profile)?;
                Ok((report, Some(program)))
            }
            Self::Command(command) => Ok((optimize_with_clang(command, profile)?, None)),
        }
    }
}

fn optimize_with_cargo(
    project: &Project,
    toolchain: &Toolchain,
    profile: &Path,
) -> Result<(BuildReport, Command)> {
    // The profile is read before the build, because rustc only warns about one that it cannot read.
    let counts = Counts::read(profile, &Profdata::for_rustc(toolchain)?)?;
    ensure_ir_level(&counts, profile)?;
    let target_dir = project.build_folder().join("pgo");
    let use_flag = format!("-Cprofile-use={}", copy_by_content(profile, &target_dir)?.display());
    let mut flags = vec![use_flag.as_str()];
    flags.extend(RUSTC_DIAGNOSTIC_FLAGS);
    let mut cargo = project.cargo_command(&target_dir);
    toolchain.add_flags(&mut cargo, &flags);

    let mut diagnostics = PgoDiagnostics::default();
    let mut handler = |diagnostic: &Diagnostic, is_own_code| {
        let is_about_profile = diagnostics.record(&diagnostic.message, is_own_code);
        // rustc warns that remarks need debug information to have locations, which callsite does not use here.
        if !is_about_profile && !diagnostic.message.starts_with("-C remark requires") {
            project.print_diagnostic(diagnostic);
        }
        Ok(())
    };
    let program = project.build(cargo, Some(&mut handler))?;
    let report = BuildReport {
        binary: Some(program.get_program().into()),
        profile_use: diagnostics.summarize(&counts),
        ci_command: ci_command::for_cargo(project, toolchain, profile)?,
    };
    Ok((report, program))
}

fn optimize_with_clang(command: &str, profile: &Path) -> Result<BuildReport> {
    let counts = Counts::load(profile)?;
    ensure_ir_level(&counts, profile)?;
    // clang gets a copy of the profile, because a space or a quote in its path would not survive CFLAGS.
    let scratch = tempfile::tempdir()?;
    let use_flag = format!("-fprofile-use={}", copy_by_content(profile, scratch.path())?.display());
    let build = clang::Build {
        command,
        flags: &[&use_flag, CLANG_DIAGNOSTIC_FLAGS],
        cc1_flag: "-fprofile-instrument-use-path=",
        hidden_output: &["[-Wbackend-plugin]", "[-Rpass=pgo-instrumentation]"],
        scratch: scratch.path(),
    };
    let mut diagnostics = PgoDiagnostics::default();
    for line in build.run()?.diagnostics.lines() {
        diagnostics.record(line, true);
    }
    Ok(BuildReport {
        binary: None,
        profile_use: diagnostics.summarize(&counts),
        ci_command: ci_command::for_clang(command, profile)?,
    })
}

fn ensure_ir_level(counts: &Counts, profile: &Path) -> Result<()> {
    ensure!(
        counts.is_ir_level,
        "{} comes from clang's older -fprofile-instr-generate, which this command does not support. Make a profile with `callsite pgo train`",
        profile.display()
    );
    Ok(())
}

/// Copies the profile into `folder` under a name that is a hash of its content, and returns the copy's path.
///
/// Cargo rebuilds when a flag changes, so a new profile needs a new path. If the profile is new, this first empties
/// the folder of whatever was built with the previous one.
fn copy_by_content(profile: &Path, folder: &Path) -> Result<PathBuf> {
    let bytes = std::fs::read(profile)?;
    let copy = folder.join(format!("{}.profdata", hex::encode(Md5::digest(&bytes))));
    if !std::fs::read(&copy).is_ok_and(|existing| existing == bytes) {
        let write = || {
            if folder.exists() {
                std::fs::remove_dir_all(folder)?;
            }
            std::fs::create_dir_all(folder)?;
            std::fs::write(&copy, &bytes)
        };
        write().with_context(|| format!("cannot write to {}", folder.display()))?;
    }
    Ok(copy)
}
