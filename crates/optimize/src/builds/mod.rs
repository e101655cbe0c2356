//! Driving compilers.

pub mod cargo;
mod cargo_runner;
mod cargo_wrapper;
pub(crate) mod child_output;
pub(crate) mod clang;
pub mod criterion;
pub(crate) mod debug_settings;
pub(crate) mod profile_settings;
pub mod profiled;
pub(crate) mod rustflags;
