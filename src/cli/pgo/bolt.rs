//! The `callsite pgo bolt` command, which rewrites a binary with BOLT.

use crate::cli::input::DEFAULT_PROFILE;
use crate::cli::search::Search;
use crate::cli::{output, overwriting};
use crate::terminal;
use anyhow::{Result, ensure};
use callsite_analysis::{Query, Selection};
use callsite_optimize::pgo::bolt::{Bolt, open_rewritable};
use std::ffi::OsString;
use std::path::PathBuf;

/// Lay out the code of a finished binary with llvm-bolt, by the branch records of a recording
#[derive(clap::Args)]
pub struct Args {
    /// The executable or library that was recorded. It must have been linked with -Wl,--emit-relocs
    binary: PathBuf,
    /// Write the new binary to this file
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Read this profile, which `callsite record --branches` or `perf record -b` wrote
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PROFILE)]
    input: PathBuf,
    /// Options for llvm-bolt, which replace callsite's own of the same name
    #[arg(last = true)]
    options: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        overwriting::refuse_standard_output(&self.output);
        ensure!(
            !output::replaces(&self.output, [&self.binary, &self.input]),
            "{} is an input of this command. Choose another file with -o",
            self.output.display()
        );
        ensure!(
            self.output.metadata().ok().is_none_or(|existing| existing.is_file()),
            "{} is not a regular file. Choose another file with -o",
            self.output.display()
        );
        open_rewritable(&self.binary)?;
        let profile = crate::load::load(&self.input, &Search::default().options(true)?)?;
        let selection = Selection::new(&profile, &Query::default().without_heap(&profile))?;
        let report = Bolt::find()?.rewrite(&selection, &self.binary, &self.output, &self.options)?;
        output::page(|page| terminal::pgo_bolt(page, &report, [&self.binary, &self.output]))
    }
}
