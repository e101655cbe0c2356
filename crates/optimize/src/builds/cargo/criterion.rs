//! Benchmarks that use criterion. By default it spends a good part of a run on statistics and plots.

use std::ffi::OsString;
use std::path::Path;

/// With these, criterion runs each benchmark for that many seconds and does nothing else.
pub const PROFILE_TIME: [&str; 2] = ["--profile-time", "5"];

/// Whether `PROFILE_TIME` can be added to these arguments. Options such as `--save-baseline` need the statistics.
pub fn takes_profile_time(benchmark: &Path, arguments: &[OsString]) -> bool {
    let is_option = |word: &OsString| word.as_encoded_bytes().starts_with(b"-") && word != "--exact";
    // A package may have benchmarks with other harnesses beside criterion's, so the binary itself has to tell.
    let has_option = |binary: Vec<u8>| {
        [&b"criterion"[..], b"profile-time"].iter().all(|text| memchr::memmem::find(&binary, text).is_some())
    };
    !arguments.iter().any(is_option) && std::fs::read(benchmark).is_ok_and(has_option)
}
