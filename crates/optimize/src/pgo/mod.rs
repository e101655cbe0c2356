//! Feeding profiles back to compilers: Go's, and LLVM's with instrumentation.

pub mod fetch;
pub mod go;
pub mod llvm;
pub mod stats;

use callsite_analysis::comparisons::audit::Training;

use std::io::Read;

/// What a compiler is given to optimise by.
pub enum Feedback {
    Go(go::Calls),
    Llvm(llvm::Counts),
}

impl Feedback {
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

/// The first bytes of a file, or as many as can be read. A pipe gives nothing, since its reader would then miss those bytes.
pub fn start_of(path: &std::path::Path, length: u64) -> Vec<u8> {
    let mut start = Vec::new();
    if path.is_file() {
        let _ = std::fs::File::open(path).and_then(|file| file.take(length).read_to_end(&mut start));
    }
    start
}
