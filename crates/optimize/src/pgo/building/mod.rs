//! Makes the optimised build of PGO, with Cargo or with the user's own command, and checks that it used the profile.

mod ci_command;
mod gcc_counts;
mod llvm_counts;
pub mod profile_use;
pub mod sampled;

use super::gcc;
use crate::builds::cargo::Project;
use crate::builds::cargo::rustflags::Toolchain;
use anyhow::{Context, Result, bail};
use cargo_metadata::diagnostic::Diagnostic;
use md5::{Digest, Md5};
use profile_use::ProfileUse;
use std::path::{Path, PathBuf};
use std::process::Command;

/// How the user's project is built.
pub enum Builder {
    Cargo(Box<Project>, Box<Toolchain>),
    /// A shell command that compiles with clang or gcc.
    Command(String),
}

/// The report of `pgo build`.
pub struct BuildReport {
    /// The command that runs the optimised binary. It is known only for a Cargo project.
    pub program: Option<Command>,
    pub profile_use: ProfileUse,
    /// A shell command that makes the same build without callsite.
    pub ci_command: String,
    pub warning: Option<String>,
}

impl Builder {
    /// The builder for a training, and for the build that uses it.
    pub fn cargo(mut project: Project) -> Result<Self> {
        let toolchain = Toolchain::for_project(&mut project)?;
        // A training saves the request, which must keep its meaning if the project's defaults change later.
        project.request.profile = Some(project.profile_name().to_owned());
        project.request.program = Some(project.target());
        Ok(Self::Cargo(project.into(), toolchain.into()))
    }

    /// The builder for a recording. It adds no `--target`, which would change the hashes in the symbols.
    pub fn cargo_as_recorded(project: Project) -> Result<Self> {
        let toolchain = Toolchain::for_project(&mut project.clone())?;
        Ok(Self::Cargo(project.into(), toolchain.into()))
    }

    /// Builds with the file that a training wrote.
    pub fn build_trained(&self, profile: &Path) -> Result<BuildReport> {
        super::check_training(profile)?;
        match (self, gcc::is_gcc_profile(profile)) {
            (Self::Cargo(..), true) => {
                bail!("{} is for gcc. Give the command that builds with --build", profile.display())
            }
            (Self::Cargo(project, toolchain), false) => llvm_counts::with_cargo(project, toolchain, profile),
            (Self::Command(command), true) => gcc_counts::build(command, profile),
            (Self::Command(command), false) => llvm_counts::with_clang(command, profile),
        }
    }
}

/// Runs `cargo`, and returns the command that runs the binary. `record` gets each of rustc's messages, and whether that is
/// about own code. It returns whether the message is about the profile, so that it need not be shown.
fn build_cargo_project(
    project: &Project,
    cargo: Command,
    mut record: impl FnMut(&str, bool) -> bool,
) -> Result<Command> {
    let mut handler = |diagnostic: &Diagnostic, is_own_code| {
        // rustc warns that remarks need debug information to have locations, which callsite does not use here.
        if !record(&diagnostic.message, is_own_code) && !diagnostic.message.starts_with("-C remark requires")
        {
            project.print_diagnostic(diagnostic);
        }
        Ok(())
    };
    project.build(cargo, Some(&mut handler))
}

/// Writes a profile into `folder` under a name that is a hash of its content, and returns the copy's path.
///
/// Cargo rebuilds when a flag changes, so a new profile needs a new path. If the profile is new, this first empties
/// the folder of whatever was built with the previous one.
fn copy_by_content(bytes: &[u8], extension: &str, folder: &Path) -> Result<PathBuf> {
    let copy = folder.join(format!("{}.{extension}", hex::encode(Md5::digest(bytes))));
    if !std::fs::read(&copy).is_ok_and(|existing| existing == bytes) {
        let write = || {
            if folder.exists() {
                std::fs::remove_dir_all(folder)?;
            }
            std::fs::create_dir_all(folder)?;
            std::fs::write(&copy, bytes)
        };
        write().with_context(|| format!("cannot write to {}", folder.display()))?;
    }
    Ok(copy)
}
