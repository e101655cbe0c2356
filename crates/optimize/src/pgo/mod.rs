//! Profile-guided optimisation: CPU profiles for Go's compiler, and instrumentation counters for rustc and clang.

pub mod fetch;
pub mod go;
pub mod llvm;
pub mod stats;

use callsite_analysis::comparisons::audit::Training;
use callsite_profile::logging::LogError;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// A loaded profile of the kind that a compiler takes for PGO.
pub enum Feedback {
    Go(go::Calls),
    Llvm(llvm::Counts),
}

impl Feedback {
    /// Returns the report of `pgo stats`, with at most `limit` rows in each list.
    pub fn stats(&self, limit: Option<usize>) -> stats::Stats {
        match self {
            Self::Go(calls) => stats::of_go(calls, limit),
            Self::Llvm(counts) => stats::of_llvm(counts, limit),
        }
    }

    /// Returns how hot each function was, which `pgo audit` compares with a profile of the real work.
    pub fn training(&self) -> Training {
        match self {
            Self::Go(calls) => calls.training(),
            Self::Llvm(counts) => counts.training(),
        }
    }
}

/// Returns up to `length` bytes from the start of a file, so that its format can be recognised.
///
/// A pipe gives nothing, because its real reader would then miss those bytes.
pub fn start_of(path: &Path, length: u64) -> Vec<u8> {
    let mut start = Vec::new();
    if path.is_file() {
        File::open(path)
            .and_then(|file| file.take(length).read_to_end(&mut start))
            .ok_or_log(format_args!("read {}", path.display()));
    }
    start
}
