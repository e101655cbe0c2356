//! The `callsite import` command, which converts and merges profiles, and symbolizes them again.

use super::input::DEFAULT_PROFILE;
use super::own_code::OwnCode;
use super::search::Search;
use super::summary;
use crate::load;
use crate::load::load;
use anyhow::Result;
use callsite_profile::file::Output;
use callsite_profile::merge;
use std::path::PathBuf;

/// Convert perf.data, pprof, folded or callsite files into one profile, and look up missing names
#[derive(clap::Args)]
pub struct Args {
    /// Read these files, or standard input for -. The format of each is detected from its content
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Write the profile to this file. An existing file is kept as FILE.old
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
        super::overwriting::refuse_binary(&self.output)?;
        Output::check(&self.output)?;
        let options = load::Options { resymbolize: true, ..self.search.options(self.no_source)? };
        let mut profile = match &self.files[..] {
            [only] => load(only, &options)?,
            several => merge(several.iter().map(|path| load(path, &options)))?,
        };
        if self.no_source {
            profile.tables.withhold_source();
        }
        // The summary does not wait for the profile to be saved.
        let (next_command, saved) = std::thread::scope(|scope| {
            let saving = scope.spawn(|| Output::save(&self.output, &profile));
            (summary::show(&profile, &self.own_code), saving.join().expect("a thread panicked"))
        });
        saved?;
        summary::suggest_next_command(next_command?, &self.output, &self.own_code);
        // The process is about to exit, and freeing a large profile would only delay that.
        std::mem::forget(profile);
        Ok(())
    }
}
