//! Builds the variants of a Cargo project that use PGO. Each is trained on the work that is timed.

use super::Launch;
use crate::builds::cargo::rustflags::Toolchain;
use crate::builds::cargo::{Project, for_profiling};
use crate::interleave;
use crate::pgo::bolt::Bolt;
use crate::pgo::building::{BuildReport, Builder, sampled};
use crate::pgo::training::{BIN_PLACEHOLDER, TrainOptions, train};
use anyhow::{Context, Result, bail, ensure};
use callsite_analysis::reports::branches::BranchSummary;
use callsite_analysis::reports::exports::line_counts::line_counts;
use callsite_analysis::{Query, Selection};
use callsite_profile::file::Output;
use callsite_profile::{Profile, merge};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

const EMIT_RELOCATIONS: &str = "-Clink-arg=-Wl,--emit-relocs";
/// The time of a training does not matter. With ptrace alone, even a very short run gets bursts.
const RECORD_OPTIONS: [&str; 7] =
    ["--branches", "--branch-overhead", "100", "--sampler", "ptrace", "-F", "999"];
/// The work is recorded again until its branch records are enough for PGO, but not after this time.
const MAX_RECORDING_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum PgoKind {
    /// Build with the counters of an instrumented build
    Instrumented,
    /// Build with the branch records of a recording
    Sampled,
    /// Rewrite the binary with BOLT, by the branch records of a recording
    Bolt,
}

impl PgoKind {
    /// The word that a variant of this kind has in its name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Instrumented => "pgo",
            Self::Sampled => "sampled-pgo",
            Self::Bolt => "bolt",
        }
    }

    /// Returns the `wanted` kinds, and fails if a tool for one is missing. If none is wanted in particular, it returns all
    /// that have their tools, and gives `note` the reason for leaving out each other one.
    pub fn usable(wanted: &[Self], project: &Project, note: fn(&str)) -> Result<Vec<Self>> {
        let mut kinds = Vec::new();
        for kind in [Self::Instrumented, Self::Sampled, Self::Bolt] {
            match (kind.check_tools(project), wanted.contains(&kind)) {
                (_, false) if !wanted.is_empty() => {}
                (Ok(()), _) => kinds.push(kind),
                (Err(error), true) => bail!("cannot try {}: {error:#}", kind.name()),
                (Err(error), false) => note(&format!("Leaving out {}, because {error:#}.", kind.name())),
            }
        }
        Ok(kinds)
    }

    fn check_tools(self, project: &Project) -> Result<()> {
        match self {
            Self::Instrumented => Ok(()),
            Self::Sampled => sampled::rustc_option(&Toolchain::for_project(&mut project.clone())?)
                .map(drop)
                .context("only rustc 1.100 or a nightly one can use a recording"),
            Self::Bolt => Bolt::find().map(drop),
        }
    }

    /// Returns the command that runs the optimised program. A training that is in the project's build folder is used again.
    pub(super) fn build(self, project: Project, workload: &Launch) -> Result<Command> {
        match self {
            Self::Instrumented => build_instrumented(project, workload),
            Self::Sampled => build_sampled(project, workload),
            Self::Bolt => build_with_bolt(project, workload),
        }
    }

    /// Returns the commands that reproduce a variant of this kind.
    ///
    /// They assume that the variant's other settings have been pasted into the manifest.
    pub(super) fn commands(self, project: &Project, workload: &Launch) -> Result<Vec<String>> {
        let mut target = project.callsite_target_flags();
        if project.profile_name() != project.default_profile_name() {
            target.splice(..0, ["--profile".to_owned(), project.profile_name().to_owned()]);
        }
        let join = |words: Vec<String>| anyhow::Ok(shlex::try_join(words.iter().map(String::as_str))?);
        let (target, manifest) = (join(target)?, join(project.request.manifest_flags())?);
        let record = format!("callsite cargo --branches {target} --");
        Ok(match self {
            Self::Instrumented => {
                let run = join(vec![workload.shell_text(BIN_PLACEHOLDER)?])?;
                // `pgo build` needs only the manifest, because the training saves the other options.
                let build = format!("callsite pgo build pgo.profdata {manifest}");
                vec![
                    format!("callsite pgo train {target} --run {run} -o pgo.profdata"),
                    build.trim_end().to_owned(),
                ]
            }
            Self::Sampled => vec![
                workload.with_arguments(&record)?,
                format!("callsite pgo build profile.callsite {target}"),
            ],
            Self::Bolt => {
                // The workload's program is in `tune/VARIANT` below the folder that `callsite cargo` builds in.
                let (program, folder) = (Path::new(workload.program()), project.build_folder());
                let binary = folder.join(PathBuf::from_iter(program.strip_prefix(&folder)?.iter().skip(2)));
                let name = program.file_name().unwrap_or_default();
                let [binary, name] =
                    [binary.as_os_str(), name].map(|path| path.to_string_lossy().into_owned());
                vec![
                    workload
                        .with_arguments(&format!("RUSTFLAGS=\"$RUSTFLAGS {EMIT_RELOCATIONS}\" {record}"))?,
                    format!("callsite pgo bolt {}", join(vec![binary, "-o".to_owned(), name + ".bolt"])?),
                ]
            }
        })
    }
}

