//! Builds the variants of a Cargo project. Each has its own target folder, so Cargo knows which are up to date.

use super::pgo::PgoKind;
use super::settings::{KEYS, Settings};
use super::{BASELINE, Build, Launch, Variant, describe_build_failure};
use crate::builds::cargo::profile::CargoProfile;
use crate::builds::cargo::rustflags::Toolchain;
use crate::builds::cargo::{Overrides, Project, debug_info};
use crate::pgo::training::BIN_PLACEHOLDER;
use crate::pgo::training::runs::Interrupted;
use anyhow::{Context, Result};
use callsite_profile::logging::LogError;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Instant;

pub struct CargoVariants {
    pub project: Project,
    /// The settings of each variant, the baseline first.
    pub plan: Vec<Settings>,
    /// The arguments for the program.
    pub arguments: Vec<OsString>,
}

/// A file in a variant's folder that marks a finished build.
#[derive(Serialize, Deserialize)]
struct Stamp {
    /// What the build depends on, apart from the source, which Cargo tracks.
    key: String,
    /// How long the clean build took.
    seconds: f64,
}

impl Stamp {
    const FILE: &str = "receipt.json";

    /// Reads the stamp in `folder`, if there is one for this key.
    fn read(folder: &Path, key: &str) -> Option<Self> {
        let path = folder.join(Self::FILE);
        let bytes = fs::read(&path).ok()?;
        let stamp: Self =
            serde_json::from_slice(&bytes).ok_or_log(format_args!("parse {}", path.display()))?;
        (stamp.key == key).then_some(stamp)
    }

    fn write(&self, folder: &Path) -> Result<()> {
        Ok(fs::write(folder.join(Self::FILE), serde_json::to_vec(self)?)?)
    }
}

impl CargoVariants {
    pub fn names(&self) -> Vec<String> {
        self.plan.iter().map(|settings| settings.name(&self.plan)).collect()
    }

    /// Returns the folder that holds the folders and logs of all variants.
    pub fn folder(&self) -> PathBuf {
        self.project.build_folder().join("tune")
    }

    /// Builds one variant. A variant with PGO is trained on the command that runs `baseline`.
    ///
    /// A failed build is returned inside the `Variant`. An `Err` means that `tune` cannot go on.
    pub fn build(&self, index: usize, baseline: Option<&Build>, with_debug_info: bool) -> Result<Variant> {
        let (settings, profile) = (&self.plan[index], self.project.profile_name());
        let mut folder_name = format!("{profile}-{}", settings.values.join("-"));
        if let Some(kind) = settings.pgo {
            folder_name += &format!("-{}", kind.name());
        }
        if with_debug_info {
            folder_name += "-debug";
        }
        let build_folder = self.folder().join(folder_name);

        let mut manifest_lines: Vec<String> =
            settings.differing_keys(&self.plan[BASELINE]).map(|key| settings.toml_line(key)).collect();
        let mut config: Vec<String> =
            manifest_lines.iter().map(|line| format!("profile.{profile:?}.{line}")).collect();
        if with_debug_info {
            config.extend(debug_info::config_settings(profile, &CargoProfile::read(&self.project)?));
        }
        if !manifest_lines.is_empty() {
            manifest_lines.insert(0, format!("[profile.{profile}]"));
        }

        let log_path = build_folder.with_extension("log");
        let log = fs::create_dir_all(self.folder())
            .and_then(|()| File::create(&log_path))
            .with_context(|| format!("cannot write to {}", self.folder().display()))?;
        let mut project = self.project.clone();
        project.overrides = Some(Overrides { build_folder, config, log: log.into() });
        let workload = settings.pgo.zip(baseline.map(|baseline| &baseline.launch));
        let build = match self.build_project(project, workload) {
            Ok(build) => Ok(build),
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => Err(describe_build_failure(&log_path, &error)),
        };
        Ok(Variant { name: settings.name(&self.plan), build, manifest_lines, pgo: settings.pgo })
    }

    /// Builds a project that has a variant's overrides. If there is a `workload`, it does so with that kind of PGO.
    fn build_project(&self, project: Project, workload: Option<(PgoKind, &Launch)>) -> Result<Build> {
        let (folder, started) = (project.build_folder(), Instant::now());
        let mut key = project.build_arguments();
        if let Some((_, workload)) = workload {
            // If the baseline's binary has changed, so has the source, and the training must be repeated.
            let binary_digest = hex::encode(Md5::digest(fs::read(workload.program())?));
            key.extend([workload.shell_text(BIN_PLACEHOLDER)?, binary_digest]);
        }
        let key = key.join(" ");
        let stamp = Stamp::read(&folder, &key);
        // What an unfinished or different build left behind would make this one look faster than a clean build.
        if stamp.is_none() && folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        let mut command = match workload {
            Some((kind, workload)) => kind.build(project, workload)?,
            None => project.build(project.cargo_command(&folder), None)?,
        };

        let binary = fs::metadata(command.get_program())?;
        let is_reused =
            stamp.is_some() && binary.modified()?.elapsed().is_ok_and(|age| age > started.elapsed());
        let seconds = stamp.map_or(started.elapsed().as_secs_f64(), |stamp| stamp.seconds);
        Stamp { key, seconds }.write(&folder)?;
        command.args(&self.arguments);
        Ok(Build { launch: Launch::new(&command), bytes: Some(binary.len()), seconds, is_reused })
    }

    /// Returns a warning for each setting that is varied, but that rustflags or a package's own setting overrides.
    pub fn override_warnings(&self) -> Result<Vec<String>> {
        let rustflags = Toolchain::for_project(&mut self.project.clone())?.user_flags;
        let profile = CargoProfile::read(&self.project)?;
        let mut warnings = Vec::new();
        for key in Settings::varied_keys(&self.plan).map(|key| KEYS[key]) {
            let sets_key = |flag: &String| {
                flag.trim_start_matches("-C").replace('_', "-").split('=').next() == Some(key)
            };
            if rustflags.iter().any(sets_key) {
                warnings.push(format!(
                    "Your rustflags set {key}, which overrides the value of every variant. Remove it from them to tune it."
                ));
            } else if let Some((name, _)) =
                profile.package_overrides().find(|(_, table)| table.get(key).is_some())
            {
                warnings.push(format!(
                    "The package `{name}` has its own {key}, and keeps it in every variant. Remove that setting to tune it too."
                ));
            }
        }
        Ok(warnings)
    }
}
