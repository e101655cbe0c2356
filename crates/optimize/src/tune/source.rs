//! One interface for building the variants of a Cargo project and those of a `callsite.toml`.

use super::cargo::CargoVariants;
use super::commands::CommandVariants;
use super::{BASELINE, Launch, Variant};
use anyhow::{Result, bail};
use callsite_profile::logging::LogError;
use std::path::PathBuf;

/// Where the variants come from.
pub enum VariantSource {
    Cargo(Box<CargoVariants>),
    Commands(CommandVariants),
}

impl VariantSource {
    /// Returns the names of the variants, the baseline first.
    pub fn names(&self) -> Vec<String> {
        match self {
            Self::Cargo(cargo) => cargo.names(),
            Self::Commands(commands) => commands.names(),
        }
    }

    /// Returns the folder in which the variants are built.
    pub fn folder(&self) -> PathBuf {
        match self {
            Self::Cargo(cargo) => cargo.folder(),
            Self::Commands(commands) => commands.folder.clone(),
        }
    }

    /// Downloads the project's dependencies, so that the download does not count as time of the first build.
    pub fn prepare(&self) {
        if let Self::Cargo(cargo) = self {
            cargo.project.download_dependencies();
        }
    }

    /// Builds one variant. `baseline` is `None` only for the baseline itself, which must be built first.
    pub fn build(&self, index: usize, baseline: Option<&Variant>) -> Result<Variant> {
        match self {
            Self::Cargo(cargo) => {
                cargo.build(index, baseline.and_then(|baseline| baseline.build.as_ref().ok()), false)
            }
            Self::Commands(commands) => Ok(commands.build(index)),
        }
    }

    /// Checks the variants after the last build, makes them ready to run, and returns warnings.
    pub fn finish(&self, variants: &mut [Variant]) -> Result<Vec<String>> {
        match self {
            Self::Cargo(cargo) => cargo.override_warnings(),
            Self::Commands(commands) => commands.redirect_to_copies(variants),
        }
    }

    /// Returns the commands with which the user can build a variant with PGO, or nothing if there is no such variant. They
    /// are those of `winner` if that uses PGO.
    pub fn pgo_commands(&self, variants: &[Variant], winner: Option<usize>) -> Vec<String> {
        let kind =
            winner.map(|index| &variants[index]).into_iter().chain(variants).find_map(|variant| variant.pgo);
        let (Self::Cargo(cargo), Ok(baseline), Some(kind)) = (self, &variants[BASELINE].build, kind) else {
            return Vec::new();
        };
        kind.commands(&cargo.project, &baseline.launch)
            .ok_or_log("quote the commands for PGO")
            .unwrap_or_default()
    }

    /// Returns the launch with which to profile one of the timed `variants`.
    ///
    /// A Cargo variant is built again with debug information. Any other is profiled as it was timed.
    pub fn launch_for_profiling(&self, index: usize, variants: &[Variant], note: fn(&str)) -> Result<Launch> {
        let variant = match self {
            Self::Cargo(cargo) => {
                note(&format!("Building {} with debug information", variants[index].name));
                &cargo.build(index, variants[BASELINE].build.as_ref().ok(), true)?
            }
            Self::Commands(_) => &variants[index],
        };
        match &variant.build {
            Ok(build) => Ok(build.launch.clone()),
            Err(reason) => bail!("{reason}"),
        }
    }
}