fn build_instrumented(project: Project, workload: &Launch) -> Result<Command> {
    let profile = project.build_folder().join("trained.profdata");
    let builder = Builder::cargo(project)?;
    if !profile.exists() {
        let options = TrainOptions {
            commands: &[workload.shell_text(BIN_PLACEHOLDER)?],
            jobs: 1,
            atomic_counters: false,
            add_to: None,
            note: |_| (),
            warn: |warning| log::debug!("the training for a variant warned: {warning}"),
        };
        std::fs::write(&profile, train(&builder, &options)?.0)?;
    }
    program_of(builder.build_trained(&profile)?)
}

fn build_sampled(project: Project, workload: &Launch) -> Result<Command> {
    let (plain, _) = for_profiling::build(&project, false)?;
    let profile = recording(&project, &workload.with_program(plain.get_program()))?;
    let counts = line_counts(&Selection::new(&profile, &Query::default())?)?.body;
    program_of(sampled::build(
        &Builder::cargo_as_recorded(project)?,
        &counts,
        &[plain.get_program().as_ref()],
    )?)
}

fn build_with_bolt(mut project: Project, workload: &Launch) -> Result<Command> {
    let toolchain = Toolchain::for_project(&mut project)?;
    let mut cargo = project.cargo_command(&project.build_folder());
    toolchain.add_flags(&mut cargo, &[EMIT_RELOCATIONS, "-Cstrip=none"]);
    let plain = project.build(cargo, None)?;
    let (binary, rewritten) =
        (Path::new(plain.get_program()), Path::new(plain.get_program()).with_extension("bolt"));
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    if modified(&rewritten) < modified(binary) {
        let profile = recording(&project, &workload.with_program(binary.as_ref()))?;
        Bolt::find()?.rewrite(&Selection::new(&profile, &Query::default())?, binary, &rewritten, &[])?;
    }
    Launch::new(&plain).with_program(rewritten.as_ref()).command(&[])
}

fn program_of(report: BuildReport) -> Result<Command> {
    ensure!(!report.profile_use.is_ignored, "the compiler did not use the profile");
    report.program.context("Cargo built no program")
}

/// Records the branches of `workload`, unless the project's build folder has a recording already.
fn recording(project: &Project, workload: &Launch) -> Result<Profile> {
    let (path, folder) = (project.build_folder().join("trained.callsite"), tempfile::tempdir()?);
    if path.exists() {
        return interleave::load(&path);
    }
    let (started, run_path) = (Instant::now(), folder.path().join("run"));
    let record = || {
        let stderr_tail = interleave::record_once(workload, &RECORD_OPTIONS.map(Into::into), &run_path)?;
        let run = interleave::load(&run_path)?;
        ensure!(!run.recording.metadata.has_failed_run(), "the training failed: {stderr_tail}");
        Ok(run)
    };
    let mut profile = record()?;
    while started.elapsed() < MAX_RECORDING_TIME
        && BranchSummary::of(&profile.recording).is_some_and(|summary| !summary.enough_for_pgo)
    {
        profile = merge([Ok(profile), record()])?;
    }
    Output::save(&path, &profile)?;
    Ok(profile)
}

#[test]
fn the_commands_for_pgo_name_the_project_and_the_profile_that_were_timed() {
    let manifest = Path::new("workloads/sorter/Cargo.toml");
    let request = crate::builds::cargo::Request {
        manifest_path: Some(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(manifest)),
        program: Some((cargo_metadata::TargetKind::Bench, "sorting".to_owned())),
        profile: Some("release".to_owned()),
        ..Default::default()
    };
    let mut project = Project::open(request).unwrap();
    // This is the path as a user in the repository's root would type it.
    project.request.manifest_path = Some(manifest.into());
    let commands = PgoKind::Instrumented.commands(&project, &Launch::new(&Command::new("sorting"))).unwrap();
    let [train, build] = &commands[..] else { panic!("{commands:?}") };
    assert!(
        train.starts_with("callsite pgo train --profile release --bench sorting --manifest-path "),
        "{train}"
    );
    assert_eq!(build, "callsite pgo build pgo.profdata --manifest-path workloads/sorter/Cargo.toml");
}
