//! callsite, a sampling profiler that sees through inlining. `docs/architecture.md` explains the crates.
//!
//! This crate is the user interface: the command line, the terminal output and the web page.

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

/// Makes glibc's allocator keep freed memory, and grow its heaps in large steps.
///
/// By default it would return the memory of unwound stacks to the kernel only to fault it in again, and it would
/// make a system call for each page that it adds to a thread's heap.
fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in [(libc::M_TRIM_THRESHOLD, 64 << 20), (libc::M_TOP_PAD, 32 << 20)] {
        // SAFETY: mallopt takes no pointers, and it locks the allocator itself.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

/// Starts logging if `CALLSITE_LOG` is set. The level `debug` shows the files that callsite looks for, and the errors
/// that it ignores.
///
/// The messages of dependencies are left out, because the HTTP crates would log the secrets in a request's headers.
fn start_logging() {
    let Ok(filter) = std::env::var("CALLSITE_LOG") else { return };
    let mut logger = env_logger::Builder::new();
    logger.filter_module("callsite", filter.parse().unwrap_or(log::LevelFilter::Debug));
    logger.format(|out, record| writeln!(out, "callsite: {}", sanitize(&record.args().to_string()))).init();
}
