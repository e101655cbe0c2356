//! The options of `record --every`, and what is done with the profile of each interval.

use super::own_code::OwnCode;
use super::values::seconds;
use super::{misuse, output};
use anyhow::{Result, ensure};
use callsite_analysis::reports::lines::lines;
use callsite_analysis::{Query, Selection};
use callsite_optimize::http::Address;
use callsite_optimize::push::{Pusher, Totals, check_tags, parse_tag};
use callsite_profile::file::Folder;
use callsite_profile::text::units::count;
use callsite_profile::{Label, Profile};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub const DEFAULT_FOLDER: &str = "callsite-profiles";
/// `docs/benchmarks.md` has the overhead at this rate. A round number would fall into step with the program's own timers.
pub const DEFAULT_FREQUENCY: u64 = 49;
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(86_400);

#[derive(clap::Args)]
#[command(next_help_heading = "Recording all the time")]
pub struct Intervals {
    /// Write a profile for each interval of this length into the folder that -o names [default folder: callsite-profiles]
    #[arg(long, value_name = "SECONDS", value_parser = interval, conflicts_with_all = ["repeat", "heap"])]
    pub every: Option<Duration>,
    /// Keep this many of those profiles, and delete the older ones
    #[arg(long, value_name = "N", default_value_t = 100, requires = "every", value_parser = clap::value_parser!(u32).range(1..))]
    keep: u32,
    /// Also send each interval to the Pyroscope server at this address, with the credentials of `pgo fetch`
    #[arg(long, value_name = "URL", requires = "every")]
    push: Option<String>,
    /// Give every sample this label. The key service_name names the service in Pyroscope [default: the program's name]
    #[arg(long, value_name = "KEY=VALUE", requires = "every", value_parser = parse_tag)]
    tag: Vec<Label>,
}

fn interval(text: &str) -> Result<Duration> {
    let length = seconds(text)?;
    ensure!((MIN_INTERVAL..=MAX_INTERVAL).contains(&length), "an interval lasts from 0.1 seconds to a day");
    Ok(length)
}

impl Intervals {
    /// Checks the options, and returns the server and the folder.
    pub fn open(&self, folder: &Path) -> Result<(Option<Address>, Folder)> {
        // The address is parsed here and not by clap, whose error would quote it with its password.
        let server = self.push.as_deref().map(Address::parse).transpose();
        let server = server.unwrap_or_else(|error| misuse(&format!("--push: {error}")));
        check_tags(&self.tag).unwrap_or_else(|error| misuse(&format!("--tag: {error}")));
        super::overwriting::refuse_standard_output(folder);
        Ok((server, Folder::open(folder, self.keep as usize)?))
    }
}

/// Saves and pushes the profiles of one recording. A failure to do either does not end the recording.
pub struct Destination<'a> {
    path: PathBuf,
    folder: Folder,
    pusher: Option<Pusher>,
    tags: &'a [Label],
    /// This is `None` with `--quiet`.
    own_code: Option<&'a OwnCode>,
    /// Whether the warnings about a profile have been shown. Those of the later ones would mostly be the same.
    has_warned: bool,
    saved: u64,
    unsaved: u64,
}

impl<'a> Destination<'a> {
    /// This starts a thread, so the signals must have been blocked before.
    pub fn open(options: &'a Intervals, path: &Path, own_code: Option<&'a OwnCode>) -> Result<Self> {
        let (server, folder) = options.open(path)?;
        Ok(Self {
            path: path.to_owned(),
            folder,
            pusher: server.map(|server| Pusher::start(server, output::warning)).transpose()?,
            tags: &options.tag,
            own_code,
            has_warned: false,
            saved: 0,
            unsaved: 0,
        })
    }

    pub fn take(&mut self, mut profile: Profile) {
        profile.recording.label_all(self.tags.to_vec());
        match self.folder.save(&profile) {
            Ok(path) => {
                self.saved += 1;
                self.show(&profile, &path).unwrap_or_else(|error| output::error(&error));
            }
            Err(error) => {
                self.unsaved += 1;
                output::error(&error);
            }
        }
        if let lost @ 1.. = profile.recording.metadata.losses.samples {
            output::warning(&format!(
                "The kernel's buffer was full, so this interval has lost {}. Lower -F or --stack-size.",
                count(lost, "sample")
            ));
        }
        if let Some(pusher) = &self.pusher {
            pusher.push(&profile, self.tags).unwrap_or_else(|error| output::error(&error));
        }
    }

    fn show(&mut self, profile: &Profile, path: &Path) -> Result<()> {
        let Some(own_code) = self.own_code else { return Ok(()) };
        output::lines(&[format!("Saved {}.", path.display())]);
        if !self.has_warned && !profile.recording.samples.is_empty() {
            self.has_warned = true;
            let query = Query { corrections: own_code.corrections(), ..Query::default() };
            let report = lines(&Selection::new(profile, &query)?, Some(1));
            output::message(|page| page.warnings(&report.warnings));
        }
        Ok(())
    }

    /// Gives the server its last chance, and says how it all went. Fails if a profile could not be saved.
    pub fn finish(self) -> Result<()> {
        let (totals, is_quiet) = (self.pusher.map(Pusher::finish), self.own_code.is_none());
        match totals {
            Some(Totals { sent, dropped: dropped @ 1.. }) => {
                output::warning(&format!(
                    "callsite pushed {}, and dropped {}.",
                    count(sent, "sample"),
                    count(dropped, "sample")
                ));
            }
            Some(Totals { sent, .. }) if !is_quiet => {
                output::lines(&[format!("Pushed {}.", count(sent, "sample"))])
            }
            _ => {}
        }
        if !is_quiet && self.saved > 0 {
            let folder = self.path.components().as_path().to_string_lossy();
            output::lines(&[format!("Next: callsite import {}/*.callsite", shlex::try_quote(&folder)?)]);
        }
        ensure!(self.unsaved == 0, "{} could not be saved", count(self.unsaved, "profile"));
        Ok(())
    }
}
