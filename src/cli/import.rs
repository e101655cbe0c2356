//! `callsite import`.

use super::input::{DEFAULT_PROFILE, OwnCode};
use super::search::Search;
use super::summary;
use crate::load;
use crate::load::load;
use anyhow::Result;
use callsite_profile::file::Output;
use callsite_profile::merge;
use std::path::PathBuf;

/// Make one profile of perf.data, pprof, folded or callsite files, and find the names that they lack
#[derive(clap::Args)]
#[command(after_help = "Example: callsite import perf.data --debug-dir symbols")]
pub struct Args {
    /// The files to read, each told by its content. - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The profile to write. The one before it is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PROFILE)]
    output: PathBuf,
    /// Leave source code out of the profile
    #[arg(long)]
    no_source: bool,
    #[command(flatten)]
    search: Search,
    #[command(flatten)]
    own_code: OwnCode,
}

impl Args {
    pub fn run(self) -> Result<()> {
        super::overwriting::refuse_standard_output(&self.output);
        Output::check(&self.output)?;
        let options = load::Options { looks_again: true, ..self.search.options(self.no_source)? };
        let mut profile = match &self.files[..] {
            [only] => load(only, &options)?,
            several => merge(several.iter().map(|path| load(path, &options)))?,
        };
        if self.no_source {
            profile.tables.withhold_source();
        }
        Output::save(&self.output, &profile)?;
        summary::say_what_next(&summary::show(&profile, &self.own_code)?, &self.output, &self.own_code);
        std::mem::forget(profile); // the user would wait for it to be freed
        Ok(())
    }
}
