//! The arguments that say how `pgo train` and `pgo build` build.

use crate::cli::cargo_target::CargoTarget;
use crate::cli::{misuse, output};
use anyhow::Result;
use callsite_optimize::builds::cargo::Request;
use callsite_optimize::pgo::llvm::builder::Builder;
use callsite_optimize::pgo::llvm::settings;
use std::path::Path;

#[derive(clap::Args)]
pub struct How {
    /// Build with this command and not with Cargo. It must build from clean, with clang, and heed CFLAGS,
    /// CXXFLAGS and LDFLAGS
    #[arg(long, value_name = "COMMAND")]
    pub build: Option<String>,
    #[command(flatten)]
    target: CargoTarget,
}

impl How {
    /// `trained` is a profile that the build must fit.
    pub fn builder(self, trained: Option<&Path>) -> Result<Builder> {
        let request = self.target.request();
        let builder = match (self.build, trained) {
            (Some(_), _) if request != Request::default() => {
                misuse("--build does not go with Cargo's options")
            }
            (Some(command), _) => Builder::Command(command),
            (None, Some(profile)) => Builder::cargo(settings::as_trained(profile, request)?)?,
            (None, None) => Builder::cargo(request)?,
        };
        if let Builder::Cargo(_, toolchain) = &builder
            && let Some(warning) = toolchain.warning()
        {
            output::warning(&warning);
        }
        Ok(builder)
    }
}
