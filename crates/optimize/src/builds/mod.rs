//! Builds the user's project, either with Cargo or with the user's own command and clang.

pub(crate) mod cache;
pub mod cargo;
pub(crate) mod child_output;
pub(crate) mod clang;
