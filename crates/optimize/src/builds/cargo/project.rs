//! A Cargo workspace with one of its targets selected, and the flags that name that target.

use super::{Request, cargo_program, target_selection};
use anyhow::{Context, Result, anyhow, bail};
use cargo_config2::Config;
use cargo_metadata::{Metadata, MetadataCommand, PackageId, TargetKind};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A Cargo workspace, and the one target in it that callsite builds and runs.
#[derive(Clone)]
pub struct Project {
    metadata: Metadata,
    pub request: Request,
    target_kind: TargetKind,
    target_name: String,
    /// Changes to the project's own settings, which `tune` makes for each variant.
    pub overrides: Option<Overrides>,
    /// The folder to build in, for a copy of a project that must not share the folder of the original.
    pub(super) own_build_folder: Option<PathBuf>,
}

/// Makes a build use other settings, another folder and a log file.
#[derive(Clone)]
pub struct Overrides {
    pub build_folder: PathBuf,
    /// Each of these `KEY = VALUE` lines goes to Cargo with `--config`.
    pub config: Vec<String>,
    /// The file that receives Cargo's standard error and the compiler's diagnostics.
    pub log: Arc<File>,
}

impl Project {
    /// Reads the workspace with `cargo metadata`, and selects the target that `request` means.
    pub fn open(mut request: Request) -> Result<Self> {
        let metadata = read_metadata(&request)?;
        let (target_kind, target_name) = target_selection::select(&metadata, &mut request)?;
        Ok(Self { metadata, request, target_kind, target_name, overrides: None, own_build_folder: None })
    }

    /// Returns the kind and name of the selected target.
    pub fn target(&self) -> (TargetKind, String) {
        (self.target_kind.clone(), self.target_name.clone())
    }

    pub fn is_benchmark(&self) -> bool {
        self.target_kind == TargetKind::Bench
    }

    fn runs_unit_tests(&self) -> bool {
        self.target_kind == TargetKind::Lib || self.request.unit_tests
    }

    pub(super) fn is_workspace_member(&self, package: &PackageId) -> bool {
        self.metadata.workspace_members.contains(package)
    }

    /// Returns the name of the Cargo profile to build with.
    pub fn profile_name(&self) -> &str {
        self.request.profile.as_deref().unwrap_or(self.default_profile_name())
    }

    pub fn default_profile_name(&self) -> &'static str {
        if self.is_benchmark() { "bench" } else { "release" }
    }

    pub(super) fn workspace_root(&self) -> &Path {
        self.metadata.workspace_root.as_std_path()
    }

    /// Reads the workspace's root `Cargo.toml`, which is the only manifest whose profiles count.
    pub(super) fn read_root_manifest(&self) -> Result<String> {
        Ok(std::fs::read_to_string(self.metadata.workspace_root.join("Cargo.toml"))?)
    }

    /// Returns the folder that callsite builds in. Building in Cargo's own would replace the user's binaries.
    pub fn build_folder(&self) -> PathBuf {
        match &self.overrides {
            Some(overrides) => overrides.build_folder.clone(),
            None => self
                .own_build_folder
                .clone()
                .unwrap_or_else(|| self.metadata.target_directory.join("callsite").into()),
        }
    }

    /// Loads Cargo's configuration, and returns it with the target triple to build for.
    pub(super) fn config_and_triple(&self) -> Result<(Config, String)> {
        let config = Config::load().context("cannot read Cargo's configuration")?;
        let triple = match &config.build_target_for_cli(&self.request.triple)?[..] {
            [triple] if triple != "host-tuple" => triple.clone(),
            [] | [_] => config.host_triple()?.to_owned(),
            _ => bail!("Cargo's configuration names several targets. Pick one with --target"),
        };
        Ok((config, triple))
    }

    /// Returns the Cargo subcommand that runs the target.
    pub(super) fn run_subcommand(&self) -> &'static str {
        if self.is_benchmark() {
            "bench"
        } else if self.target_kind == TargetKind::Test || self.runs_unit_tests() {
            "test"
        } else {
            "run"
        }
    }

    /// Returns the arguments with which `cargo` builds the target and does not run it.
    pub fn build_arguments(&self) -> Vec<String> {
        let subcommand: &[&str] = if self.runs_unit_tests() { &["test", "--no-run"] } else { &["build"] };
        let mut arguments: Vec<String> = subcommand.iter().map(|word| word.to_string()).collect();
        arguments.extend(["--profile".to_owned(), self.profile_name().to_owned()]);
        arguments.extend(self.cargo_target_flags());
        arguments
    }

    /// Returns the flags with which a callsite command selects the same target. They leave out the Cargo profile.
    pub fn callsite_target_flags(&self) -> Vec<String> {
        let mut flags = self.cargo_target_flags();
        if self.request.unit_tests {
            flags.push("--unit-tests".to_owned());
        }
        flags
    }

    /// Returns the flags with which Cargo selects the target.
    pub(super) fn cargo_target_flags(&self) -> Vec<String> {
        let mut flags = self.request.package_flags();
        flags.push(format!("--{}", self.target_kind));
        if self.target_kind != TargetKind::Lib {
            flags.push(self.target_name.clone());
        }
        flags.extend(self.request.dependency_flags());
        flags
    }
}

fn read_metadata(request: &Request) -> Result<Metadata> {
    let mut command = MetadataCommand::new();
    command.cargo_path(cargo_program()).no_deps();
    if let Some(path) = &request.manifest_path {
        command.manifest_path(path);
    }
    command.exec().map_err(|error| match error {
        cargo_metadata::Error::CargoMetadata { stderr } => anyhow!(
            "Cargo cannot read the project: {}\nRun this in a Cargo project, or name one with --manifest-path",
            stderr.trim().trim_start_matches("error: ")
        ),
        cargo_metadata::Error::Io(error) => {
            anyhow!("cannot run cargo ({error}). Install Rust, or use `callsite record`")
        }
        error => error.into(),
    })
}
