//! LLVM's instrumented PGO, for Rust and clang: training, reading the counts, and building with them.

pub mod applied;
pub mod builder;
mod counts;
mod plain_command;
mod pool;
pub(crate) mod runs;
pub mod settings;
mod tool;
pub mod train;

pub use counts::{Counts, CutOff, is_llvm_profile};
