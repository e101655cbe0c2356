//! `callsite cargo`.

use super::cargo_target::CargoTarget;
use super::record::Recording;
use crate::builds::{cargo::Project, profiled};
use crate::capture::Target;
use std::{ffi::OsString, process::ExitCode};

/// Build a Cargo project's release profile with debug information, and record it
#[derive(clap::Args)]
#[command(after_help = "Example: callsite cargo --bin server -- --port 8080")]
pub struct Args {
    /// Keep the compiler's remarks on inlining and vectorising, for `callsite remarks`
    #[arg(long)]
    remarks: bool,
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
        self.recording.check()?;
        let (mut command, remarks) = profiled::build(&Project::open(self.target.request())?, self.remarks)?;
        command.args(self.args);
        self.recording.run(Target::Command(command), remarks.as_slice())
    }
}
