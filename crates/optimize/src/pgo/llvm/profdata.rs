//! Finding and running `llvm-profdata`. Its files differ from one release of LLVM to the next, so it
//! must be of the compiler's release.

use crate::builds::child_output::said_by;
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const NAME: &str = "llvm-profdata";

#[derive(Clone, Debug)]
pub struct Tool {
    path: PathBuf,
    release: u32,
}

/// The major version in text such as `LLVM version: 22.1.2` or `Debian clang version 22.1.8`.
pub fn release_in(text: &str, product: &str) -> Option<u32> {
    let (_, rest) = text.split_once(&format!("{product} version"))?;
    rest.trim_start_matches([':', ' ']).split('.').next()?.parse().ok()
}

/// Where `llvm-tools` puts it, from what rustc prints for `target-libdir`.
pub fn beside_rustc(libraries: &str) -> PathBuf {
    Path::new(libraries).with_file_name("bin").join(NAME)
}

/// `own` is where the compiler would keep its own.
fn installed(own: PathBuf) -> impl Iterator<Item = Tool> {
    let folders = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    let files = folders.into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    let mut on_path = Vec::from_iter(files.map(|file| file.path()).filter(|path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(NAME.as_bytes()))
    }));
    on_path.sort();
    let mut seen = BTreeSet::new();
    let paths = [own]
        .into_iter()
        .chain(on_path)
        .filter(move |path| path.canonicalize().is_ok_and(|real| seen.insert(real)));
    paths.filter_map(|path| {
        // Up to LLVM 14 only a subcommand takes --version, and from 18 on only the program does.
        let ways = [&["--version"][..], &["merge", "--version"]];
        let release =
            ways.into_iter().find_map(|arguments| release_in(&said_by(&path, arguments), "LLVM"))?;
        Some(Tool { path, release })
    })
}

impl Tool {
    /// `advice` says how else to get it than from the distribution.
    pub fn matching(compiler: &str, release: u32, own: PathBuf, advice: &str) -> Result<Self> {
        let mut others = BTreeSet::new();
        for tool in installed(own) {
            if tool.release == release {
                return Ok(tool);
            }
            others.insert(tool.release);
        }
        let found = match Vec::from_iter(others.iter().map(u32::to_string)).join(" and ") {
            others if others.is_empty() => "there is none".to_owned(),
            others => format!("there is only that of LLVM {others}"),
        };
        bail!(
            "{compiler} needs the {NAME} of LLVM {release}, and {found}. Install the package llvm-{release}{advice}"
        )
    }

    /// It reads what any earlier release wrote.
    pub fn newest() -> Result<Self> {
        let tools = installed(beside_rustc(&said_by("rustc", &["--print", "target-libdir"])));
        tools.max_by_key(|tool| tool.release).with_context(|| {
            format!(
                "reading it takes {NAME}. Run `rustup component add llvm-tools`, or install the package llvm"
            )
        })
    }

    pub fn merge(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.arg("merge");
        command
    }

    /// Returns its standard output.
    pub fn run(&self, command: &mut Command) -> Result<String> {
        let said = command.output().with_context(|| format!("cannot run {}", self.path.display()))?;
        let errors = String::from_utf8_lossy(&said.stderr);
        ensure!(said.status.success(), "{NAME} of LLVM {} says: {}", self.release, reason_in(&errors));
        Ok(String::from_utf8_lossy(&said.stdout).into_owned())
    }
}

/// What follows the file's name in `warning: /tmp/run-1/5.profraw: REASON`, or else all of the text.
fn reason_in(errors: &str) -> &str {
    let after_name = || Some(errors.lines().next()?.split_once(".prof")?.1.split_once(": ")?.1);
    after_name().unwrap_or(errors.trim())
}
