//! Fetches a CPU profile from the `net/http/pprof` handler of a running Go service.

use super::decode_calls;
use crate::http::Address;
use crate::http::request::Request;
use crate::pgo::go::Calls;
use anyhow::{Context, Result};
use std::time::Duration;

const DEFAULT_SECONDS: u32 = 30;
/// How long to wait for the response, beyond the time that the profiling itself takes.
const GRACE_PERIOD: Duration = Duration::from_secs(15);

/// Profiles the service for `seconds`, or else for as long as the `seconds=` parameter of its address says.
pub fn fetch(mut address: Address, seconds: Option<u32>, note: fn(&str)) -> Result<Calls> {
    if address.path.is_empty() || address.path.ends_with("/debug/pprof") {
        address = address.with_path_suffix("/debug/pprof").with_path_suffix("/profile");
    }
    let in_address = address.query.iter().rev().find_map(|parameter| parameter.strip_prefix("seconds="));
    let seconds = seconds.or(in_address.and_then(|text| text.parse().ok())).unwrap_or(DEFAULT_SECONDS);
    address.query.retain(|parameter| !parameter.starts_with("seconds="));
    address.query.push(format!("seconds={seconds}"));

    note(&format!("Profiling {address} for {seconds} s."));
    let timeout = Duration::from_secs(seconds.into()) + GRACE_PERIOD;
    let body = Request::new(address.clone()).send(timeout, note)?;
    decode_calls(&body).with_context(|| format!("Go's compiler cannot use what {address} sent"))
}
