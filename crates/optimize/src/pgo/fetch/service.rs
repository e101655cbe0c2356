//! A profile of a running Go service, from its `net/http/pprof` handler.

use super::Address;
use super::request::Request;
use crate::pgo::go::Calls;
use anyhow::{Context, Result};
use std::time::Duration;

const DEFAULT_SECONDS: u32 = 30;
/// Beyond the time that the profile itself takes.
const PATIENCE: Duration = Duration::from_secs(15);

/// `seconds` outranks what the address says.
pub fn fetch(mut address: Address, seconds: Option<u32>, say: fn(&str)) -> Result<Calls> {
    if address.path.is_empty() || address.path.ends_with("/debug/pprof") {
        address = address.ending_in("/debug/pprof").ending_in("/profile");
    }
    let stated = address.query.extract_if(.., |part| part.starts_with("seconds=")).last();
    let seconds =
        seconds.or(stated.and_then(|part| part.split_once('=')?.1.parse().ok())).unwrap_or(DEFAULT_SECONDS);
    address.query.push(format!("seconds={seconds}"));
    say(&format!("Profiling {address} for {seconds} s."));
    let sent = Request::to(address.clone()).send(Duration::from_secs(seconds.into()) + PATIENCE, say)?;
    super::calls(&sent).with_context(|| format!("Go's compiler cannot use what {address} sent"))
}
