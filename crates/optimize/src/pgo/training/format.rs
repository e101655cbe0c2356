//! The steps of a training that depend on the compiler: where a run writes its counters, and how they are merged and read.
//!
//! A profile is a file for LLVM, and a folder for gcc.

use crate::pgo::counts::Counts;
use crate::pgo::gcc::{self, Gcov};
use crate::pgo::llvm::{self, Profdata};
use anyhow::{Result, bail, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;

/// With `%4m`, the processes of a run share four files for each binary. LLVM's runtime locks a file and adds to it.
const LLVM_FILE_PATTERN: &str = "%4m.profraw";

pub enum Format {
    Llvm(Profdata),
    Gcc {
        gcov: Gcov,
        /// The folder that the build has told the program to write to.
        default_folder: PathBuf,
    },
}

impl Format {
    /// Makes the programs that `command` runs write their counters to `folder`.
    pub fn redirect(&self, command: &mut Command, folder: &Path) {
        match self {
            Self::Llvm(_) => command.env("LLVM_PROFILE_FILE", folder.join(LLVM_FILE_PATTERN)),
            Self::Gcc { default_folder, .. } => {
                let depth = default_folder.components().count() - 1;
                command.env("GCOV_PREFIX", folder).env("GCOV_PREFIX_STRIP", depth.to_string())
            }
        };
    }

    /// The raw profiles that a run has written to `folder`.
    pub fn raw_profiles(&self, folder: &Path) -> Vec<PathBuf> {
        match self {
            Self::Llvm(_) => gcc::files_in(folder, "profraw"),
            Self::Gcc { .. } => {
                Vec::from_iter((!gcc::files_in(folder, "gcda").is_empty()).then(|| folder.to_owned()))
            }
        }
    }

    /// Writes the sum of the `inputs` to `output`, which does not exist. It fails if one of them is damaged.
    pub fn merge(&self, inputs: &[&Path], output: &Path) -> Result<()> {
        match self {
            Self::Llvm(profdata) => {
                profdata.run(profdata.merge_command().arg("-o").arg(output).args(inputs)).map(drop)
            }
            Self::Gcc { gcov, .. } => gcov.merge(inputs, output),
        }
    }

    pub fn read(&self, profile: &Path) -> Result<Counts> {
        match self {
            Self::Llvm(profdata) => llvm::read(profile, profdata),
            Self::Gcc { gcov, .. } => gcov.read(profile),
        }
    }

    /// Reads the file of an earlier training. Returns its counts, and a profile that `merge` takes, which may be in `scratch`.
    pub fn open(&self, file: &Path, scratch: &Path) -> Result<(Counts, PathBuf)> {
        match self {
            Self::Llvm(profdata) => {
                ensure!(!gcc::is_gcc_profile(file), "it is for gcc, and the build does not use gcc");
                Ok((llvm::read(file, profdata)?, std::path::absolute(file)?))
            }
            Self::Gcc { .. } if !gcc::is_gcc_profile(file) => {
                bail!("it is for clang or rustc, and the build uses gcc")
            }
            Self::Gcc { .. } => {
                let (archive, folder) = (gcc::Archive::read(file)?, scratch.join("earlier"));
                archive.unpack(&folder)?;
                Ok((archive.counts, folder))
            }
        }
    }

    /// The bytes of the file that saves a merged profile, whose counters are `counts`.
    pub fn save(&self, profile: &Path, counts: &Counts) -> Result<Vec<u8>> {
        match self {
            Self::Llvm(_) => Ok(std::fs::read(profile)?),
            Self::Gcc { .. } => gcc::pack(profile, counts),
        }
    }
}
