//! The variants of a Cargo project. Each is built in a folder of its own, where Cargo knows what is fresh.

use super::settings::{KEYS, Settings};
use super::{Built, Launch, Variant, reason_in};
use crate::builds::cargo;
use crate::builds::cargo::Project;
use crate::builds::debug_settings::with_debug_information;
use crate::builds::profile_settings::Profile;
use crate::builds::rustflags::Toolchain;
use crate::pgo::llvm::builder::Builder;
use crate::pgo::llvm::runs::Interrupted;
use crate::pgo::llvm::train::{PROGRAM, Plan, train};
use anyhow::{Context, Result, ensure};
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

pub struct Variants {
    pub project: Project,
    /// The baseline first.
    pub plan: Vec<Settings>,
    pub arguments: Vec<OsString>,
}

/// Marks a finished build.
#[derive(Serialize, Deserialize)]
struct Receipt {
    /// What the build depends on, apart from the source, which Cargo watches.
    key: String,
    /// Of a build from nothing.
    seconds: f64,
}

impl Variants {
    pub fn names(&self) -> Vec<String> {
        self.plan.iter().map(|settings| settings.name(&self.plan)).collect()
    }

    pub fn folder(&self) -> PathBuf {
        self.project.folder().join("tune")
    }

    /// An error ends the whole command. PGO trains on what `baseline` runs.
    pub fn build(&self, index: usize, baseline: Option<&Built>, for_profiling: bool) -> Result<Variant> {
        let (settings, profile) = (&self.plan[index], self.project.profile());
        let suffixes = [(settings.pgo, "-pgo"), (for_profiling, "-debug")]
            .map(|(is_on, suffix)| if is_on { suffix } else { "" });
        let folder =
            self.folder().join(format!("{profile}-{}{}", settings.values.join("-"), suffixes.concat()));
        let log = folder.with_extension("log");
        let changed = Vec::from_iter(settings.differing(&self.plan[0]).map(|key| settings.line(key)));
        let mut overrides = Vec::from_iter(changed.iter().map(|line| format!("profile.{profile:?}.{line}")));
        if for_profiling {
            overrides.extend(with_debug_information(profile, &Profile::read(&self.project)?));
        }
        let file = fs::create_dir_all(self.folder()).and_then(|()| File::create(&log));
        let file = file.with_context(|| format!("cannot write to {}", self.folder().display()))?;
        let mut project = self.project.clone();
        project.variant = Some(cargo::Variant { folder, settings: overrides, log: file.into() });
        let built = match self.build_in(project, baseline.filter(|_| settings.pgo)) {
            Err(error) if error.is::<Interrupted>() => return Err(error),
            built => built.map_err(|error| reason_in(&log, &error)),
        };
        let heading = (!changed.is_empty()).then(|| format!("[profile.{profile}]"));
        Ok(Variant {
            name: settings.name(&self.plan),
            built,
            settings: heading.into_iter().chain(changed).collect(),
            is_trained: settings.pgo,
        })
    }

    fn build_in(&self, project: Project, training: Option<&Built>) -> Result<Built> {
        let (folder, started) = (project.folder(), Instant::now());
        let mut key = project.arguments();
        // Another baseline means other source, which needs other counts.
        if let Some(Built { launch, .. }) = training {
            key.extend([launch.text(PROGRAM)?, hex::encode(Md5::digest(fs::read(&launch.words[0])?))]);
        }
        let (key, path) = (key.join(" "), folder.join("receipt.json"));
        let receipt = fs::read(&path)
            .ok()
            .and_then(|bytes| serde_json::from_slice::<Receipt>(&bytes).ok())
            .filter(|receipt| receipt.key == key);
        if receipt.is_none() && folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        let mut command = match training {
            Some(baseline) => trained(project, &baseline.launch, &folder.join("trained.profdata"))?,
            None => project.build(project.cargo(&folder), None)?,
        };
        let file = fs::metadata(command.get_program())?;
        let is_reused =
            receipt.is_some() && file.modified()?.elapsed().is_ok_and(|age| age > started.elapsed());
        let seconds = receipt.map_or(started.elapsed().as_secs_f64(), |receipt| receipt.seconds);
        fs::write(path, serde_json::to_vec(&Receipt { key, seconds })?)?;
        Ok(Built {
            launch: Launch::new(command.args(&self.arguments)),
            bytes: Some(file.len()),
            seconds,
            is_reused,
        })
    }

    /// Of the settings that are varied, but that something else outranks.
    pub fn warnings(&self) -> Result<Vec<String>> {
        let varied = Vec::from_iter(
            self.plan.iter().flat_map(|each| each.differing(&self.plan[0])).map(|key| KEYS[key]),
        );
        let flags = Toolchain::for_project(&mut self.project.clone())?.users_flags;
        let profile = Profile::read(&self.project)?;
        let warnings = KEYS.into_iter().filter(|key| varied.contains(key)).filter_map(|key| {
            let is_flag = flags
                .iter()
                .any(|flag| flag.trim_start_matches("-C").replace('_', "-").split('=').next() == Some(key));
            if is_flag {
                return Some(format!("Your rustflags set {key}, and outrank every variant's."));
            }
            let (name, _) = profile.packages().find(|(_, settings)| settings.get(key).is_some())?;
            Some(format!("The package `{name}` has its own {key}, and keeps it in every variant."))
        });
        Ok(warnings.collect())
    }

    /// The commands that make a variant with PGO, once the project has its settings.
    pub fn training_commands(&self, baseline: &Launch) -> Result<[String; 2]> {
        let (project, file) = (&self.project, "pgo.profdata");
        let (choices, manifest) = (project.choices(), project.request.manifest_flags());
        let run = baseline.text(PROGRAM)?;
        let mut train = vec!["callsite", "pgo", "train"];
        if project.profile() != project.default_profile() {
            train.extend(["--profile", project.profile()]);
        }
        train.extend(choices.iter().map(String::as_str));
        train.extend(["--run", &run, "-o", file]);
        // The training saves the other choices.
        let build = ["callsite", "pgo", "build", file].into_iter().chain(manifest.iter().map(String::as_str));
        Ok([shlex::try_join(train)?, shlex::try_join(build)?])
    }
}

fn trained(project: Project, workload: &Launch, profile: &Path) -> Result<Command> {
    let builder = Builder::of(project)?;
    if !profile.exists() {
        let plan = Plan {
            commands: &[workload.text(PROGRAM)?],
            jobs: 1,
            is_atomic: false,
            earlier: None,
            say: |_| (),
            warn: |_| (),
        };
        fs::write(profile, train(&builder, &plan)?.0)?;
    }
    let optimised = builder.optimised(profile)?;
    ensure!(!optimised.applied.is_ignored, "the compiler did not use the profile");
    optimised.program.context("Cargo built no program")
}

#[test]
fn the_commands_for_pgo_name_the_project_and_the_profile_that_were_timed() {
    let request = cargo::Request {
        manifest_path: Some("workloads/sorter/Cargo.toml".into()),
        program: Some((cargo_metadata::TargetKind::Bench, "sorting".to_owned())),
        profile: Some("release".to_owned()),
        ..Default::default()
    };
    let variants =
        Variants { project: Project::open(request).unwrap(), plan: Vec::new(), arguments: Vec::new() };
    let [train, build] = variants.training_commands(&Launch::new(&Command::new("sorting"))).unwrap();
    assert!(
        train.starts_with("callsite pgo train --profile release --bench sorting --manifest-path "),
        "{train}"
    );
    assert_eq!(build, "callsite pgo build pgo.profdata --manifest-path workloads/sorter/Cargo.toml");
}
