//! The filters that the user sets in the page, which arrive in the query string of a request.

use anyhow::{Context, Result};
use callsite_analysis::Query;

/// Each field is empty if the page does not filter by it.
#[derive(Clone, Default, PartialEq)]
pub struct Filters {
    event: String,
    /// Thread IDs, separated by commas.
    threads: String,
    /// A process as `ID:NAME`, because a process that calls `exec` keeps its ID. The ID may also stand alone.
    process: String,
    /// The start of a time range, in seconds since the recording began.
    from: String,
    /// The end of that range.
    to: String,
}

impl Filters {
    pub fn from_query_string(query_string: &str) -> Self {
        let mut filters = Self::default();
        for (name, value) in form_urlencoded::parse(query_string.as_bytes()) {
            let field = match &*name {
                "event" => &mut filters.event,
                "threads" => &mut filters.threads,
                "process" => &mut filters.process,
                "from" => &mut filters.from,
                "to" => &mut filters.to,
                _ => continue,
            };
            *field = value.into_owned();
        }
        filters
    }

    /// Applies these filters to the query of the command line. The event replaces that of the query, and the
    /// other filters keep only samples that the query keeps too.
    pub fn narrow(&self, mut query: Query) -> Result<Query> {
        if !self.event.is_empty() {
            query.event = Some(self.event.clone());
        }
        if !self.threads.is_empty() {
            query.among_threads = self.threads.split(',').map(str::to_owned).collect();
        }
        if !self.process.is_empty() {
            query.within_process = self.process.splitn(2, ':').map(str::to_owned).collect();
        }
        let (from, to) = (seconds_to_nanoseconds(&self.from)?, seconds_to_nanoseconds(&self.to)?);
        if from.is_some() || to.is_some() {
            let range = query.time.unwrap_or(0..u64::MAX);
            query.time = Some(range.start.max(from.unwrap_or(0))..range.end.min(to.unwrap_or(u64::MAX)));
        }
        Ok(query)
    }
}

fn seconds_to_nanoseconds(seconds: &str) -> Result<Option<u64>> {
    if seconds.is_empty() {
        return Ok(None);
    }
    let seconds: f64 = seconds.parse().ok().context("A time must be a number of seconds.")?;
    Ok(Some((seconds * 1e9).round() as u64))
}
