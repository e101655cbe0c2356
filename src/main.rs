//! callsite, a sampling profiler that sees through inlining. `docs/architecture.md` is the map.

#![cfg_attr(feature = "fuzz", no_main, allow(dead_code, unused_imports))]

mod cli;
#[cfg(feature = "fuzz")]
mod fuzz;
mod highlight;
mod load;
mod terminal;
mod web;

use callsite_profile::text::sanitize::sanitize;
use std::io::Write;

#[cfg(not(feature = "fuzz"))]
fn main() -> std::process::ExitCode {
    tune_allocator();
    start_logging();
    cli::run()
}

/// glibc would give the memory of unwound stacks back to the kernel and fault it in again, and grow each thread's
/// heap by one system call a page.
fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in [(libc::M_TRIM_THRESHOLD, 64 << 20), (libc::M_TOP_PAD, 32 << 20)] {
        // SAFETY: mallopt takes no memory, and locks the allocator itself.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

/// `CALLSITE_LOG=debug` shows what callsite does, and the errors that it passes over.
///
/// Other crates are left out, because those that speak HTTP would log the secrets in a request's headers.
fn start_logging() {
    let Ok(filter) = std::env::var("CALLSITE_LOG") else { return };
    let mut logger = env_logger::Builder::new();
    logger.filter_module("callsite", filter.parse().unwrap_or(log::LevelFilter::Debug));
    logger.format(|out, record| writeln!(out, "callsite: {}", sanitize(&record.args().to_string()))).init();
}
