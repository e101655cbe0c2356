//! Driving compilers.

pub mod cargo;
mod cargo_profile;
mod cargo_wrapper;
