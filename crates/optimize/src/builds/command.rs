//! Runs the user's own build command with extra flags for the compiler, and checks that they reached it.

use super::child_output::lossy_lines;
pub use super::compilations::Family;
use super::compilations::{Compilation, CompilerLogs};
use anyhow::{Context, Result, bail, ensure};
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
    /// The compilers that can take the flags, each with the start of what its driver turns the first flag into.
    pub compilers: &'a [(Family, &'a str)],
    /// Lines of the build's output that contain one of these strings are not shown.
    pub hidden_output: &'a [&'a str],
    /// A folder for the logs, and for the raw profiles of any programs that the build itself runs.
    pub scratch: &'a Path,
}

/// What the compiler's logs say about a build that succeeded.
pub struct BuildLog {
    pub family: Family,
    /// The path of the `clang` or `gcc` that the build ran.
    pub driver: PathBuf,
    /// How many files were compiled with the flags.
    pub files: usize,
    /// A warning about files that were compiled without the flags, if there were any.
    pub warning: Option<String>,
    /// The compiler's warnings and remarks, with one line for each.
    pub diagnostics: String,
    /// The folder of the logs, which also has the `.gcno` files of an instrumented build with gcc.
    pub folder: PathBuf,
}

/// Returns the user's value of an environment variable, with those of the `flags` appended that it lacks.
pub fn append_flags(variable: &str, flags: &[&str]) -> String {
    let user_flags = std::env::var(variable).unwrap_or_default();
    let is_new = |flag: &&str| !user_flags.split_whitespace().any(|given| given == *flag);
    let new_flags = Vec::from_iter(flags.iter().copied().filter(is_new));
    format!("{} {}", user_flags.trim(), new_flags.join(" ")).trim_start().to_owned()
}

impl Build<'_> {
    pub fn run(&self) -> Result<BuildLog> {
        let (output_reader, output_writer) = std::io::pipe()?;
        let mut shell = Command::new("sh");
        let logs = CompilerLogs::create(&self.scratch.join("logs"), &mut shell)?;
        shell
            .args(["-c", self.command])
            .envs(FLAG_VARIABLES.map(|variable| (variable, append_flags(variable, self.flags))))
            .env("LLVM_PROFILE_FILE", self.scratch.join("build-%m.profraw"))
            .stdin(Stdio::null())
            .stdout(output_writer.try_clone()?)
            .stderr(output_writer);
        let mut child = shell.spawn().context("cannot run sh")?;
        // The command holds the pipe's writing end, which would keep the output from ever ending.
        drop(shell);
        forward_output(output_reader, self.hidden_output);
        let (status, compilations) = (child.wait()?, logs.compilations());
        // Each compiler refuses the other's flags.
        if let [(family, _)] = self.compilers
            && !status.success()
            && compilations.iter().all(|each| each.family != *family)
        {
            bail!(
                "the build failed before {family} had compiled anything. Only {family} can use this profile, so set CC and CXX"
            );
        }
        ensure!(status.success(), "the build failed");
        ensure!(
            !compilations.is_empty(),
            "gcc and clang compiled nothing. The command must build from clean, as `make -B` does"
        );

        let (with_flag, without_flag): (Vec<_>, Vec<_>) =
            compilations.iter().partition(|each| self.has_flag(each));
        let first = with_flag.first().with_context(|| {
            format!(
                "the build did not pass CFLAGS or CXXFLAGS to {}, which must get {}. If the build's own files set those variables, name them in the command, as in --build 'make -B CFLAGS=\"-O2 $CFLAGS\"'. The single quotes keep your shell from expanding $CFLAGS too early",
                compilations[0].family,
                self.flags[0].split('=').next().unwrap_or_default()
            )
        })?;
        Ok(BuildLog {
            family: first.family,
            driver: first.driver.clone(),
            files: with_flag.len(),
            warning: missing_flag_warning(&without_flag),
            diagnostics: logs.diagnostics(first.family),
            folder: logs.0,
        })
    }

    fn has_flag(&self, compilation: &Compilation) -> bool {
        let mut flags = self.compilers.iter().filter(|(family, _)| *family == compilation.family);
        flags.any(|(_, flag)| compilation.arguments.iter().any(|argument| argument.starts_with(flag)))
    }
}

/// Returns a warning if there are any of these compilations, which did not get the flags.
fn missing_flag_warning(compilations: &[&Compilation]) -> Option<String> {
    let files = BTreeSet::from_iter(compilations.iter().filter_map(|each| each.source_name()));
    let (first, family) = (files.first()?, compilations.first()?.family);
    let others = if files.len() > 1 { format!(" and {} more", files.len() - 1) } else { String::new() };
    Some(format!(
        "The build did not pass CFLAGS or CXXFLAGS to {family} for {first}{others}, so PGO leaves that code out. Make the --build command use them for every file."
    ))
}

/// Copies a build's output to standard error, without the lines that contain one of the `hidden` strings.
fn forward_output(output: impl Read, hidden: &[&str]) {
    // The include stack and gcc's "In function" come before a diagnostic, so they wait here to be shown or hidden with it.
    let mut include_stack = String::new();
    for line in lossy_lines(output) {
        if line.starts_with("In file included from ") || line.contains(": In ") && line.ends_with(':') {
            include_stack.extend([&line, "\n"]);
            continue;
        }
        if !hidden.iter().any(|text| line.contains(text)) {
            anstream::eprintln!("{include_stack}{line}");
        }
        include_stack.clear();
    }
}
