//! `callsite cargo`.

use super::record::Recording;
use crate::builds::cargo::{Request, build};
use crate::capture::Target;
use cargo_metadata::TargetKind;
use std::{ffi::OsString, path::PathBuf, process::ExitCode};

/// Build a Cargo project's release profile with debug information, and record it
#[derive(clap::Args)]
#[command(after_help = "Example: callsite cargo --bin server -- --port 8080")]
pub struct Args {
    /// The binary to run [default: the one that `cargo run` would]
    #[arg(long, value_name = "NAME", group = "kind")]
    bin: Option<String>,
    /// The example to run
    #[arg(long, value_name = "NAME", group = "kind")]
    example: Option<String>,
    /// The benchmark to run
    #[arg(long, value_name = "NAME", group = "kind")]
    bench: Option<String>,
    /// The integration test to run
    #[arg(long, value_name = "NAME", group = "kind")]
    test: Option<String>,
    /// The package that it is in
    #[arg(short, long, value_name = "SPEC")]
    package: Option<String>,
    /// The Cargo profile [default: release, or bench for a benchmark]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Use the release profile, as is the default
    #[arg(long, conflicts_with = "profile", hide = true)]
    release: bool,
    /// Features to switch on
    #[arg(long, value_name = "LIST")]
    features: Vec<String>,
    /// Switch on all features
    #[arg(long)]
    all_features: bool,
    /// Switch off the default features
    #[arg(long)]
    no_default_features: bool,
    /// The target to build for
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// Require Cargo.lock to stay as it is
    #[arg(long)]
    locked: bool,
    /// Build without the network
    #[arg(long)]
    offline: bool,
    /// The project's Cargo.toml
    #[arg(long, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
    /// Keep the compiler's remarks on inlining and vectorising, for `callsite remarks`
    #[arg(long)]
    remarks: bool,
    /// Arguments for the program
    #[arg(last = true)]
    args: Vec<OsString>,
    #[command(flatten)]
    recording: Recording,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let targets = [
            (TargetKind::Bin, self.bin),
            (TargetKind::Example, self.example),
            (TargetKind::Bench, self.bench),
            (TargetKind::Test, self.test),
        ];
        let switches = [
            ("--all-features", self.all_features),
            ("--no-default-features", self.no_default_features),
            ("--locked", self.locked),
            ("--offline", self.offline),
        ];
        let mut flags: Vec<String> =
            switches.into_iter().filter(|(_, on)| *on).map(|(flag, _)| flag.to_owned()).collect();
        flags.extend(self.features.iter().map(|features| format!("--features={features}")));
        flags.extend(self.target.map(|target| format!("--target={target}")));
        self.recording.check()?;
        let (mut command, remarks) = build(&Request {
            remarks: self.remarks,
            manifest_path: self.manifest_path,
            package: self.package,
            profile: self.profile.or(self.release.then(|| "release".to_owned())),
            target: targets.into_iter().find_map(|(kind, name)| Some((kind, name?))),
            flags,
        })?;
        command.args(self.args);
        self.recording.run(Target::Command(command), remarks.as_slice())
    }
}
