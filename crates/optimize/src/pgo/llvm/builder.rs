//! The two builds of PGO, the instrumented and the optimised, by Cargo or by the user's own command.

use super::applied::{Applied, Reports};
use super::counts::Counts;
use super::plain_command;
use super::tool;
use super::tool::Tool;
use crate::builds::cargo::{Project, Request};
use crate::builds::child_output::said_by;
use crate::builds::clang;
use crate::builds::rustflags::Toolchain;
use anyhow::{Context, Result, ensure};
use cargo_metadata::diagnostic::Diagnostic;
use md5::{Digest, Md5};
use std::path::{Path, PathBuf};
use std::process::Command;

/// These have LLVM name the functions that the profile lacks, and each branch that it gave weights.
const RUSTC_REPORTS: [&str; 3] = [
    "-Cllvm-args=-pgo-warn-missing-function",
    "-Cllvm-args=-pgo-emit-branch-prob",
    "-Cremark=pgo-instrumentation",
];
const CLANG_REPORTS: &str = "-mllvm -pgo-warn-missing-function -mllvm -pgo-emit-branch-prob \
    -Rpass=pgo-instrumentation -fno-caret-diagnostics -Wno-error=backend-plugin -Wno-unused-command-line-argument";

pub enum Builder {
    Cargo(Box<Project>, Box<Toolchain>),
    Command(String),
}

pub(super) struct Instrumented {
    /// What `{bin}` stands for.
    pub program: Option<Command>,
    pub tool: Tool,
    pub warning: Option<String>,
}

pub struct Optimised {
    pub program: Option<Command>,
    pub applied: Applied,
    /// For a shell.
    pub plain_command: String,
}

impl Builder {
    pub fn cargo(request: Request) -> Result<Self> {
        Self::of(Project::open(request)?)
    }

    pub fn of(mut project: Project) -> Result<Self> {
        let toolchain = Toolchain::for_project(&mut project)?;
        // A training saves the request, which must mean the same after the project's defaults have changed.
        project.request.profile = Some(project.profile().to_owned());
        project.request.program = Some(project.program());
        Ok(Self::Cargo(project.into(), toolchain.into()))
    }

    /// With `is_atomic`, threads lose none of each other's counts.
    pub(super) fn instrumented(&self, is_atomic: bool, scratch: &Path) -> Result<Instrumented> {
        match self {
            Self::Cargo(project, toolchain) => {
                let tool = tool_of_rustc(toolchain)?;
                let mut cargo = project.cargo(&project.folder().join("train"));
                let mut flags = vec!["-Cprofile-generate"];
                flags.extend(is_atomic.then_some("-Cllvm-args=-instrprof-atomic-counter-update-all"));
                toolchain.add_flags(&mut cargo, &flags);
                Ok(Instrumented { program: Some(project.build(cargo, None)?), tool, warning: None })
            }
            Self::Command(command) => {
                let mut flags = vec!["-fprofile-generate"];
                flags.extend(is_atomic.then_some("-fprofile-update=atomic"));
                let built = clang::Build { command, flags: &flags, hidden: &[], scratch }
                    .run("-fprofile-instrument=llvm")?;
                Ok(Instrumented { program: None, tool: tool_of_clang(&built.clang)?, warning: built.warning })
            }
        }
    }

    pub fn optimised(&self, profile: &Path) -> Result<Optimised> {
        Counts::check(profile)?;
        match self {
            Self::Cargo(project, toolchain) => optimised_by_cargo(project, toolchain, profile),
            Self::Command(command) => optimised_by_command(command, profile),
        }
    }
}

fn optimised_by_cargo(project: &Project, toolchain: &Toolchain, profile: &Path) -> Result<Optimised> {
    // rustc only warns of a profile that it cannot read.
    let counts = Counts::read(profile, &tool_of_rustc(toolchain)?)?;
    check_is_of_ir(&counts, profile)?;
    let folder = project.folder().join("pgo");
    let flag = format!("-Cprofile-use={}", copy_by_content(profile, &folder)?.display());
    let mut cargo = project.cargo(&folder);
    toolchain.add_flags(&mut cargo, &[&[&*flag], &RUSTC_REPORTS[..]].concat());
    let mut reports = Reports::default();
    let mut listen = |said: &Diagnostic, is_own| {
        if !reports.take(&said.message, is_own) && !said.message.starts_with("-C remark requires") {
            project.show(said);
        }
        Ok(())
    };
    let program = project.build(cargo, Some(&mut listen))?;
    Ok(Optimised {
        program: Some(program),
        applied: reports.against(&counts),
        plain_command: plain_command::of_cargo(project, toolchain, profile)?,
    })
}

fn optimised_by_command(command: &str, profile: &Path) -> Result<Optimised> {
    let counts = Counts::load(profile)?;
    check_is_of_ir(&counts, profile)?;
    // A copy, since a space or a quote in its path would not get through CFLAGS.
    let scratch = tempfile::tempdir()?;
    let flag = format!("-fprofile-use={}", copy_by_content(profile, scratch.path())?.display());
    let hidden = &["[-Wbackend-plugin]", "[-Rpass=pgo-instrumentation]"];
    let build = clang::Build { command, flags: &[&flag, CLANG_REPORTS], hidden, scratch: scratch.path() };
    let mut reports = Reports::default();
    for line in build.run("-fprofile-instrument-use-path=")?.diagnostics.lines() {
        reports.take(line, true);
    }
    Ok(Optimised {
        program: None,
        applied: reports.against(&counts),
        plain_command: plain_command::of_clang(command, profile)?,
    })
}

fn check_is_of_ir(counts: &Counts, profile: &Path) -> Result<()> {
    ensure!(
        counts.is_of_ir,
        "{} is of clang's older -fprofile-instr-generate. `callsite pgo train` makes one to build with",
        profile.display()
    );
    Ok(())
}

fn tool_of_rustc(toolchain: &Toolchain) -> Result<Tool> {
    let release = tool::release_in(&toolchain.ask(&["-vV"])?, "LLVM")
        .context("rustc does not say which LLVM it has")?;
    let own = tool::beside_rustc(&toolchain.ask(&["--print", "target-libdir"])?);
    Tool::matching("rustc", release, own, ", or run `rustup component add llvm-tools`")
}

fn tool_of_clang(clang: &Path) -> Result<Tool> {
    let name = clang.display().to_string();
    let release = tool::release_in(&said_by(clang, &["--version"]), "clang");
    let release = release.with_context(|| format!("{name} does not say which version it is"))?;
    Tool::matching(&name, release, clang.with_file_name(tool::NAME), "")
}

/// Cargo builds again when a flag changes, so the copy is named by its content. What was built with
/// another profile goes.
fn copy_by_content(profile: &Path, folder: &Path) -> Result<PathBuf> {
    let bytes = std::fs::read(profile)?;
    let copy = folder.join(format!("{}.profdata", hex::encode(Md5::digest(&bytes))));
    let write = || {
        if folder.exists() {
            std::fs::remove_dir_all(folder)?;
        }
        std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&copy, &bytes))
    };
    if !std::fs::read(&copy).is_ok_and(|copied| copied == bytes) {
        write().with_context(|| format!("cannot write to {}", folder.display()))?;
    }
    Ok(copy)
}
