//! Getting Go profiles over HTTP: from a running service, from Datadog and from Pyroscope.

mod address;
pub mod datadog;
pub mod pyroscope;
mod request;
pub mod service;

pub use address::Address;

use super::go::Calls;
use anyhow::Result;
use callsite_formats::pprof::decode_response;
use std::ops::Range;
use std::time::{Duration, SystemTime};

pub struct Search {
    pub queries: Vec<String>,
    pub url: Option<Address>,
    pub time: Range<SystemTime>,
    /// For all requests and retries together.
    pub timeout: Duration,
    /// Tells the user of a retry.
    pub say: fn(&str),
}

/// Each profile that a server sent, by a name for the user, or why it is of no use.
pub type Fetched = Vec<(String, Result<Calls>)>;

fn calls(sent: &[u8]) -> Result<Calls> {
    Calls::of_pprof(&decode_response(sent)?)
}

/// Secrets often come with a line end.
fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// With a thread for each, since they mostly wait.
pub fn at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(items.iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|thread| thread.join().expect("a thread panicked")).collect()
    })
}
