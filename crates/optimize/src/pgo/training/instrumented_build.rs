//! Makes the build whose code counts how often it runs.

use super::format::Format;
use crate::builds::command::{Build, Family};
use crate::pgo::building::Builder;
use crate::pgo::gcc::Gcov;
use crate::pgo::llvm::Profdata;
use anyhow::Result;
use std::path::Path;
use std::process::Command;

pub struct InstrumentedBuild {
    /// The command that runs the binary, which `{bin}` stands for. It is known only for a Cargo project.
    pub program: Option<Command>,
    /// The format of what the binary writes.
    pub format: Format,
    pub warning: Option<String>,
}

/// With `atomic_counters`, threads do not overwrite each other's counts.
pub fn build(builder: &Builder, atomic_counters: bool, scratch: &Path) -> Result<InstrumentedBuild> {
    match builder {
        Builder::Cargo(project, toolchain) => {
            let format = Format::Llvm(Profdata::for_rustc(toolchain)?);
            let mut flags = vec!["-Cprofile-generate"];
            flags.extend(atomic_counters.then_some("-Cllvm-args=-instrprof-atomic-counter-update-all"));
            let mut cargo = project.cargo_command(&project.build_folder().join("train"));
            toolchain.add_flags(&mut cargo, &flags);
            Ok(InstrumentedBuild { program: Some(project.build(cargo, None)?), format, warning: None })
        }
        Builder::Command(command) => {
            // With a folder, gcc names its files as it will look for them in the optimised build.
            let default_folder = std::path::absolute(scratch.join("build"))?;
            let generate_flag = format!("-fprofile-generate={}", default_folder.display());
            let mut flags = vec![generate_flag.as_str()];
            flags.extend(atomic_counters.then_some("-fprofile-update=atomic"));
            let compilers =
                &[(Family::Clang, "-fprofile-instrument=llvm"), (Family::Gcc, "-fprofile-generate=")];
            let log = Build { command, flags: &flags, compilers, hidden_output: &[], scratch }.run()?;
            let format = match log.family {
                Family::Clang => Format::Llvm(Profdata::for_clang(&log.driver)?),
                Family::Gcc => {
                    Format::Gcc { gcov: Gcov::for_build(&log.driver, &log.folder)?, default_folder }
                }
            };
            Ok(InstrumentedBuild { program: None, format, warning: log.warning })
        }
    }
}
