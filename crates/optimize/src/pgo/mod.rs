//! Profile-guided optimisation.
//!
//! `go` and `fetch` make CPU profiles for Go's compiler. `training` gets `counts` from an instrumented program, and keeps
//! them in the formats of `llvm` or `gcc`. `building` gives a compiler those counts or a recording, and `bolt` rewrites a
//! finished binary.

pub mod bolt;
pub mod building;
pub mod counts;
pub mod fetch;
pub mod gcc;
pub mod go;
pub mod llvm;
pub mod stats;
pub mod training;

use callsite_analysis::comparisons::audit::Training;
use callsite_profile::logging::LogError;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// A loaded profile of the kind that a compiler takes for PGO.
pub enum Feedback {
    Go(go::Calls),
    Counts(counts::Counts),
}

impl Feedback {
    /// Returns the report of `pgo stats`, with at most `limit` rows in each list.
    pub fn stats(&self, limit: Option<usize>) -> stats::Stats {
        match self {
            Self::Go(calls) => stats::of_go(calls, limit),
            Self::Counts(counts) => stats::of_counts(counts, limit),
        }
    }

    /// Returns how hot each function was, which `pgo audit` compares with a profile of the real work.
    pub fn training(&self) -> Training {
        match self {
            Self::Go(calls) => calls.training(),
            Self::Counts(counts) => counts.training(),
        }
    }
}

/// Whether a file holds the counters of a training, or is named as if it did.
pub fn is_training(path: &Path) -> bool {
    gcc::is_gcc_profile(path) || llvm::is_llvm_profile(path)
}

/// Fails unless the file starts as the profile of a training does.
pub fn check_training(path: &Path) -> anyhow::Result<()> {
    if gcc::is_gcc_profile(path) { Ok(()) } else { llvm::check_format(path) }
}

/// Reads the counters of a training, whichever compiler they are for.
pub fn load_training(path: &Path) -> anyhow::Result<counts::Counts> {
    if gcc::is_gcc_profile(path) { Ok(gcc::Archive::read(path)?.counts) } else { llvm::load(path) }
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
