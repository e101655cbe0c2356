//! callsite, a sampling profiler that sees through inlining. `docs/architecture.md` is the map.

#![cfg_attr(feature = "fuzz", no_main, allow(dead_code, unused_imports))]

mod cli;
#[cfg(feature = "fuzz")]
mod fuzz;
mod highlight;
mod load;
mod terminal;
mod web;

#[cfg(not(feature = "fuzz"))]
fn main() -> std::process::ExitCode {
    tune_allocator();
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
