//! Opening the files that compilers optimise by.

use super::detect::SNIFFED;
use super::{Loaded, Options, load_or_decode};
use anyhow::{Context, Result, ensure};
use callsite_formats::llvm_sample;
use callsite_optimize::pgo::{Feedback, go, llvm, start_of};
use std::path::Path;

/// Loads LLVM's counters or a Go program's profile, whichever the file holds.
pub fn load_feedback(path: &Path, options: &Options) -> Result<Feedback> {
    std::fs::metadata(path).with_context(|| format!("cannot open {}", path.display()))?;
    ensure!(
        !llvm_sample::fits(&String::from_utf8_lossy(&start_of(path, SNIFFED))),
        "{} is a profile of samples, for clang's -fprofile-sample-use. This command takes the counters of `callsite pgo train`, or a profile of a Go program. `llvm-profdata show --sample` lists its contents",
        path.display()
    );
    Ok(match llvm::is_llvm_profile(path) {
        true => Feedback::Llvm(llvm::Counts::load(path)?),
        false => Feedback::Go(load_go_calls(path, options)?),
    })
}

pub fn load_go_calls(path: &Path, options: &Options) -> Result<go::Calls> {
    let calls = match load_or_decode(path, options)? {
        Loaded::Pprof(file) => go::Calls::of_pprof(&file),
        Loaded::Other(profile) => go::Calls::of_recording(&profile),
    };
    calls.with_context(|| format!("Go's compiler cannot use {}", path.display()))
}
