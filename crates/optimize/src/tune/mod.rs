//! Carries out `callsite tune`, which builds variants of a program and times them against each other.
//!
//! A `VariantSource` builds the variants, `timing::measure` times them, and `report::TuneReport` holds the result.

pub mod cargo;
pub mod commands;
pub mod config;
mod journal;
mod launch;
pub mod pgo;
pub mod report;
pub mod settings;
mod source;
pub mod timing;

pub use launch::Launch;
pub use source::VariantSource;

use crate::builds::child_output::read_log;
use std::path::Path;

/// The index of the baseline in every list of variants.
pub const BASELINE: usize = 0;

/// One way of building the program, after its build has been tried.
pub struct Variant {
    pub name: String,
    /// The finished build, or a message that says why it failed.
    pub build: Result<Build, String>,
    /// The lines to paste into `Cargo.toml` to get this variant.
    pub manifest_lines: Vec<String>,
    pub pgo: Option<pgo::PgoKind>,
}

/// A successful build of a variant.
pub struct Build {
    pub launch: Launch,
    /// The size of the binary, if callsite knows which file that is.
    pub bytes: Option<u64>,
    /// How long the clean build took.
    pub seconds: f64,
    /// Whether an earlier run of `tune` made this build.
    pub is_reused: bool,
}

/// Describes a failed build. It quotes the line of the log that best explains the failure, and names the log.
fn describe_build_failure(log: &Path, error: &anyhow::Error) -> String {
    let output = anstream::adapter::strip_str(&read_log(log)).to_string();
    let first_error = output.lines().find(|line| line.contains("error:") || line.starts_with("error["));
    let quote = first_error.or(output.trim().lines().last()).map(|line| format!(": {}", line.trim()));
    format!("{error:#}{}. Its output is in {}", quote.unwrap_or_default(), log.display())
}
