//! The last step of `pgo merge` and `pgo fetch`, which merges the profiles, writes the result and prints the report.

use crate::cli::output;
use crate::cli::presentation::Presentation;
use crate::terminal;
use anyhow::Result;
use callsite_formats::pprof;
use callsite_optimize::pgo::go::{Calls, DEFAULT_NO_INLINE, MergeReport};
use std::path::Path;

const DEFAULT_ROWS: usize = 15;

#[derive(clap::Args)]
pub struct GoOutput {
    /// Keep the profile from getting this function inlined, without changing any edge's weight
    #[arg(long, value_name = "FUNCTION")]
    no_inline: Vec<String>,
    /// Allow inlining of runtime.gopark and gRPC's processData, which get --no-inline by default
    #[arg(long)]
    clear_no_inline: bool,
    #[command(flatten)]
    presentation: Presentation,
}

impl GoOutput {
    pub fn write(&self, inputs: Vec<(String, Calls)>, path: &Path) -> Result<()> {
        let defaults = if self.clear_no_inline { &[][..] } else { &DEFAULT_NO_INLINE };
        let limit = self.presentation.limit_or(DEFAULT_ROWS);
        let (calls, report) = MergeReport::merge(inputs, path, defaults, &self.no_inline, limit)?;
        let file = calls.to_pprof()?;
        output::file(path, |out| pprof::encode(&file, out))?;
        self.presentation.show(&report, terminal::pgo_merge)?;
        output::message(|page| page.warnings(&report.stats.warnings));
        Ok(())
    }
}
