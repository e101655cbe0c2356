//! The arguments of every command that reads a profile: the file, and the filters to apply to it.

use super::filters::Filters;
use anyhow::Result;
use callsite_analysis::Selection;
use callsite_profile::Profile;
use std::borrow::Cow;
use std::path::PathBuf;

pub const DEFAULT_PROFILE: &str = "profile.callsite";

#[derive(clap::Args)]
#[command(next_help_heading = "Profile and filters")]
pub struct Input {
    /// Read this profile, or standard input if FILE is -. It may be a callsite profile, a perf.data or pprof file,
    /// the output of `perf script`, or folded stacks
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PROFILE)]
    pub input: PathBuf,
    #[command(flatten)]
    pub filters: Filters,
}

impl Input {
    /// Turns these arguments back into words, so that a suggested command sees the same samples.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        if self.input != *DEFAULT_PROFILE {
            flags.extend(["-i".to_owned(), self.input.display().to_string()]);
        }
        flags.extend(self.filters.flags());
        flags
    }

    pub fn load(&self) -> Result<Profile> {
        self.filters.load(&self.input)
    }

    /// Loads the profile, applies the filters, and gives the selected samples to `report`.
    pub fn select(self, report: impl FnOnce(&Selection) -> Result<()>) -> Result<()> {
        report(&Selection::new(&self.filters.fold(Cow::Owned(self.load()?)), &self.filters.query())?)
    }

    /// Does what `select` does for a report on machine code as the compiler sees it, which needs every native frame.
    pub fn select_unfolded(self, report: impl FnOnce(&Selection) -> Result<()>) -> Result<()> {
        let profile = self.load()?;
        report(&Selection::new(&profile, &self.filters.query().without_heap(&profile))?)
    }
}
