//! Fetches merged profiles from Pyroscope.

use super::{Fetched, Search, decode_calls, map_concurrently};
use crate::http::request::{FailureKind, RequestError};
use crate::http::{Address, env_var, pyroscope};
use anyhow::{Context, Result, anyhow};
use callsite_formats::pprof::decode_response;
use prost::Message;
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

const ENDPOINT: &str = "/querier.v1.QuerierService/SelectMergeProfile";
const CPU_PROFILE_TYPE: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";
/// The default of the server's `max_query_length`. It refuses a query that covers a longer time.
pub const MAX_QUERY_LENGTH: Duration = Duration::from_secs(24 * 3600);
/// The default of the server's `max_query_lookback`. It gives no profiles that are older.
const MAX_QUERY_LOOKBACK: Duration = Duration::from_secs(7 * 24 * 3600);
/// How many of the innermost locations of each stack the server is asked to keep.
const KEEP_LOCATIONS: u32 = 5;

/// The fields that callsite sets in the request of Pyroscope's `SelectMergeProfile` call.
#[derive(Message)]
struct SelectMergeProfile {
    #[prost(string, tag = "1")]
    profile_type: String,
    #[prost(string, tag = "2")]
    label_selector: String,
    /// `start` and `end` are in milliseconds since the Unix epoch.
    #[prost(int64, tag = "3")]
    start: i64,
    #[prost(int64, tag = "4")]
    end: i64,
    #[prost(message, required, tag = "6")]
    stack_trace_selector: StackTraceSelector,
}

#[derive(Message)]
struct StackTraceSelector {
    #[prost(message, required, tag = "2")]
    go_pgo: GoPgo,
}

#[derive(Message)]
struct GoPgo {
    #[prost(uint32, tag = "1")]
    keep_locations: u32,
    #[prost(bool, tag = "2")]
    aggregate_callees: bool,
}

/// Fetches one profile for each query and each day. It fails if no request for one of the queries succeeds.
pub fn fetch(search: &Search) -> Result<Fetched> {
    let client = Client { search, address: server_address(search)?, started: Instant::now() };
    let mut fetched = Fetched::new();
    for days in map_concurrently(&search.queries, |query| client.fetch_days(query)) {
        fetched.extend(days?);
    }
    Ok(fetched)
}

fn server_address(search: &Search) -> Result<Address> {
    match &search.url {
        Some(url) => Ok(url.clone()),
        None => Address::parse(
            &env_var("PROFILECLI_URL").context("name the server with --url or PROFILECLI_URL")?,
        ),
    }
}

struct Client<'a> {
    search: &'a Search,
    address: Address,
    /// When the search's timeout began.
    started: Instant,
}

impl Client<'_> {
    /// Fetches the profiles of one query, a day at a time, from the latest day backwards.
    ///
    /// A day that fails is listed with its error, and the older days are still fetched unless they would fail too.
    fn fetch_days(&self, query: &str) -> Result<Fetched> {
        let selector = if query.contains('{') { query.to_owned() } else { format!("{{{query}}}") };
        let mut fetched = Fetched::new();
        let mut has_succeeded = false;
        for day in split_into_days(&self.search.time) {
            let mut name = format!("{selector} up to {}", humantime::format_rfc3339_seconds(day.end));
            let error = match self.fetch_range(&selector, &day) {
                Ok(body) => {
                    has_succeeded = true;
                    if !has_no_samples(&body) {
                        fetched.push((name, decode_calls(&body)));
                    }
                    continue;
                }
                Err(error) => error,
            };
            let reaches_lookback = day.start + MAX_QUERY_LOOKBACK <= self.search.time.end;
            if error.kind == FailureKind::BadRequest && reaches_lookback {
                if has_succeeded {
                    (self.search.note)(&format!("The server gives nothing older for {selector}: {error}."));
                }
                break;
            }
            let is_fatal = error.kind == FailureKind::Fatal;
            if is_fatal && day.start > self.search.time.start {
                name += ", with all earlier days,";
            }
            fetched.push((name, Err(error.into())));
            if is_fatal {
                break;
            }
        }
        if fetched.is_empty() {
            fetched.push((selector, Err(anyhow!("it is empty"))));
        } else if !has_succeeded {
            // Every request failed, and the error of the latest day stands for them all.
            let (_, latest) = fetched.swap_remove(0);
            latest?;
        }
        Ok(fetched)
    }

    /// Asks for the merged profile of one range of time, and returns it as a pprof file.
    fn fetch_range(&self, selector: &str, time: &Range<SystemTime>) -> Result<Vec<u8>, RequestError> {
        let unix_millis =
            |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let message = SelectMergeProfile {
            profile_type: CPU_PROFILE_TYPE.to_owned(),
            label_selector: selector.to_owned(),
            start: unix_millis(time.start),
            end: unix_millis(time.end),
            stack_trace_selector: StackTraceSelector {
                go_pgo: GoPgo { keep_locations: KEEP_LOCATIONS, aggregate_callees: true },
            },
        };
        // Only whole seconds are subtracted, so that a message about the timeout shows a round number.
        let elapsed = Duration::from_secs(self.started.elapsed().as_secs());
        let time_left = self.search.timeout.saturating_sub(elapsed);
        pyroscope::request(&self.address, ENDPOINT, message.encode_to_vec()).send(time_left, self.search.note)
    }
}

/// Splits `time` into ranges that a default server accepts, the latest first.
///
/// The server includes both ends of a range, so each range ends a millisecond before the next one starts.
fn split_into_days(time: &Range<SystemTime>) -> Vec<Range<SystemTime>> {
    let mut days = Vec::new();
    let mut boundary = time.end;
    while boundary > time.start {
        let start = boundary.checked_sub(MAX_QUERY_LENGTH).unwrap_or(time.start).max(time.start);
        let end = if days.is_empty() { boundary } else { boundary - Duration::from_millis(1) };
        days.push(start..end);
        boundary = start;
    }
    days
}

/// Whether the response is for a day on which the program did not run, which is not an error.
fn has_no_samples(body: &[u8]) -> bool {
    body.is_empty() || decode_response(body).is_ok_and(|file| file.samples.is_empty())
}
