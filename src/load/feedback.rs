//! Loads the profiles that compilers use for profile-guided optimisation.

use super::detect::{Format, HEAD_SIZE};
use super::{Options, open, parse};
use anyhow::{Context, Result, ensure};
use callsite_formats::{llvm_sample, pprof};
use callsite_optimize::pgo::{Feedback, go, is_training, load_training, start_of};
use callsite_profile::Profile;
use std::path::Path;

/// Loads a training's counters or a Go program's profile, whichever the file holds.
pub fn load_feedback(path: &Path, options: &Options) -> Result<Feedback> {
    std::fs::metadata(path).with_context(|| format!("cannot open {}", path.display()))?;
    ensure!(
        !llvm_sample::fits(&String::from_utf8_lossy(&start_of(path, HEAD_SIZE))),
        "{} is a profile of samples, for clang's -fprofile-sample-use. This command takes the counters of `callsite pgo train`, or a profile of a Go program. `llvm-profdata show --sample` lists its contents",
        path.display()
    );
    if is_training(path) {
        Ok(Feedback::Counts(load_training(path)?))
    } else {
        Ok(Feedback::Go(load_go_calls(path, options)?))
    }
}

/// Loads the calls that Go's compiler would find in a profile.
pub fn load_go_calls(path: &Path, options: &Options) -> Result<go::Calls> {
    enum Loaded {
        /// A pprof file is only decoded and not converted, so that it is seen exactly as the compiler sees it.
        Pprof(Box<pprof::messages::Profile>),
        Other(Box<Profile>),
    }
    let loaded = open::with_content(path, |raw| match raw.format {
        Format::Pprof => Ok(Loaded::Pprof(pprof::decode(&raw.bytes)?.into())),
        _ => Ok(Loaded::Other(parse(raw, options)?.into())),
    })?;
    let calls = match loaded {
        Loaded::Pprof(file) => go::Calls::of_pprof(&file),
        Loaded::Other(profile) => go::Calls::of_recording(&profile),
    };
    calls.with_context(|| format!("Go's compiler cannot use {}", path.display()))
}
