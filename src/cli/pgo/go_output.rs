//! What `pgo merge` and `pgo fetch` share: renaming, writing the profile, and saying what is in it.

use crate::cli::output;
use crate::cli::presentation::Presentation;
use crate::terminal;
use anyhow::Result;
use callsite_formats::pprof;
use callsite_optimize::pgo::go::{BADLY_INLINED, Calls, Merged};
use std::path::Path;

#[derive(clap::Args)]
pub struct GoOutput {
    /// Keep this function from being inlined because of the profile. All weights stay as they are
    #[arg(long, value_name = "FUNCTION")]
    no_inline: Vec<String>,
    /// Take the two functions that are known to inline badly off that list
    #[arg(long)]
    clear_no_inline: bool,
    #[command(flatten)]
    presentation: Presentation,
}

impl GoOutput {
    pub fn write(&self, inputs: Vec<(String, Calls)>, path: &Path) -> Result<()> {
        let defaults = if self.clear_no_inline { &[][..] } else { &BADLY_INLINED };
        let (calls, report) = Merged::of(inputs, defaults, &self.no_inline, self.presentation.limit_or(15))?;
        let file = calls.to_pprof()?;
        output::file(path, |out| pprof::encode(&file, out))?;
        self.presentation.show(&report, |page, report| terminal::merged(page, report, path))?;
        output::message(|page| page.warnings(&report.stats.warnings));
        Ok(())
    }
}
