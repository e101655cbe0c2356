//! `callsite cargo`.

use super::cargo_target::CargoTarget;
use super::fail_below;
use super::fail_below::FailBelow;
use super::record::Recording;
use super::{output, verify};
use callsite_optimize::builds::cargo::Project;
use callsite_optimize::builds::{criterion, profiled};
use callsite_record::Target;
use std::{ffi::OsString, process::ExitCode};

/// Build a Cargo project's release profile with debug information, and record it
#[derive(clap::Args)]
#[command(after_help = "Example: callsite cargo --bin server -- --port 8080")]
#[command(mut_arg(fail_below::ID, |arg| arg
    .default_value(verify::LEAST_SAME_PERCENT)
    .requires("verify")
    .help("With --verify, exit with 1 if less of the cost than this ran in the same code")))]
pub struct Args {
    /// Keep the compiler's remarks on inlining and vectorising, for `callsite remarks`
    #[arg(long)]
    remarks: bool,
    /// Also build the untouched release binary, and check that it has the code that was profiled
    #[arg(long)]
    verify: bool,
    #[command(flatten)]
    fail_below: FailBelow,
    /// Arguments for the program
    #[arg(last = true)]
    args: Vec<OsString>,
    #[command(flatten)]
    recording: Recording,
    #[command(flatten)]
    target: CargoTarget,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.recording.check(&self.args)?;
        let project = Project::open(self.target.request())?;
        let (mut command, remarks) = profiled::build(&project, self.remarks)?;
        let untouched = || project.build(project.cargo(&project.folder().join("shipped")), None);
        let shipped = self.verify.then(untouched).transpose()?;
        command.args(&self.args);
        if project.is_benchmark() && criterion::takes_profile_time(command.get_program().as_ref(), &self.args)
        {
            command.args(criterion::PROFILE_TIME);
            output::note(&format!(
                "Passing {} to criterion, so that its statistics stay out of the profile.",
                criterion::PROFILE_TIME.join(" ")
            ));
        }
        self.recording.run(Target::command(project.with_runner(command)?), remarks.as_slice(), |profile| {
            shipped.map_or(Ok(()), |shipped| {
                verify::after_recording(profile, shipped.get_program().as_ref(), &self.fail_below)
            })
        })
    }
}
