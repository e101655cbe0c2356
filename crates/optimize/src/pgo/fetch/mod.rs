//! Fetches Go profiles over HTTP: from a running service, from Datadog and from Pyroscope.

pub mod datadog;
pub mod pyroscope;
pub mod service;

use super::go::Calls;
use crate::http::Address;
use anyhow::Result;
use callsite_formats::pprof::decode_response;
use std::ops::Range;
use std::time::{Duration, SystemTime};

/// What to ask of a continuous profiling service.
pub struct Search {
    /// The queries, in the service's own language.
    pub queries: Vec<String>,
    /// The server's address. If it is `None`, the service's environment variables give it.
    pub url: Option<Address>,
    /// The period that the profiles should cover.
    pub time: Range<SystemTime>,
    /// The time allowed for all requests and retries together.
    pub timeout: Duration,
    /// Shows the user a note, such as that a request will be retried.
    pub note: fn(&str),
}

/// The profiles that a search found. Each has a name for messages, and either its calls or why it cannot be used.
pub type Fetched = Vec<(String, Result<Calls>)>;

/// Decodes a pprof file that a server sent.
fn decode_calls(body: &[u8]) -> Result<Calls> {
    Calls::of_pprof(&decode_response(body)?)
}

/// Applies `work` to all items at the same time. Each gets a thread of its own, because it mostly waits for a server.
pub fn map_concurrently<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a thread panicked")).collect()
    })
}
