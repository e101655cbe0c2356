//! Driving compilers.

pub mod cargo;
mod cargo_runner;
mod cargo_wrapper;
pub mod clang;
pub mod criterion;
pub mod debug_settings;
pub mod profile_settings;
pub mod profiled;
pub mod rustflags;
pub mod said;
