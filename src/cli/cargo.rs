//! The `callsite cargo` command, which builds a Cargo project and records it.

use super::cargo_target::CargoTarget;
use super::fail_below;
use super::fail_below::FailBelow;
use super::record::Recording;
use super::{output, verify};
use callsite_optimize::builds::cargo::{Project, criterion, for_profiling};
use callsite_record::Target;
use std::{ffi::OsString, process::ExitCode};

/// Build a Cargo project's release profile with debug information, and record it
#[derive(clap::Args)]
#[command(mut_arg(fail_below::ID, |arg| arg
    .default_value(verify::MIN_SAME_PERCENT)
    .requires("verify")
    .help("With --verify, exit with status 1 if less than this percentage of the cost ran in identical code")))]
pub struct Args {
    /// Keep the compiler's remarks on inlining and vectorising, for `callsite remarks`
    #[arg(long)]
    remarks: bool,
    /// Also build the release binary with its own settings, and check that it contains the code that was profiled
    #[arg(long, conflicts_with = "every")]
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
        let (mut command, remarks) = for_profiling::build(&project, self.remarks)?;
        let shipped = if self.verify {
            Some(project.build(project.cargo_command(&project.build_folder().join("shipped")), None)?)
        } else {
            None
        };
        command.args(&self.args);
        if project.is_benchmark() && criterion::accepts_profile_time(&command, &self.args) {
            command.args(criterion::PROFILE_TIME);
            output::note(&format!(
                "Passing {} to criterion, so that its statistics stay out of the profile.",
                criterion::PROFILE_TIME.join(" ")
            ));
        }
        let target = Target::command(project.with_configured_runner(command)?);
        self.recording.run(target, remarks.as_slice(), |profile| match shipped {
            Some(shipped) => {
                verify::after_recording(profile, shipped.get_program().as_ref(), &self.fail_below)
            }
            None => Ok(()),
        })
    }
}
