//! Feeding profiles back to compilers: Go's, and LLVM's with instrumentation.

pub mod fetch;
pub mod go;
pub mod llvm;
pub mod stats;

use crate::analysis::audit::Training;
use crate::formats::llvm_sample;
use crate::load;
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// What a compiler is given to optimise by.
pub enum Feedback {
    Go(go::Calls),
    Llvm(llvm::Counts),
}

impl Feedback {
    pub fn load(path: &Path, options: &load::Options) -> Result<Self> {
        std::fs::metadata(path).with_context(|| format!("cannot open {}", path.display()))?;
        ensure!(
            !llvm_sample::fits(&String::from_utf8_lossy(&start_of(path, crate::formats::kinds::SNIFFED))),
            "{} is a profile of samples, for clang's -fprofile-sample-use. This command takes the counters of `callsite pgo train`, or a profile of a Go program. `llvm-profdata show --sample` lists its contents",
            path.display()
        );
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

/// As much as can be read. A pipe gives nothing, since its reader would then miss those bytes.
fn start_of(path: &Path, length: u64) -> Vec<u8> {
    let mut start = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(length).read_to_end(&mut start));
    }
    start
}
