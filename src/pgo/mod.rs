//! Feeding profiles back to compilers: Go's, and LLVM's with instrumentation.

pub mod fetch;
pub mod go;
pub mod llvm;
pub mod stats;

use crate::analysis::audit::Training;
use crate::load;
use anyhow::{Context, Result};
use std::path::Path;

/// What a compiler is given to optimise by.
pub enum Feedback {
    Go(go::Calls),
    Llvm(llvm::Counts),
}

impl Feedback {
    pub fn load(path: &Path, options: &load::Options) -> Result<Self> {
        std::fs::metadata(path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(match llvm::is_llvm_profile(path) {
            true => Self::Llvm(llvm::Counts::load(path)?),
            false => Self::Go(go::Calls::load(path, options)?),
        })
    }

    pub fn stats(&self, limit: Option<usize>) -> stats::Stats {
        match self {
            Self::Go(calls) => stats::of_go(calls, limit),
            Self::Llvm(counts) => stats::of_llvm(counts, limit),
        }
    }

    pub fn training(&self) -> Training {
        match self {
            Self::Go(calls) => calls.training(),
            Self::Llvm(counts) => counts.training(),
        }
    }
}
