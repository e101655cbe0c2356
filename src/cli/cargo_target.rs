//! The options that select what to build in a Cargo project, which `cargo`, `tune` and `pgo` share.

use callsite_optimize::builds::cargo::Request;
use cargo_metadata::TargetKind;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(next_help_heading = "Cargo")]
pub struct CargoTarget {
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
    /// Run the unit tests of the library
    #[arg(long, group = "kind")]
    lib: bool,
    /// Run the unit tests of the binary, or those of the library if there is no binary
    #[arg(long, aliases = ["unit-test", "tests"], conflicts_with_all = ["bench", "test"])]
    unit_tests: bool,
    /// The package that contains the target
    #[arg(short, long, value_name = "SPEC")]
    package: Option<String>,
    /// The Cargo profile to build with [default: release, or bench for a benchmark]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Use the release profile, which is the default
    #[arg(long, conflicts_with = "profile", hide = true)]
    release: bool,
    /// The features to enable, separated by commas
    #[arg(long, value_name = "LIST")]
    features: Vec<String>,
    /// Enable all features
    #[arg(long)]
    all_features: bool,
    /// Disable the default features
    #[arg(long)]
    no_default_features: bool,
    /// The target triple to build for
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// Fail if Cargo.lock would have to change
    #[arg(long)]
    locked: bool,
    /// Build without using the network
    #[arg(long)]
    offline: bool,
    /// The path of the project's Cargo.toml
    #[arg(long, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
}

impl CargoTarget {
    pub fn request(self) -> Request {
        let programs = [
            (TargetKind::Bin, self.bin),
            (TargetKind::Example, self.example),
            (TargetKind::Bench, self.bench),
            (TargetKind::Test, self.test),
            // `--lib` takes no name.
            (TargetKind::Lib, self.lib.then(String::new)),
        ];
        let flags = [("--locked", self.locked), ("--offline", self.offline)];
        Request {
            manifest_path: self.manifest_path,
            package: self.package,
            profile: self.profile.or(self.release.then(|| "release".to_owned())),
            program: programs.into_iter().find_map(|(kind, name)| Some((kind, name?))),
            unit_tests: self.unit_tests,
            triple: self.target,
            features: self.features,
            all_features: self.all_features,
            no_default_features: self.no_default_features,
            passthrough_flags: flags.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag).collect(),
        }
    }
}
