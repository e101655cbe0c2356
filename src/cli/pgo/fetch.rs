//! The `callsite pgo fetch` command, which gets Go profiles from a continuous profiling service.

use super::go_output::GoOutput;
use crate::cli::{misuse, output, values};
use anyhow::{Context, Result, anyhow, ensure};
use callsite_optimize::http::Address;
use callsite_optimize::pgo::fetch::{Search, datadog, pyroscope};
use callsite_optimize::pgo::go::Calls;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The default of `--from` for Datadog, which is that of Datadog's own tool, datadog-pgo.
const DATADOG_DEFAULT_FROM: Duration = Duration::from_secs(72 * 3600);
/// The longest time that an option accepts: ten years.
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 86_400);

/// Get a Go program's profiles from Datadog or Pyroscope, and merge them for its compiler
///
/// For Datadog, set DD_API_KEY, DD_APP_KEY and DD_SITE. For Pyroscope, set PROFILECLI_URL, PROFILECLI_TENANT_ID, and
/// either PROFILECLI_TOKEN or both PROFILECLI_USERNAME and PROFILECLI_PASSWORD.
#[derive(clap::Args)]
pub struct Args {
    /// Fetch the profiles from this kind of server
    #[arg(value_enum)]
    source: Source,
    /// Which profiles to fetch, such as 'service:shop env:prod' for Datadog, or '{service_name="shop"}' for Pyroscope
    #[arg(required = true, value_name = "QUERY")]
    queries: Vec<String>,
    /// The profile to write. As with datadog-pgo, you may put it after the queries instead
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The server's address, which overrides DD_SITE and PROFILECLI_URL
    #[arg(long)]
    url: Option<String>,
    /// How far back to look [default: 72h for Datadog, 24h for Pyroscope]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    from: Option<Duration>,
    /// How many profiles to take from Datadog for each query. It picks those that used the most CPU
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    profiles: u32,
    /// The time allowed for all requests and retries together
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration)]
    timeout: Duration,
    /// Exit with status 1 if the fetch fails. By default that is only a warning, so that a release still builds
    #[arg(long)]
    fail: bool,
    #[command(flatten)]
    go: GoOutput,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Source {
    Datadog,
    Pyroscope,
}

/// Parses a positive number of seconds, or a time with units.
fn parse_duration(text: &str) -> Result<Duration> {
    let duration = values::seconds(text).or_else(|_| humantime::parse_duration(text));
    duration
        .ok()
        .filter(|duration| !duration.is_zero() && *duration <= MAX_DURATION)
        .context("give a time such as 90s, 1h30m or 7d")
}

impl Args {
    pub fn run(mut self) -> Result<()> {
        let path = self.take_output().unwrap_or_else(|| misuse("name the profile to write with -o FILE"));
        // The address is parsed here and not by clap, whose error would quote it with its password.
        let url = self.url.as_deref().map(Address::parse).transpose();
        let url = url.unwrap_or_else(|error| misuse(&format!("--url: {error}")));
        match self
            .fetch(url, &path)
            .map_err(|error| anyhow!("{error:#}. {}", output::describe_unchanged(&path)))
        {
            Err(error) if !self.fail => {
                output::warning(&format!("The fetch failed: {error}. With --fail this is an error."));
                Ok(())
            }
            inputs => self.go.write(inputs?, &path),
        }
    }

    /// Takes the output path from `-o`, or else from a last argument that cannot be a query.
    fn take_output(&mut self) -> Option<PathBuf> {
        if self.output.is_some() {
            return self.output.take();
        }
        match &self.queries[..] {
            [_, .., last] if !last.contains([':', '=']) => self.queries.pop().map(PathBuf::from),
            _ => None,
        }
    }

    /// Returns the usable profiles with their names, and warns about the others.
    fn fetch(&self, url: Option<Address>, path: &Path) -> Result<Vec<(String, Calls)>> {
        output::check(path)?;
        let now = SystemTime::now();
        let from = self.from.unwrap_or(match self.source {
            Source::Datadog => DATADOG_DEFAULT_FROM,
            Source::Pyroscope => pyroscope::MAX_QUERY_LENGTH,
        });
        let time = (now - from).max(UNIX_EPOCH)..now;
        let search =
            Search { queries: self.queries.clone(), url, time, timeout: self.timeout, note: output::note };
        let fetched = match self.source {
            Source::Datadog => datadog::fetch(&search, self.profiles),
            Source::Pyroscope => pyroscope::fetch(&search),
        }?;
        let count = fetched.len();
        let mut inputs = Vec::new();
        for (name, calls) in fetched {
            match calls {
                Ok(calls) => inputs.push((name, calls)),
                Err(error) => output::warning(&format!("The profile {name} is left out: {error:#}.")),
            }
        }
        let from = humantime::format_duration(from);
        ensure!(
            !inputs.is_empty(),
            "no usable profile of the last {from} matches {}",
            self.queries.join(" or ")
        );
        ensure!(
            !self.fail || inputs.len() == count,
            "only {} of the {count} profiles can be used",
            inputs.len()
        );
        Ok(inputs)
    }
}
