//! The user's options that say what Cargo should build, and the Cargo flags that they stand for.

use cargo_metadata::TargetKind;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// What the user asked Cargo to build. `pgo train` saves it as JSON, so the field names are a file format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    #[serde(skip)]
    pub manifest_path: Option<PathBuf>,
    pub package: Option<String>,
    /// The name of the Cargo profile.
    pub profile: Option<String>,
    /// The kind and name of the target to run. `None` selects the project's default, and a library stands for its
    /// unit tests.
    pub program: Option<(TargetKind, String)>,
    /// Whether to run the unit tests of the target, and not the target itself.
    pub unit_tests: bool,
    /// The target triple to build for.
    pub triple: Option<String>,
    pub features: Vec<String>,
    pub all_features: bool,
    pub no_default_features: bool,
    /// Flags such as `--offline`, which go to Cargo as they are and do not affect the generated code.
    #[serde(skip)]
    pub passthrough_flags: Vec<&'static str>,
}

impl Request {
    pub(super) fn package_flags(&self) -> Vec<String> {
        flag_with_value("--package", self.package.clone())
    }

    /// Returns `--manifest-path PATH`, or nothing if the user named no manifest.
    pub fn manifest_flags(&self) -> Vec<String> {
        flag_with_value("--manifest-path", self.manifest_path.as_ref().map(|path| path.display().to_string()))
    }

    /// Returns the flags that decide which crates a package depends on, and how Cargo may obtain them.
    pub(super) fn dependency_flags(&self) -> Vec<String> {
        let mut flags = flag_with_value("--target", self.triple.clone());
        let features = self.features.join(",");
        if !features.is_empty() {
            flags.extend(["--features".to_owned(), features]);
        }
        flags.extend(self.manifest_flags());
        flags.extend(self.passthrough_flags.iter().map(|flag| flag.to_string()));
        if self.all_features {
            flags.push("--all-features".to_owned());
        }
        if self.no_default_features {
            flags.push("--no-default-features".to_owned());
        }
        flags
    }
}

/// Returns the flag followed by its value, or nothing if there is no value.
fn flag_with_value(flag: &str, value: Option<String>) -> Vec<String> {
    value.map_or_else(Vec::new, |value| vec![flag.to_owned(), value])
}
