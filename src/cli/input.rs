//! The arguments of every command that reads a profile.

use super::output;
use super::search::Search;
use crate::analysis::diff::Comparison;
use crate::analysis::{Correction, Corrections, Query, Selection};
use crate::formats::json;
use crate::load::{self, load};
use crate::profile::Profile;
use crate::terminal::Page;
use crate::web::Subject;
use anyhow::{Context, Result, ensure};
use regex::Regex;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub const DEFAULT_PROFILE: &str = "profile.callsite";

#[derive(clap::Args)]
#[command(next_help_heading = "Profile and filters")]
pub struct Input {
    /// The profile to read: callsite's own, perf.data, pprof or folded stacks. - is standard input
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
    fn filters(&self) -> Vec<(&'static str, String)> {
        let time = self.time.as_ref().map(|time| {
            [time.start, time.end]
                .map(|end| if end == u64::MAX { String::new() } else { (end as f64 / 1e9).to_string() })
                .join("..")
        });
        let patterns = |flag, patterns: &[Regex]| {
            Vec::from_iter(patterns.iter().map(|pattern| (flag, pattern.to_string())))
        };
        [
            Vec::from_iter(self.thread.iter().map(|thread| ("--thread", thread.clone()))),
            Vec::from_iter(time.map(|time| ("--time", time))),
            patterns("--focus", &self.focus),
            patterns("--ignore", &self.ignore),
            Vec::from_iter(self.label.iter().map(|label| ("--label", label.clone()))),
        ]
        .concat()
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
            .chain(self.filters.filters())
            .chain(self.filters.search.flags());
        pairs
            .flat_map(|(flag, value)| [flag.to_owned(), value])
            .chain(self.filters.own_code.flags())
            .collect()
    }

    pub fn load(&self) -> Result<Profile> {
        self.filters.load(&self.input)
    }

    pub fn subject<'p>(&self, profile: &'p Profile) -> Subject<'p> {
        let title = profile
            .recording
            .about
            .short_command()
            .unwrap_or_else(|| self.input.file_name().unwrap_or_default().to_string_lossy().into_owned());
        let flags =
            Vec::from_iter(self.filters.filters().into_iter().map(|(flag, value)| format!("{flag} {value}")))
                .join(" ");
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
    pub normalize: bool,
}

impl Base {
    pub fn load(&self, input: &Input) -> Result<Option<Profile>> {
        self.base.as_ref().map(|path| input.filters.load(path)).transpose()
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

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Presentation {
    /// Print JSON, with every row unless --limit is given
    #[arg(long)]
    pub json: bool,
    /// Show only the N costliest rows
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

impl Presentation {
    /// `rows` is how many the text shows unless the user says.
    pub fn limit_or(&self, rows: usize) -> Option<usize> {
        self.limit.or((!self.json).then_some(rows))
    }

    pub fn show<R: serde::Serialize>(&self, report: &R, draw: impl FnOnce(&mut Page, &R)) -> Result<()> {
        if self.json {
            output::data(|out| json::write(report, out))
        } else {
            output::page(|page| draw(page, report))
        }
    }
}

/// `1.5`, `1.5s` or `1500ms`.
pub fn seconds(text: &str) -> Result<Duration> {
    let text = text.trim();
    let (number, scale) = text
        .strip_suffix("ms")
        .map_or((text.strip_suffix('s').unwrap_or(text), 1.0), |number| (number, 1e-3));
    let seconds =
        number.trim().parse::<f64>().ok().and_then(|number| Duration::try_from_secs_f64(number * scale).ok());
    seconds.with_context(|| format!("`{text}` is not a number of seconds, such as 2.5"))
}

/// `95` or `95%`.
pub fn percentage(text: &str) -> Result<f64> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .context("give a percentage, such as 95")
}

/// A percentage of a whole.
pub fn share(text: &str) -> Result<f64> {
    Some(percentage(text)?).filter(|share| *share <= 100.0).context("a share is at most 100%")
}

fn time_range(text: &str) -> Result<Range<u64>> {
    let (from, to) = text.split_once("..").context("write it as FROM..TO, such as 1.5..4, 2.. or ..500ms")?;
    let end = |text: &str, open| {
        if text.trim().is_empty() {
            Ok(open)
        } else {
            seconds(text).map(|time| time.as_nanos().try_into().unwrap_or(u64::MAX))
        }
    };
    let range = end(from, 0)?..end(to, u64::MAX)?;
    ensure!(!range.is_empty(), "the range ends before it starts");
    Ok(range)
}

#[test]
fn a_time_range_may_be_open_and_have_units() {
    assert_eq!(time_range("1.5..4").unwrap(), 1_500_000_000..4_000_000_000);
    assert_eq!(time_range("..500ms").unwrap(), 0..500_000_000);
    assert_eq!(time_range("2s..").unwrap(), 2_000_000_000..u64::MAX);
    assert!(["3..1", "5", "a..b", "-1..2", "nan.."].iter().all(|text| time_range(text).is_err()));
}
