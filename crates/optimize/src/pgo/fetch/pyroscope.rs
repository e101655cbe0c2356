//! Pyroscope's merged profile, by the Connect protocol and with the variables of its `profilecli`.

use super::request::Request;
use super::{Address, Fetched, Search, at_once, calls, variable};
use anyhow::{Context, Result, anyhow};
use callsite_formats::pprof::decode_response;
use prost::Message;
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

const PATH: &str = "/querier.v1.QuerierService/SelectMergeProfile";
const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";
/// A default server refuses a query over a longer time (`max_query_length`).
pub const LONGEST_RANGE: Duration = Duration::from_secs(24 * 3600);
/// And it looks no further back than this (`max_query_lookback`).
const USUAL_LOOKBACK: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Message)]
struct SelectMergeProfile {
    #[prost(string, tag = "1")]
    profile_type: String,
    #[prost(string, tag = "2")]
    label_selector: String,
    /// Milliseconds since 1970.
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

pub fn fetch(search: &Search) -> Result<Fetched> {
    let stated = || {
        Address::parse(&variable("PROFILECLI_URL").context("name the server with --url or PROFILECLI_URL")?)
    };
    let mut address = search.url.clone().map_or_else(stated, Ok)?.ending_in(PATH);
    let login = variable("PROFILECLI_USERNAME")
        .map(|user| (user, variable("PROFILECLI_PASSWORD").unwrap_or_default()));
    address.login = address.login.or(login);
    let milliseconds =
        |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;

    let started = Instant::now();

    let ask = |selector: &str, time: &Range<SystemTime>| {
        let message = SelectMergeProfile {
            profile_type: CPU.to_owned(),
            label_selector: selector.to_owned(),
            start: milliseconds(time.start),
            end: milliseconds(time.end),
            stack_trace_selector: StackTraceSelector {
                go_pgo: GoPgo { keep_locations: 5, aggregate_callees: true },
            },
        };
        let mut request = Request::to(address.clone()).header("Connect-Protocol-Version", "1");
        if let Some(token) = variable("PROFILECLI_TOKEN").filter(|_| address.login.is_none()) {
            request = request.secret("Authorization", "Bearer ", token);
        }
        if let Some(tenant) = variable("PROFILECLI_TENANT_ID") {
            request = request.header("X-Scope-OrgID", tenant);
        }
        let time_left = search.timeout.saturating_sub(Duration::from_secs(started.elapsed().as_secs()));
        request.posting("application/proto", message.encode_to_vec()).send(time_left, search.say)
    };
    let ask_by_day = |query: &String| {
        let selector = if query.contains('{') { query.clone() } else { format!("{{{query}}}") };
        let mut fetched = Fetched::new();
        for time in ranges(&search.time) {
            let name = format!("{selector} up to {}", humantime::format_rfc3339_seconds(time.end));
            match ask(&selector, &time) {
                Ok(sent) if has_no_samples(&sent) => {}
                Ok(sent) => fetched.push((name, calls(&sent))),
                Err(error) if time.end == search.time.end => return Err(error),
                Err(error) if time.start + USUAL_LOOKBACK <= search.time.end => {
                    (search.say)(&format!("The server gives nothing older for {selector}: {error:#}."));
                    break;
                }
                Err(error) => {
                    fetched.push((name, Err(error)));
                    break;
                }
            }
        }
        if fetched.is_empty() {
            fetched.push((selector, Err(anyhow!("it is empty"))));
        }
        Ok(fetched)
    };
    let fetched: Vec<Fetched> = at_once(&search.queries, ask_by_day).into_iter().collect::<Result<_>>()?;
    Ok(fetched.into_iter().flatten().collect())
}

/// Cuts `time` into ranges that a default server accepts, the latest first. The server includes both ends of a range,
/// so each ends a millisecond before the next starts.
fn ranges(time: &Range<SystemTime>) -> impl Iterator<Item = Range<SystemTime>> {
    let ends = std::iter::successors(Some(time.end), |end| end.checked_sub(LONGEST_RANGE));
    ends.take_while(|end| *end > time.start).map(|end| {
        let start = end.checked_sub(LONGEST_RANGE).map_or(time.start, |start| start.max(time.start));
        start..if end == time.end { end } else { end - Duration::from_millis(1) }
    })
}

/// A day on which the program did not run is no fault.
fn has_no_samples(sent: &[u8]) -> bool {
    sent.is_empty() || decode_response(sent).is_ok_and(|file| file.samples.is_empty())
}
