//! The options that tell `pgo train` and `pgo build` how to build the project.

use crate::cli::cargo_target::CargoTarget;
use crate::cli::{misuse, output};
use anyhow::Result;
use callsite_optimize::builds::cargo::{Project, Request};
use callsite_optimize::pgo::llvm::builder::Builder;
use callsite_optimize::pgo::llvm::saved_request;
use std::path::Path;

#[derive(clap::Args)]
pub struct BuildOptions {
    /// Build with this shell command instead of Cargo. It must build from clean, use clang, and respect CFLAGS,
    /// CXXFLAGS and LDFLAGS
    #[arg(long, value_name = "COMMAND")]
    pub build: Option<String>,
    #[command(flatten)]
    target: CargoTarget,
}

impl BuildOptions {
    /// Returns the builder. If the build must fit an existing `profile`, it reuses the Cargo options of that training.
    pub fn builder(self, profile: Option<&Path>) -> Result<Builder> {
        let request = self.target.request();
        let builder = match (self.build, profile) {
            (Some(_), _) if request != Request::default() => {
                misuse("--build cannot be combined with Cargo's options")
            }
            (Some(command), _) => Builder::Command(command),
            (None, Some(profile)) => {
                Builder::cargo(Project::open(saved_request::complete(profile, request)?)?)?
            }
            (None, None) => Builder::cargo(Project::open(request)?)?,
        };
        if let Builder::Cargo(_, toolchain) = &builder
            && let Some(warning) = toolchain.include_warning()
        {
            output::warning(&warning);
        }
        Ok(builder)
    }
}
