//! The steps of building variants, for either kind of project.

use super::{Launch, Variant, cargo, commands};
use anyhow::{Result, anyhow};
use std::path::PathBuf;

/// Where the variants come from.
pub enum Source {
    Cargo(Box<cargo::Variants>),
    Commands(commands::Variants),
}

impl Source {
    /// The baseline first.
    pub fn names(&self) -> Vec<String> {
        match self {
            Self::Cargo(cargo) => cargo.names(),
            Self::Commands(commands) => commands.names(),
        }
    }

    pub fn folder(&self) -> PathBuf {
        match self {
            Self::Cargo(cargo) => cargo.folder(),
            Self::Commands(commands) => commands.folder.clone(),
        }
    }

    /// Downloads crates, which would otherwise count as time of the first build.
    pub fn prepare(&self) {
        if let Self::Cargo(cargo) = self {
            cargo.project.fetch();
        }
    }

    pub fn build(&self, index: usize, baseline: Option<&Variant>) -> Result<Variant> {
        match self {
            Self::Cargo(cargo) => {
                cargo.build(index, baseline.and_then(|first| first.built.as_ref().ok()), false)
            }
            Self::Commands(commands) => Ok(commands.build(index)),
        }
    }

    /// For after the last build. Returns warnings.
    pub fn finish(&self, variants: &mut [Variant]) -> Result<Vec<String>> {
        match self {
            Self::Cargo(cargo) => cargo.warnings(),
            Self::Commands(commands) => commands.set_apart(variants),
        }
    }

    /// Cargo builds the variant again with debug information. Any other is profiled as it was timed.
    pub fn launch_to_profile(&self, index: usize, timed: &[Variant], say: fn(&str)) -> Result<Launch> {
        let variant = match self {
            Self::Cargo(cargo) => {
                say(&format!("Building {} with debug information", timed[index].name));
                &cargo.build(index, timed[0].built.as_ref().ok(), true)?
            }
            Self::Commands(_) => &timed[index],
        };
        variant.built.as_ref().map(|built| built.launch.clone()).map_err(|reason| anyhow!("{reason}"))
    }
}
