//! Giving rustc more flags for every crate of a program. `RUSTFLAGS` hides the flags of the user's
//! configuration, so those are looked up and given again.

use super::cargo::Project;
use anyhow::{Context, Result};
use cargo_config2::{Config, Walk};
use std::path::PathBuf;
use std::process::Command;

pub struct Toolchain {
    config: Config,
    pub users_flags: Vec<String>,
}

impl Toolchain {
    /// Gives the project a target, without which its build scripts would get the flags too.
    pub fn for_project(project: &mut Project) -> Result<Self> {
        let (config, triple) = project.configuration()?;
        let users_flags = config.rustflags(&triple)?.unwrap_or_default().flags;
        project.request.triple = Some(triple);
        Ok(Self { config, users_flags })
    }

    /// The crate that reads the configuration does not follow `include`.
    pub fn warning(&self) -> Option<String> {
        let includes = |path: &PathBuf| {
            let text = std::fs::read_to_string(path).unwrap_or_default();
            text.parse::<toml::Table>().is_ok_and(|table| table.contains_key("include"))
        };
        let path = Walk::new(self.config.current_dir()).find(includes)?;
        Some(format!(
            "{} includes other files, whose rustflags and target are not used here. Give those in RUSTFLAGS and --target.",
            path.display()
        ))
    }

    pub fn add_flags(&self, cargo: &mut Command, flags: &[&str]) {
        let all = Vec::from_iter(self.users_flags.iter().map(String::as_str).chain(flags.iter().copied()));
        cargo.env("CARGO_ENCODED_RUSTFLAGS", all.join("\x1f"));
    }

    /// What rustc prints for these arguments.
    pub fn ask(&self, arguments: &[&str]) -> Result<String> {
        let said = Command::from(self.config.rustc()).args(arguments).output().context("cannot run rustc")?;
        Ok(String::from_utf8_lossy(&said.stdout).trim_end().to_owned())
    }
}
