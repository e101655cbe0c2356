//! The options that tell `pgo train` and `pgo build` how to build the project.

use crate::cli::cargo_target::CargoTarget;
use crate::cli::{misuse, output};
use anyhow::Result;
use callsite_optimize::builds::cargo::{Project, Request};
use callsite_optimize::pgo::building::Builder;
use callsite_optimize::pgo::training::saved_request;
use std::path::Path;

#[derive(clap::Args)]
pub struct BuildOptions {
    /// Build with this shell command instead of Cargo. It must build from clean, use clang or gcc, and respect CFLAGS,
    /// CXXFLAGS and LDFLAGS
    #[arg(long, value_name = "COMMAND")]
    pub build: Option<String>,
    #[command(flatten)]
    target: CargoTarget,
}

impl BuildOptions {
    /// Returns the builder. If the build must fit an existing `profile`, it reuses the Cargo options of that training.
    pub fn builder(self, profile: Option<&Path>) -> Result<Builder> {
        self.open(|request| match profile {
            Some(profile) => Builder::cargo(Project::open(saved_request::complete(profile, request)?)?),
            None => Builder::cargo(Project::open(request)?),
        })
    }

    /// Returns the builder for a build that must fit a recording.
    pub fn builder_for_recording(self) -> Result<Builder> {
        self.open(|request| Builder::cargo_as_recorded(Project::open(request)?))
    }

    fn open(self, for_cargo: impl FnOnce(Request) -> Result<Builder>) -> Result<Builder> {
        let request = self.target.request();
        let builder = match self.build {
            Some(_) if request != Request::default() => {
                misuse("--build cannot be combined with Cargo's options")
            }
            Some(command) => Builder::Command(command),
            None => for_cargo(request)?,
        };
        if let Builder::Cargo(_, toolchain) = &builder
            && let Some(warning) = toolchain.include_warning()
        {
            output::warning(&warning);
        }
        Ok(builder)
    }
}
