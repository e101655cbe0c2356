//! Finds and runs `llvm-profdata`.
//!
//! The format of raw profiles changes between LLVM releases, so the tool must come from the compiler's release.

use crate::builds::cargo::rustflags::Toolchain;
use crate::builds::child_output::stdout_of;
use crate::builds::llvm_tools::{candidate_paths, parse_major_version};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

const NAME: &str = "llvm-profdata";

/// An installed `llvm-profdata` program.
#[derive(Clone, Debug)]
pub struct Profdata {
    path: PathBuf,
    /// The major version of its LLVM.
    version: u32,
}

impl Profdata {
    /// Finds the tool that matches rustc's LLVM.
    pub fn for_rustc(toolchain: &Toolchain) -> Result<Self> {
        let version = parse_major_version(&toolchain.rustc_output(&["-vV"])?, "LLVM")
            .context("rustc does not say which LLVM it has")?;
        let bundled = rustup_path(&toolchain.rustc_output(&["--print", "target-libdir"])?);
        Self::with_version("rustc", version, bundled, ", or run `rustup component add llvm-tools`")
    }

    /// Finds the tool that matches this clang.
    pub fn for_clang(clang: &Path) -> Result<Self> {
        let name = clang.display().to_string();
        let version = parse_major_version(&stdout_of(clang, &["--version"]), "clang")
            .with_context(|| format!("{name} does not say which version it is"))?;
        Self::with_version(&name, version, clang.with_file_name(NAME), "")
    }

    /// Finds the newest tool, which can read the indexed profiles of every earlier release.
    pub fn newest() -> Result<Self> {
        let bundled = rustup_path(&stdout_of("rustc", &["--print", "target-libdir"]));
        let tools = candidate_paths(NAME, Some(bundled)).into_iter().filter_map(Self::probe);
        tools.max_by_key(|tool| tool.version).with_context(|| {
            format!(
                "callsite needs {NAME} to read it. Run `rustup component add llvm-tools`, or install the package llvm"
            )
        })
    }

    /// Finds the tool of one LLVM version. `more_advice` ends the error, with other ways to install the tool.
    fn with_version(compiler: &str, version: u32, bundled: PathBuf, more_advice: &str) -> Result<Self> {
        let mut other_versions = BTreeSet::new();
        for tool in candidate_paths(NAME, Some(bundled)).into_iter().filter_map(Self::probe) {
            if tool.version == version {
                return Ok(tool);
            }
            other_versions.insert(tool.version);
        }
        let found = if other_versions.is_empty() {
            "there is none".to_owned()
        } else {
            let versions: Vec<String> = other_versions.iter().map(u32::to_string).collect();
            format!("there is only that of LLVM {}", versions.join(" and "))
        };
        bail!(
            "{compiler} needs the {NAME} of LLVM {version}, and {found}. Install the package llvm-{version}{more_advice}"
        )
    }

    /// Asks the program at `path` for its version.
    fn probe(path: PathBuf) -> Option<Self> {
        let version_from = |arguments: &[&str]| parse_major_version(&stdout_of(&path, arguments), "LLVM");
        // Up to LLVM 14 only a subcommand takes --version, and from LLVM 18 on only the program itself does.
        let version = version_from(&["--version"]).or_else(|| version_from(&["merge", "--version"]))?;
        Some(Self { path, version })
    }

    /// Returns an `llvm-profdata merge` command, to be completed and passed to `run`.
    pub fn merge_command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.arg("merge");
        command
    }

    /// Runs a command of this tool, and returns its standard output.
    pub fn run(&self, command: &mut Command) -> Result<String> {
        let output = command.output().with_context(|| format!("cannot run {}", self.path.display()))?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        let reason = reason_after_file_name(&stderr).unwrap_or(stderr.trim());
        ensure!(output.status.success(), "{NAME} of LLVM {} says: {reason}", self.version);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// Returns where rustup's `llvm-tools` component puts the tool, given the output of `rustc --print target-libdir`.
fn rustup_path(target_libdir: &str) -> PathBuf {
    Path::new(target_libdir).with_file_name("bin").join(NAME)
}

/// Returns the `REASON` of a first line such as `warning: /tmp/run-1/5.profraw: REASON`.
fn reason_after_file_name(stderr: &str) -> Option<&str> {
    let (_, rest) = stderr.lines().next()?.split_once(".prof")?;
    let (_, reason) = rest.split_once(": ")?;
    Some(reason)
}
