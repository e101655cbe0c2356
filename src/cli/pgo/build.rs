//! `callsite pgo build`.

use super::builder::How;
use crate::cli::output;
use crate::terminal;
use anyhow::{Result, ensure};
use callsite_optimize::pgo::llvm::Counts;
use std::path::PathBuf;

/// Build with the profile of a training, and check that the compiler used it
#[derive(clap::Args)]
#[command(after_help = "Example: callsite pgo build app.profdata")]
pub struct Args {
    #[arg(value_name = "FILE.profdata")]
    file: PathBuf,
    #[command(flatten)]
    how: How,
}

impl Args {
    pub fn run(self) -> Result<()> {
        Counts::check(&self.file)?;
        let built = self.how.builder(Some(&self.file))?.optimised(&self.file)?;
        output::page(|page| terminal::optimised(page, &built))?;
        ensure!(
            !built.applied.is_ignored,
            "the compiler ignored {}: it gave weights to no branch of your code. It is of other code, of another version, or of a build with other settings. Train again",
            self.file.display()
        );
        Ok(())
    }
}
