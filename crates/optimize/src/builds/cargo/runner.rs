//! Finds out how Cargo would run a program, by acting as Cargo's runner.
//!
//! Cargo gives a program a working directory, arguments and many environment variables: `CARGO_PKG_*`, `OUT_DIR`,
//! those from build scripts and `[env]`, and a library path. So callsite asks Cargo to run the target, with a runner
//! that only writes all of this down.

use anyhow::{Context, Result, bail};
use cargo_config2::PathAndArgs;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

/// An argument that callsite gives to the target, so that the runner can recognise it.
///
/// A build script that calls `cargo run` inherits the runner, and its program must really run. An environment
/// variable could not tell the two cases apart, because it may be inherited too.
const TARGET_MARKER: &str = "--for-callsite";
/// The field that ends the record of one command.
const END_OF_RECORD: &str = "END";
/// The shell that runs the script changes these variables, so their values are not Cargo's.
const SHELL_VARIABLES: [&str; 4] = ["_", "SHLVL", "PWD", "OLDPWD"];

/// A runner for Cargo that records the target's command and does not run it.
///
/// Its two files have no names. Cargo splits a runner's path at spaces, and their paths under `/proc` have none.
pub struct CapturingRunner {
    _script: File,
    records: File,
    /// The variables that callsite set for Cargo, which the program must not get.
    build_variables: Vec<OsString>,
}

/// Returns a path by which another process can open this file.
fn proc_path(file: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

/// Returns the runner's shell script, which appends one record to `records`.
///
/// A record holds the number of words in the command, the working directory, those words, the environment and
/// `END_OF_RECORD`. A zero byte follows each field.
fn script_text(records: &File) -> String {
    format!(
        r#"case " $* " in *" {TARGET_MARKER} "*) ;; *) exec "$@" ;; esac
{{
  printf '%s\0' "$#" "$(pwd -P)" "$@"
  command -p cat "/proc/$$/environ"
  printf '{END_OF_RECORD}\0'
}} >> {}
"#,
        proc_path(records)
    )
}

impl CapturingRunner {
    /// Makes this the runner of `cargo`, whatever the configuration says.
    ///
    /// This ends Cargo's own arguments with `--`, so no flag may be added to `cargo` afterwards.
    pub fn install(cargo: &mut Command, triple: &str) -> Result<Self> {
        let (mut script, records) = (tempfile::tempfile()?, tempfile::tempfile()?);
        script.write_all(script_text(&records).as_bytes())?;
        let variable = format!("CARGO_TARGET_{}_RUNNER", triple.to_uppercase().replace(['-', '.'], "_"));
        cargo.env(variable, format!("/bin/sh {}", proc_path(&script)));
        cargo.args(["--", TARGET_MARKER]);
        let build_variables = cargo.get_envs().map(|(name, _)| name.to_owned()).collect();
        Ok(Self { _script: script, records, build_variables })
    }

    /// Returns the command that Cargo would have run. Call this once Cargo has exited.
    pub fn captured_command(mut self) -> Result<Command> {
        let mut records = Vec::new();
        self.records.read_to_end(&mut records)?;
        let mut fields = records.split(|byte| *byte == 0).map(OsStr::from_bytes);
        let word_count = fields.next().and_then(|count| count.to_str()?.parse().ok());
        let (Some(word_count @ 1..), Some(folder), Some(program)) =
            (word_count, fields.next(), fields.next())
        else {
            bail!("Cargo did not hand the program to callsite. Name its target triple with --target");
        };
        let mut command = Command::new(Path::new(folder).join(program));
        command.args(fields.by_ref().take(word_count - 1).filter(|argument| *argument != TARGET_MARKER));
        if std::env::current_dir().context("cannot tell the current folder")? != folder {
            command.current_dir(folder);
        }

        let inherited: HashMap<OsString, OsString> = std::env::vars_os().collect();
        for variable in fields.by_ref().take_while(|field| *field != END_OF_RECORD) {
            let mut parts = variable.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
            let (Some(name), Some(value)) = (parts.next(), parts.next()) else { continue };
            let is_inherited = inherited.get(name).is_some_and(|inherited| inherited == value);
            if !is_inherited && self.is_for_program(name) {
                command.env(name, value);
            }
        }
        let has_second_record = fields.any(|field| !field.is_empty());
        if has_second_record {
            bail!("several packages have a target of that name. Pick one with -p");
        }
        Ok(command)
    }

    /// Whether the program should get this variable as the runner saw it.
    fn is_for_program(&self, name: &OsStr) -> bool {
        !self.build_variables.iter().any(|variable| variable == name)
            && !SHELL_VARIABLES.iter().any(|variable| name == *variable)
    }
}

/// Returns a command that starts `command` through `runner`, with the same environment and working directory.
pub fn wrap_in_runner(command: &Command, runner: &PathAndArgs) -> Command {
    let mut wrapped = Command::from(runner);
    wrapped.arg(command.get_program()).args(command.get_args());
    wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if let Some(folder) = command.get_current_dir() {
        wrapped.current_dir(folder);
    }
    wrapped
}
