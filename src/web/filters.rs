//! The filters that the user sets in the page, which arrive in the query string of a request.

use anyhow::{Context, Result};
use callsite_analysis::Query;

/// Each field is empty if the page does not filter by it.
#[derive(Clone, Default, PartialEq)]
pub struct Filters {
    event: String,
    /// Thread IDs, separated by commas.
    threads: String,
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
                "from" => &mut filters.from,
                "to" => &mut filters.to,
                _ => continue,
            };
            *field = value.into_owned();
        }
        filters
    }

    /// Applies these filters to the query of the command line. The event and the threads replace those of the query,
    /// and the two time ranges are intersected.
    pub fn narrow(&self, mut query: Query) -> Result<Query> {
        if !self.event.is_empty() {
            query.event = Some(self.event.clone());
        }
        if !self.threads.is_empty() {
            query.threads = self.threads.split(',').map(str::to_owned).collect();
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
