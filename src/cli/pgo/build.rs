//! The `callsite pgo build` command, which makes the optimised build.

use super::builder::BuildOptions;
use crate::cli::output;
use crate::terminal;
use anyhow::{Result, ensure};
use callsite_optimize::pgo::llvm::Counts;
use std::path::PathBuf;

/// Build with the profile of a training, and check that the compiler used it
#[derive(clap::Args)]
pub struct Args {
    /// Build with this profile, which `callsite pgo train` wrote
    #[arg(value_name = "FILE.profdata")]
    file: PathBuf,
    #[command(flatten)]
    options: BuildOptions,
}

impl Args {
    pub fn run(self) -> Result<()> {
        Counts::check_format(&self.file)?;
        let (report, _) = self.options.builder(Some(&self.file))?.build_optimized(&self.file)?;
        output::page(|page| terminal::pgo_build(page, &report))?;
        ensure!(
            !report.profile_use.is_ignored,
            "the compiler ignored {}: it gave weights to no branch of your code. The profile comes from another program, another version, or a build with other settings. Run `callsite pgo train` again",
            self.file.display()
        );
        Ok(())
    }
}
