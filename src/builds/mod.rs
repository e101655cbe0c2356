//! Driving compilers.

pub mod cargo;
mod cargo_wrapper;
pub mod clang;
mod debug_settings;
pub mod profiled;
pub mod rustflags;
