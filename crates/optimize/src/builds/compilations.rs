//! Logs what clang and gcc do during the user's build, even if that build hides its output.
//!
//! clang writes such logs itself. gcc runs a separate program for each language, and looks for it in `COMPILER_PATH` first,
//! so a script of that name can keep the log.

use super::child_output::read_log;
use anyhow::Result;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// gcc's compilers for C and C++.
const GCC_COMPILERS: [&str; 2] = ["cc1", "cc1plus"];
/// It logs one line for each compilation, with a tab before each argument. For an instrumented build, it also has gcc write
/// a `.gcno` file, which is the only place where the counters have the names of their functions.
const GCC_SCRIPT: &str = r#"#!/bin/sh
logs=$(dirname "$0")
compiler=$(COMPILER_PATH=$CALLSITE_COMPILER_PATH "$COLLECT_GCC" -print-prog-name="${0##*/}")
(IFS=$(printf '\t') && printf '%s\t%s\n' "$(command -v "$COLLECT_GCC")" "$*") >>"$logs/gcc-commands"
case " $* " in *" -fprofile-generate="*)
  set -- "$@" -ftest-coverage -fprofile-note="$(mktemp "$logs/XXXXXXXX.gcno")"
esac
{ messages=$(LANGUAGE=en "$compiler" "$@" 2>&1 >&3); status=$?; } 3>&1
[ -z "$messages" ] || printf '%s\n' "$messages" | tee -a "$logs/gcc-diagnostics" >&2
exit $status
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Clang,
    Gcc,
}

impl std::fmt::Display for Family {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(if *self == Self::Clang { "clang" } else { "gcc" })
    }
}

/// One run of a compiler that generated code.
pub struct Compilation {
    pub family: Family,
    /// The path of the `clang` or `gcc` that the build ran.
    pub driver: PathBuf,
    /// The arguments of `clang -cc1` or of gcc's `cc1`.
    pub arguments: Vec<String>,
}

impl Compilation {
    /// The name of the source file, without its folder.
    pub fn source_name(&self) -> Option<&str> {
        let flag = if self.family == Family::Clang { "-main-file-name" } else { "-dumpbase" };
        self.arguments.iter().skip_while(|word| *word != flag).nth(1).map(String::as_str)
    }
}

/// A folder with the logs of one build.
pub struct CompilerLogs(pub PathBuf);

impl CompilerLogs {
    /// Creates the folder, and makes the compilers that `build` runs write to it.
    pub fn create(folder: &Path, build: &mut Command) -> Result<Self> {
        std::fs::create_dir(folder)?;
        for script in GCC_COMPILERS.map(|name| folder.join(name)) {
            std::fs::write(&script, GCC_SCRIPT)?;
            std::fs::set_permissions(script, std::fs::Permissions::from_mode(0o700))?;
        }
        let user_path = std::env::var_os("COMPILER_PATH");
        let search_path =
            [folder.to_owned()].into_iter().chain(user_path.iter().flat_map(std::env::split_paths));
        build
            .env("COMPILER_PATH", std::env::join_paths(search_path)?)
            .env("CALLSITE_COMPILER_PATH", user_path.as_deref().unwrap_or(folder.join("none").as_os_str()))
            .envs([("CC_PRINT_OPTIONS", "1"), ("CC_LOG_DIAGNOSTICS", "1"), ("CCACHE_DISABLE", "1")])
            .env("CC_PRINT_OPTIONS_FILE", folder.join("clang-commands"))
            .env("CC_LOG_DIAGNOSTICS_FILE", folder.join("clang-diagnostics"));
        Ok(Self(folder.to_owned()))
    }

    pub fn compilations(&self) -> Vec<Compilation> {
        let [clang, gcc] = ["clang-commands", "gcc-commands"].map(|name| read_log(&self.0.join(name)));
        let clang = clang.lines().filter(|line| line.contains("\"-cc1\"") && line.contains("\"-emit-"));
        let clang = clang.map(|line| (Family::Clang, Vec::from_iter(shlex::Shlex::new(line))));
        let gcc = gcc.lines().filter(|line| !line.contains("\t-E\t"));
        let gcc = gcc.map(|line| (Family::Gcc, Vec::from_iter(line.split('\t').map(str::to_owned))));
        let compilation = |(family, words): (Family, Vec<String>)| {
            let (driver, arguments) = words.split_first()?;
            Some(Compilation { family, driver: driver.into(), arguments: arguments.to_vec() })
        };
        clang.chain(gcc).filter_map(compilation).collect()
    }

    /// The compiler's warnings and remarks. Those of clang are XML, with one line for each message.
    pub fn diagnostics(&self, family: Family) -> String {
        read_log(&self.0.join(format!("{family}-diagnostics")))
    }
}
