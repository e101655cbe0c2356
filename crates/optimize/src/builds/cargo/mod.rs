//! Builds one target of a Cargo project, in a folder that is separate from the user's ordinary build.
//!
//! A `Request` holds the user's options. `Project::open` resolves it to one target, and `Project::build` builds that
//! target and returns the command that runs it.

pub mod criterion;
pub(crate) mod debug_info;
pub mod for_profiling;
mod invocation;
pub(crate) mod profile;
mod project;
mod request;
pub mod revision;
mod runner;
mod rustc_wrapper;
pub(crate) mod rustflags;
mod target_selection;

pub use project::{Overrides, Project};
pub use request::Request;

/// Returns the Cargo to run. `CARGO` names it when callsite itself was started by Cargo.
fn cargo_program() -> std::ffi::OsString {
    std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into())
}
