//! `callsite pgo fetch`.

use super::go_output::GoOutput;
use crate::cli::{misuse, output, values};
use anyhow::{Context, Result, anyhow, ensure};
use callsite_optimize::pgo::fetch::{Address, Search, datadog, pyroscope};
use callsite_optimize::pgo::go::Calls;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// As in datadog-pgo.
const DATADOG_RANGE: Duration = Duration::from_secs(72 * 3600);
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

/// Get a Go program's profiles from Datadog or Pyroscope, and merge them for its compiler
#[derive(clap::Args)]
#[command(after_help = "\
Datadog takes DD_API_KEY, DD_APP_KEY and DD_SITE. Pyroscope takes PROFILECLI_URL, PROFILECLI_TENANT_ID, and
PROFILECLI_TOKEN or else PROFILECLI_USERNAME and PROFILECLI_PASSWORD.

Example: callsite pgo fetch datadog 'service:shop env:prod' -o cmd/shop/default.pgo")]
pub struct Args {
    #[arg(value_enum)]
    source: Source,
    /// Such as 'service:shop env:prod' for Datadog, or '{service_name="shop"}' for Pyroscope
    #[arg(required = true, value_name = "QUERY")]
    queries: Vec<String>,
    /// The profile to write. As with datadog-pgo, it may follow the queries instead
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The server's address
    #[arg(long)]
    url: Option<String>,
    /// How far back to look [default: 72h for Datadog, 24h for Pyroscope]
    #[arg(long, value_name = "TIME", value_parser = span)]
    from: Option<Duration>,
    /// How many profiles Datadog gives for each query, the busiest first
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    profiles: u32,
    /// How long to wait in all, with the retries
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = span)]
    timeout: Duration,
    /// Exit with 1 if the fetch fails. Otherwise that is a warning, so that a release still builds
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

fn span(text: &str) -> Result<Duration> {
    let span = values::seconds(text).or_else(|_| humantime::parse_duration(text));
    span.ok()
        .filter(|span| !span.is_zero() && *span <= LONGEST)
        .context("give a time such as 90s, 1h30m or 7d")
}

impl Args {
    pub fn run(mut self) -> Result<()> {
        let path = self.take_output().unwrap_or_else(|| misuse("name the profile to write with -o FILE"));
        // clap does not parse it, since its error would quote the address, password and all.
        let url = self.url.as_deref().map(Address::parse).transpose();
        let url = url.unwrap_or_else(|error| misuse(&format!("--url: {error}")));
        match self.fetch(url, &path).map_err(|error| anyhow!("{error:#}. {}", output::as_it_was(&path))) {
            Err(error) if !self.fail => {
                output::warning(&format!("The fetch failed: {error}. With --fail this is an error."));
                Ok(())
            }
            inputs => self.go.write(inputs?, &path),
        }
    }

    /// `-o`, or else a last argument that cannot be a query.
    fn take_output(&mut self) -> Option<PathBuf> {
        let has_several = self.queries.len() > 1;
        let is_file = |last: &mut String| has_several && !last.contains([':', '=']);
        self.output.take().or_else(|| self.queries.pop_if(is_file).map(PathBuf::from))
    }

    fn fetch(&self, url: Option<Address>, path: &Path) -> Result<Vec<(String, Calls)>> {
        output::check(path)?;
        let now = SystemTime::now();
        let from = self.from.unwrap_or(match self.source {
            Source::Datadog => DATADOG_RANGE,
            Source::Pyroscope => pyroscope::LONGEST_RANGE,
        });
        let time = (now - from).max(UNIX_EPOCH)..now;
        let search =
            Search { queries: self.queries.clone(), url, time, timeout: self.timeout, say: output::note };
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
