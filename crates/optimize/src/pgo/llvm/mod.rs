//! LLVM's instrumentation-based PGO, for rustc and clang: training, reading the counters, and building with them.

pub mod builder;
mod ci_command;
mod counts;
mod profdata;
pub mod profile_use;
mod raw_profiles;
pub(crate) mod runs;
pub mod saved_request;
pub mod train;

pub use counts::{Counts, Cutoff, is_llvm_profile};
