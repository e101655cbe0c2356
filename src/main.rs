//! callsite, a sampling profiler that sees through inlining. `docs/architecture.md` is the map.

mod address;
mod analysis;
mod arch;
mod binary;
mod builds;
mod capture;
mod cli;
mod code;
mod formats;
mod highlight;
mod http;
mod load;
mod names;
mod pgo;
mod profile;
mod recorder;
mod remarks;
mod symbolise;
mod terminal;
mod trace;
mod tune;
mod units;
mod web;

fn main() -> std::process::ExitCode {
    cli::run()
}
