//! `tune`: building variants of a program, and timing them against each other.

pub mod cargo;
pub mod commands;
pub mod config;
pub mod explain;
mod journal;
mod launch;
pub mod race;
pub mod report;
pub mod settings;
mod source;

pub use launch::Launch;
pub use source::Source;

use crate::builds::child_output::said_in;
use std::path::Path;

/// A variant, as it was built.
pub struct Variant {
    pub name: String,
    /// Or why there is none.
    pub built: Result<Built, String>,
    /// What to paste into the project to get it.
    pub settings: Vec<String>,
    pub is_trained: bool,
}

pub struct Built {
    pub launch: Launch,
    pub bytes: Option<u64>,
    pub seconds: f64,
    pub is_reused: bool,
}

/// The line of a build's output that best says why it failed, and where the rest is.
fn reason_in(log: &Path, error: &anyhow::Error) -> String {
    let said = anstream::adapter::strip_str(&said_in(log)).to_string();
    let first_error = said.lines().find(|line| line.contains("error:") || line.starts_with("error["));
    let quoted = first_error.or(said.trim().lines().last()).map(|line| format!(": {}", line.trim()));
    format!("{error:#}{}. Its output is in {}", quoted.unwrap_or_default(), log.display())
}
