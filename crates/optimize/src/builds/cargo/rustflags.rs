//! Gives rustc extra flags for every crate of a program.
//!
//! Flags in the environment hide the rustflags of the user's configuration, so this looks those up and repeats them.

use super::Project;
use anyhow::{Context, Result};
use callsite_profile::logging::LogError;
use cargo_config2::{Config, Walk};
use std::path::Path;
use std::process::Command;

/// The rustc that Cargo would run for a project, and the flags that the user gives it.
pub struct Toolchain {
    config: Config,
    pub user_flags: Vec<String>,
}

impl Toolchain {
    /// Also makes the project's target triple explicit. Without `--target`, build scripts would get the flags too.
    pub fn for_project(project: &mut Project) -> Result<Self> {
        let (config, triple) = project.config_and_triple()?;
        let user_flags = config.rustflags(&triple)?.unwrap_or_default().flags;
        project.request.triple = Some(triple);
        Ok(Self { config, user_flags })
    }

    /// Returns a warning if Cargo's configuration uses `include`, which the `cargo-config2` crate does not follow.
    pub fn include_warning(&self) -> Option<String> {
        let path = Walk::new(self.config.current_dir()).find(|path| has_include(path))?;
        Some(format!(
            "{} includes other files, and callsite does not read rustflags or a target from them. Give those in RUSTFLAGS and --target.",
            path.display()
        ))
    }

    /// Makes `cargo` pass `flags` to rustc, after the user's own.
    pub fn add_flags(&self, cargo: &mut Command, flags: &[&str]) {
        let all: Vec<&str> =
            self.user_flags.iter().map(String::as_str).chain(flags.iter().copied()).collect();
        cargo.env("CARGO_ENCODED_RUSTFLAGS", all.join("\x1f"));
    }

    /// Runs rustc with these arguments, and returns its standard output.
    pub fn rustc_output(&self, arguments: &[&str]) -> Result<String> {
        let output =
            Command::from(self.config.rustc()).args(arguments).output().context("cannot run rustc")?;
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    }
}

fn has_include(config_file: &Path) -> bool {
    let text = std::fs::read_to_string(config_file).ok_or_log(format_args!("read {}", config_file.display()));
    text.unwrap_or_default().parse::<toml::Table>().is_ok_and(|table| table.contains_key("include"))
}
