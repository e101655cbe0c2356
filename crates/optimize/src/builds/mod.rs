//! Builds the user's project, either with Cargo or with the user's own command and clang or gcc.

pub(crate) mod cache;
pub mod cargo;
pub(crate) mod child_output;
pub(crate) mod command;
mod compilations;
pub(crate) mod llvm_tools;
