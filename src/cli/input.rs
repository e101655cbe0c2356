//! The arguments of every command that reads a profile.

use super::search::Search;
use super::values::time_range;
use crate::load;
use crate::load::load;
use crate::web::Subject;
use anyhow::Result;
use callsite_analysis::comparisons::diff::Comparison;
use callsite_analysis::{Correction, Corrections, Query, Selection};
use callsite_profile::Profile;
use regex::Regex;
use std::ops::Range;
use std::path::{Path, PathBuf};

pub const DEFAULT_PROFILE: &str = "profile.callsite";

#[derive(clap::Args)]
#[command(next_help_heading = "Profile and filters")]
pub struct Input {
    /// The profile to read: callsite's own, perf.data, the text of perf script, pprof or folded stacks. - is standard input
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PROFILE)]
    pub input: PathBuf,
    #[command(flatten)]
    pub filters: Filters,
}

#[derive(clap::Args)]
pub struct Filters {
    /// The event to report [default: the first that was recorded]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// Keep only the threads with this name or ID
    #[arg(long, value_name = "NAME|ID")]
    thread: Vec<String>,
    /// Keep only the samples with this pprof label
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Keep only this part of the run, in seconds. Either end may be left out
    #[arg(long, value_name = "FROM..TO", value_parser = time_range)]
    time: Option<Range<u64>>,
    /// Keep only the samples with a matching function in their stack
    #[arg(long, value_name = "REGEX")]
    focus: Vec<Regex>,
    /// Drop the samples with a matching function in their stack
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<Regex>,
    #[command(flatten)]
    own_code: OwnCode,
    #[command(flatten)]
    search: Search,
}

impl Filters {
    /// The arguments that drop samples, each with its value.
    fn narrowing_flags(&self) -> Vec<(&'static str, String)> {
        let end = |time: u64| if time == u64::MAX { String::new() } else { (time as f64 / 1e9).to_string() };
        let mut flags = Vec::new();
        flags.extend(self.thread.iter().map(|thread| ("--thread", thread.clone())));
        flags.extend(
            self.time.iter().map(|time| ("--time", format!("{}..{}", end(time.start), end(time.end)))),
        );
        flags.extend(self.focus.iter().map(|pattern| ("--focus", pattern.to_string())));
        flags.extend(self.ignore.iter().map(|pattern| ("--ignore", pattern.to_string())));
        flags.extend(self.label.iter().map(|label| ("--label", label.clone())));
        flags
    }

    pub fn options(&self) -> Result<load::Options> {
        self.search.options(false)
    }

    pub fn load(&self, path: &Path) -> Result<Profile> {
        load(path, &self.options()?)
    }

    pub fn query(&self) -> Query {
        Query {
            event: self.event.clone(),
            threads: self.thread.clone(),
            labels: self.label.clone(),
            time: self.time.clone(),
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            corrections: self.own_code.corrections(),
        }
    }
}

impl Input {
    /// These arguments again, for a command that is suggested.
    pub fn flags(&self) -> Vec<String> {
        let input = (self.input != *DEFAULT_PROFILE).then(|| ("-i", self.input.display().to_string()));
        let pairs = input
            .into_iter()
            .chain(self.filters.event.clone().map(|event| ("--event", event)))
            .chain(self.filters.narrowing_flags())
            .chain(self.filters.search.flags());
        pairs
            .flat_map(|(flag, value)| [flag.to_owned(), value])
            .chain(self.filters.own_code.flags())
            .collect()
    }

    pub fn load(&self) -> Result<Profile> {
        self.filters.load(&self.input)
    }

    fn subject<'p>(&self, profile: &'p Profile) -> Subject<'p> {
        let title = profile
            .recording
            .metadata
            .short_command()
            .unwrap_or_else(|| self.input.file_name().unwrap_or_default().to_string_lossy().into_owned());
        let flags = self.filters.narrowing_flags().into_iter().map(|(flag, value)| format!("{flag} {value}"));
        let flags = Vec::from_iter(flags).join(" ");
        Subject { profile, query: self.filters.query(), title, flags, base: None }
    }

    pub fn select(self, report: impl FnOnce(&Selection) -> Result<()>) -> Result<()> {
        report(&Selection::new(&self.load()?, &self.filters.query())?)
    }
}

#[derive(clap::Args)]
pub struct OwnCode {
    /// Count the source or binaries at this path as your own code
    #[arg(long, value_name = "PATH")]
    own: Vec<PathBuf>,
    /// Count the source or binaries at this path as library code
    #[arg(long, value_name = "PATH")]
    library: Vec<PathBuf>,
}

impl OwnCode {
    /// A path that exists here means that very place, by either of its names.
    pub fn corrections(&self) -> Corrections {
        let spellings = |path: &PathBuf| match (path.canonicalize(), std::path::absolute(path)) {
            (Ok(real), Ok(absolute)) => vec![real, path_clean::clean(absolute)],
            _ => vec![path_clean::clean(path)],
        };
        let paths =
            self.own.iter().map(|path| (true, path)).chain(self.library.iter().map(|path| (false, path)));
        Corrections(paths.map(|(is_own, path)| Correction { is_own, spellings: spellings(path) }).collect())
    }

    pub fn flags(&self) -> impl Iterator<Item = String> {
        let paths = self
            .own
            .iter()
            .map(|path| ("--own", path))
            .chain(self.library.iter().map(|path| ("--library", path)));
        paths.flat_map(|(flag, path)| [flag.to_owned(), path.display().to_string()])
    }
}

#[derive(clap::Args)]
pub struct Base {
    /// Show what has changed since this earlier profile
    #[arg(long, value_name = "BEFORE")]
    pub base: Option<PathBuf>,
    /// With --base, compare shares and not costs
    #[arg(long, requires = "base")]
    normalize: bool,
}

impl Base {
    /// The profile of `input`, and the earlier one if there is one.
    pub fn load(&self, input: &Input) -> Result<(Profile, Option<Profile>)> {
        let Some(base) = &self.base else { return Ok((input.load()?, None)) };
        let [profile, base] = load::load_both([&input.input, base], &input.filters.options()?)?;
        Ok((profile, Some(base)))
    }

    pub fn subject<'p>(
        &self,
        input: &Input,
        profile: &'p Profile,
        base: Option<&'p Profile>,
    ) -> Result<Subject<'p>> {
        let subject = input.subject(profile);
        let comparison = base.map(|base| Comparison::new([base, profile], &subject.query, self.normalize));
        Ok(Subject { base: comparison.transpose()?, ..subject })
    }
}
