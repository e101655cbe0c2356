//! Runs the user's own build command with extra flags for clang.
//!
//! callsite learns what clang did from clang's own log files, which are written even if the build hides its output.

use super::child_output::{lossy_lines, read_log};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The environment variables through which a build gets the extra flags.
pub const FLAG_VARIABLES: [&str; 3] = ["CFLAGS", "CXXFLAGS", "LDFLAGS"];

/// One run of the user's build command.
pub struct Build<'a> {
    /// The shell command that builds the project.
    pub command: &'a str,
    /// The flags to add after the user's own. The build fails unless the first of them reaches the compiler.
    pub flags: &'a [&'a str],
    /// What clang's driver turns the first flag into, among the arguments of `clang -cc1`.
    pub cc1_flag: &'a str,
    /// Lines of the build's output that contain one of these strings are not shown.
    pub hidden_output: &'a [&'a str],
    /// A folder for the logs, and for the raw profiles of any programs that the build itself runs.
    pub scratch: &'a Path,
}

/// What clang's logs say about a build that succeeded.
pub struct BuildLog {
    /// The path of the clang that the build ran.
    pub clang: PathBuf,
    /// A warning about files that were compiled without the flags, if there were any.
    pub warning: Option<String>,
    /// clang's warnings and remarks, as XML.
    pub diagnostics: String,
}

/// Returns the user's value of an environment variable, with `flags` appended.
pub fn append_flags(variable: &str, flags: &[&str]) -> String {
    let user_flags = std::env::var(variable).unwrap_or_default();
    format!("{} {}", user_flags.trim(), flags.join(" ")).trim_start().to_owned()
}

impl Build<'_> {
    pub fn run(&self) -> Result<BuildLog> {
        let (command_log, diagnostic_log) = (self.scratch.join("commands"), self.scratch.join("diagnostics"));
        let (output_reader, output_writer) = std::io::pipe()?;
        let mut child = Command::new("sh")
            .args(["-c", self.command])
            .envs(FLAG_VARIABLES.map(|variable| (variable, append_flags(variable, self.flags))))
            .envs([("CC_PRINT_OPTIONS", "1"), ("CC_LOG_DIAGNOSTICS", "1"), ("CCACHE_DISABLE", "1")])
            .envs([("CC_PRINT_OPTIONS_FILE", &command_log), ("CC_LOG_DIAGNOSTICS_FILE", &diagnostic_log)])
            .env("LLVM_PROFILE_FILE", self.scratch.join("build-%m.profraw"))
            .stdin(Stdio::null())
            .stdout(output_writer.try_clone()?)
            .stderr(output_writer)
            .spawn()
            .context("cannot run sh")?;
        forward_output(output_reader, self.hidden_output);
        ensure!(child.wait()?.success(), "the build failed");

        let commands = read_log(&command_log);
        let compilations: Vec<&str> = commands.lines().filter(|line| line.contains("\"-cc1\"")).collect();
        ensure!(
            !compilations.is_empty(),
            "clang compiled nothing. The command must build from clean, as `make -B` does, and it must use clang: set CC and CXX"
        );
        let with_flag = compilations.iter().find(|line| line.contains(self.cc1_flag)).with_context(|| {
            format!(
                "the build did not pass CFLAGS or CXXFLAGS to clang, which must get {}. If the build's own files set those variables, name them in the command, as in --build 'make -B CFLAGS=\"-O2 $CFLAGS\"'. The single quotes keep your shell from expanding $CFLAGS too early",
                self.flags[0]
            )
        })?;
        Ok(BuildLog {
            clang: shlex::Shlex::new(with_flag).next().unwrap_or_default().into(),
            warning: missing_flag_warning(&compilations, self.cc1_flag),
            diagnostics: read_log(&diagnostic_log),
        })
    }
}

/// Returns a warning if any of these `clang -cc1` command lines generated code without `cc1_flag`.
fn missing_flag_warning(compilations: &[&str], cc1_flag: &str) -> Option<String> {
    let mut files = BTreeSet::new();
    for line in compilations {
        if line.contains("\"-emit-") && !line.contains(cc1_flag) {
            files.extend(shlex::Shlex::new(line).skip_while(|word| word != "-main-file-name").nth(1));
        }
    }
    let first = files.first()?;
    let others = if files.len() > 1 { format!(" and {} more", files.len() - 1) } else { String::new() };
    Some(format!(
        "The build did not pass CFLAGS or CXXFLAGS to clang for {first}{others}, so PGO leaves that code out. Make the --build command use them for every file."
    ))
}

/// Copies a build's output to standard error, without the lines that contain one of the `hidden` strings.
fn forward_output(output: impl Read, hidden: &[&str]) {
    // clang prints the include stack before a diagnostic, so it waits here to be shown or hidden with it.
    let mut include_stack = String::new();
    for line in lossy_lines(output) {
        if line.starts_with("In file included from ") {
            include_stack.extend([&line, "\n"]);
            continue;
        }
        if !hidden.iter().any(|text| line.contains(text)) {
            anstream::eprintln!("{include_stack}{line}");
        }
        include_stack.clear();
    }
}
