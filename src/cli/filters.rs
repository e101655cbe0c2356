//! The arguments that choose an event and a subset of its samples.

use super::own_code::OwnCode;
use super::search::Search;
use super::values::time_range;
use crate::load;
use anyhow::Result;
use callsite_analysis::{Query, fold_interpreters};
use callsite_profile::Profile;
use regex::Regex;
use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;

#[derive(clap::Args)]
pub struct Filters {
    /// Report this event [default: the first one that was recorded, or allocated after --heap]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// Keep only the processes with this name or ID
    #[arg(long, value_name = "NAME|PID")]
    process: Vec<String>,
    /// Keep only the threads with this name or ID
    #[arg(long, value_name = "NAME|ID")]
    thread: Vec<String>,
    /// Keep only the samples with this pprof label
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Keep only this part of the run. The times are in seconds, and you may leave out either one. For the heap, `peak`
    /// is then the highest point in that part, and `unfreed` is what was live at its end
    #[arg(long, value_name = "FROM..TO", value_parser = time_range)]
    time: Option<Range<u64>>,
    /// Keep only the samples with a matching function in their stack
    #[arg(long, value_name = "REGEX")]
    focus: Vec<Regex>,
    /// Drop the samples with a matching function in their stack
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<Regex>,
    /// Show the native frames of the Python interpreter, in place of folding them into the Python frames
    #[arg(long)]
    interpreter: bool,
    #[command(flatten)]
    own_code: OwnCode,
    #[command(flatten)]
    search: Search,
}

impl Filters {
    /// Returns the flags that drop samples, each with its value.
    pub fn narrowing_flags(&self) -> Vec<(&'static str, String)> {
        let seconds =
            |time: u64| if time == u64::MAX { String::new() } else { (time as f64 / 1e9).to_string() };
        let mut flags = Vec::new();
        flags.extend(self.process.iter().map(|process| ("--process", process.clone())));
        flags.extend(self.thread.iter().map(|thread| ("--thread", thread.clone())));
        if let Some(time) = &self.time {
            flags.push(("--time", format!("{}..{}", seconds(time.start), seconds(time.end))));
        }
        flags.extend(self.focus.iter().map(|pattern| ("--focus", pattern.to_string())));
        flags.extend(self.ignore.iter().map(|pattern| ("--ignore", pattern.to_string())));
        flags.extend(self.label.iter().map(|label| ("--label", label.clone())));
        flags
    }

    /// Turns all these arguments back into words, for a suggested command.
    pub fn flags(&self) -> Vec<String> {
        let mut pairs = Vec::from_iter(self.event.clone().map(|event| ("--event", event)));
        pairs.extend(self.narrowing_flags());
        let mut flags = Vec::from_iter(pairs.into_iter().flat_map(|(flag, value)| [flag.to_owned(), value]));
        flags.extend(self.interpreter.then(|| "--interpreter".to_owned()));
        flags.extend(self.search.flags());
        flags.extend(self.own_code.flags());
        flags
    }

    /// Returns the flags with which `callsite record` samples the event and finds the files that these arguments name.
    pub fn recording_flags(&self) -> Vec<String> {
        self.event.iter().map(|event| format!("--event={event}")).chain(self.search.flags()).collect()
    }

    /// Returns the options for loading a profile with its source.
    pub fn options(&self) -> Result<load::Options> {
        self.search.options(false)
    }

    pub fn load(&self, path: &Path) -> Result<Profile> {
        load::load(path, &self.options()?)
    }

    /// Folds the frames of interpreters, unless they are to be shown.
    pub fn fold<'p>(&self, profile: Cow<'p, Profile>) -> Cow<'p, Profile> {
        if self.interpreter { profile } else { fold_interpreters(profile, &self.own_code.corrections()) }
    }

    pub fn query(&self) -> Query {
        Query {
            event: self.event.clone(),
            processes: self.process.clone(),
            threads: self.thread.clone(),
            labels: self.label.clone(),
            time: self.time.clone(),
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            corrections: self.own_code.corrections(),
            ..Query::default()
        }
    }
}
