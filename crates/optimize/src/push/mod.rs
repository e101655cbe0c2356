//! Sending profiles to Pyroscope, for `record --push`.

mod queue;
mod requests;
mod tags;

pub use queue::{Pusher, Totals};
pub use tags::{check_tags, parse_tag};
