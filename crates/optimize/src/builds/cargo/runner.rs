//! Finding out how Cargo runs a program, by standing in as its runner.
//!
//! Cargo gives a program a folder, arguments and many variables: `CARGO_PKG_*`, `OUT_DIR`, those of build scripts and
//! `[env]`, and a library path. So callsite has Cargo run the target, with a runner that only writes all this down.

use anyhow::{Context, Result, bail};
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

/// Writes the number of words, the folder, the words and the variables, each with a zero byte after it. A build script
/// that calls `cargo run` itself inherits this runner, and gets its program run.
const SCRIPT: &str = r#"
[ -z "$CARGO_CFG_TARGET_ARCH" ] || exec "$@"
{ printf '%s\0' "$#" "$(pwd -P)" "$@"; command -p cat "/proc/$$/environ"; printf 'END\0'; } >>"#;

/// These differ because a shell stood between Cargo and callsite.
const NOT_CARGOS: [&str; 4] = ["_", "SHLVL", "PWD", "OLDPWD"];

pub struct Runner {
    /// Neither file has a name. Cargo splits a runner's path at spaces, and their paths under `/proc` have none.
    _script: File,
    output: File,
    /// The variables that callsite gave to Cargo, which are not for the program.
    added: Vec<OsString>,
}

fn path_of(file: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

impl Runner {
    /// Makes this the runner of `cargo`, whatever the configuration says.
    pub fn install(cargo: &mut Command, triple: &str) -> Result<Self> {
        let (mut script, output) = (tempfile::tempfile()?, tempfile::tempfile()?);
        writeln!(script, "{SCRIPT}{}", path_of(&output))?;
        let variable = format!("CARGO_TARGET_{}_RUNNER", triple.to_uppercase().replace(['-', '.'], "_"));
        cargo.env(variable, format!("/bin/sh {}", path_of(&script)));
        Ok(Self {
            _script: script,
            output,
            added: cargo.get_envs().map(|(name, _)| name.to_owned()).collect(),
        })
    }

    /// The command that Cargo would have run.
    pub fn command(mut self) -> Result<Command> {
        let mut written = Vec::new();
        self.output.read_to_end(&mut written)?;
        let mut fields = written.split(|byte| *byte == 0).map(OsStr::from_bytes);
        let count = fields.next().and_then(|count| count.to_str()?.parse().ok());
        let (Some(count @ 1..), Some(folder), Some(program)) = (count, fields.next(), fields.next()) else {
            bail!("Cargo did not hand the program to callsite. Name its target triple with --target");
        };
        let mut command = Command::new(Path::new(folder).join(program));
        command.args(fields.by_ref().take(count - 1));
        if std::env::current_dir().context("cannot tell the current folder")? != folder {
            command.current_dir(folder);
        }
        let own: HashMap<OsString, OsString> = std::env::vars_os().collect();
        for variable in fields.by_ref().take_while(|field| *field != "END") {
            let mut parts = variable.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
            let (Some(name), Some(value)) = (parts.next(), parts.next()) else { continue };
            let is_cargos = !self.added.iter().any(|added| added == name)
                && !NOT_CARGOS.iter().any(|other| name == *other);
            if is_cargos && own.get(name).is_none_or(|known| known != value) {
                command.env(name, value);
            }
        }
        if fields.any(|field| !field.is_empty()) {
            bail!("several packages have a target of that name. Pick one with -p");
        }
        Ok(command)
    }
}

/// `command`, started through the `runner` of the user's configuration if there is one.
pub fn through_users_runner(command: Command, runner: Option<cargo_config2::PathAndArgs>) -> Command {
    let Some(runner) = runner else { return command };
    let mut wrapped = Command::from(&runner);
    wrapped.arg(command.get_program()).args(command.get_args());
    wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if let Some(folder) = command.get_current_dir() {
        wrapped.current_dir(folder);
    }
    wrapped
}
