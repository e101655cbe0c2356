//! Running the user's own build command with more flags for clang, and learning what clang did from
//! its logs, which hold whatever the build does with its output.

use super::child_output::{lines, said_in};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub const VARIABLES: [&str; 3] = ["CFLAGS", "CXXFLAGS", "LDFLAGS"];

pub struct Build<'a> {
    /// For `sh`.
    pub command: &'a str,
    /// The first is the one that must reach the compiler. All go after the user's own.
    pub flags: &'a [&'a str],
    /// Lines of output that hold one of these are not shown.
    pub hidden: &'a [&'a str],
    /// A folder for the logs, and for the counts of programs that the build itself runs.
    pub scratch: &'a Path,
}

pub struct Built {
    pub clang: PathBuf,
    pub warning: Option<String>,
    /// Its warnings and remarks, as XML.
    pub diagnostics: String,
}

/// The user's flags in this variable, then these.
pub fn with_flags(variable: &str, flags: &[&str]) -> String {
    let users = std::env::var(variable).unwrap_or_default();
    [users.trim(), &flags.join(" ")].join(" ").trim_start().to_owned()
}

impl Build<'_> {
    /// `evidence` is what the first flag becomes among the arguments of clang's compiler proper.
    pub fn run(&self, evidence: &str) -> Result<Built> {
        let [commands, diagnostics] = ["commands", "diagnostics"].map(|name| self.scratch.join(name));
        let (said, saying) = std::io::pipe()?;
        let mut child = Command::new("sh")
            .args(["-c", self.command])
            .envs(VARIABLES.map(|variable| (variable, with_flags(variable, self.flags))))
            .envs([("CC_PRINT_OPTIONS", "1"), ("CC_LOG_DIAGNOSTICS", "1"), ("CCACHE_DISABLE", "1")])
            .envs([("CC_PRINT_OPTIONS_FILE", &commands), ("CC_LOG_DIAGNOSTICS_FILE", &diagnostics)])
            .env("LLVM_PROFILE_FILE", self.scratch.join("build-%m.profraw"))
            .stdin(Stdio::null())
            .stdout(saying.try_clone()?)
            .stderr(saying)
            .spawn()
            .context("cannot run sh")?;
        pass_on(said, self.hidden);
        ensure!(child.wait()?.success(), "the build failed");

        let commands = said_in(&commands);
        let compilations = Vec::from_iter(commands.lines().filter(|line| line.contains("\"-cc1\"")));
        ensure!(
            !compilations.is_empty(),
            "clang compiled nothing. The command must build from clean, as `make -B` does, and with clang: set CC and CXX"
        );
        let with_flag = compilations.iter().find(|line| line.contains(evidence)).with_context(|| {
            format!(
                "the build did not pass CFLAGS or CXXFLAGS to clang. If its own files set them, name them in the command, as in --build 'make -B CFLAGS=\"-O2 $CFLAGS\"'. Single quotes keep your shell from filling them in, and {} must reach clang",
                self.flags[0]
            )
        })?;
        Ok(Built {
            clang: shlex::Shlex::new(with_flag).next().unwrap_or_default().into(),
            warning: unflagged_warning(&compilations, evidence),
            diagnostics: said_in(&diagnostics),
        })
    }
}

/// Of the files that were compiled to code without the flag.
fn unflagged_warning(compilations: &[&str], evidence: &str) -> Option<String> {
    let unflagged = compilations.iter().filter(|line| !line.contains(evidence) && line.contains("\"-emit-"));
    let file = |line: &&str| shlex::Shlex::new(line).skip_while(|word| word != "-main-file-name").nth(1);
    let files = BTreeSet::from_iter(unflagged.filter_map(file));
    let first = files.first()?;
    let others = if files.len() > 1 { format!(" and {} more", files.len() - 1) } else { String::new() };
    Some(format!(
        "The build did not pass CFLAGS or CXXFLAGS to clang for {first}{others}, so PGO leaves that code out."
    ))
}

fn pass_on(said: impl Read, hidden: &[&str]) {
    // These come before the message that they belong to.
    let mut includes = String::new();
    for line in lines(said) {
        if line.starts_with("In file included from ") {
            includes.extend([&line, "\n"]);
            continue;
        }
        if !hidden.iter().any(|part| line.contains(part)) {
            anstream::eprintln!("{includes}{line}");
        }
        includes.clear();
    }
}
