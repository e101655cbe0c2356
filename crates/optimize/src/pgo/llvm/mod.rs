//! The `.profdata` files of LLVM's instrumentation-based PGO, for rustc and clang.

mod profdata;

pub(crate) use profdata::Profdata;

use super::counts::{Counts, Instrumentation, Record};
use super::start_of;
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;

/// The first bytes of an indexed profile, which `llvm-profdata merge` writes and compilers read.
const INDEXED_MAGIC: &[u8] = b"\xfflprofi\x81";
/// The first bytes of a raw profile, which an instrumented program writes.
const RAW_MAGIC: &[u8] = b"\x81rforpl\xff";
/// In LLVM's text format, the line that says how the code was instrumented is among this many at the start.
const HEADER_LINES: usize = 4;

fn read_magic(path: &Path) -> Vec<u8> {
    start_of(path, INDEXED_MAGIC.len() as u64)
}

/// Whether a file is an LLVM profile. Its extension counts too, so that a damaged one gets the right message.
pub fn is_llvm_profile(path: &Path) -> bool {
    matches!(&read_magic(path)[..], INDEXED_MAGIC | RAW_MAGIC)
        || path.extension().is_some_and(|extension| extension == "profdata")
}

/// Reads a profile with the newest `llvm-profdata` that is installed.
pub fn load(path: &Path) -> Result<Counts> {
    check_format(path)?;
    read(path, &Profdata::newest().with_context(|| format!("cannot use {}", path.display()))?)
}

/// Fails unless the file starts as an indexed profile does.
pub fn check_format(path: &Path) -> Result<()> {
    std::fs::File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    match &read_magic(path)[..] {
        INDEXED_MAGIC => Ok(()),
        RAW_MAGIC => bail!(
            "{} holds the raw counts of a run. Turn it into a profile with `llvm-profdata merge`",
            path.display()
        ),
        _ => bail!(
            "{} is not a profile of instrumented code. Make one with `callsite pgo train`",
            path.display()
        ),
    }
}

/// Reads a profile by having `llvm-profdata` convert it to text, whose format is stable across LLVM releases.
pub fn read(path: &Path, profdata: &Profdata) -> Result<Counts> {
    let convert = || {
        let mut command = profdata.merge_command();
        command.args(["--text", "-o", "-"]).arg(std::path::absolute(path)?);
        parse(&profdata.run(&mut command)?)
    };
    convert().with_context(|| format!("cannot read {}", path.display()))
}

/// Parses LLVM's text format. A record has a name, a hash, a number of counters, their values and an empty line.
fn parse(text: &str) -> Result<Counts> {
    let is_ir_level = text.lines().take(HEADER_LINES).any(|line| [":ir", ":csir"].contains(&line));
    let mut records = Vec::new();
    for paragraph in text.split("\n\n") {
        let lines: Vec<&str> = paragraph.lines().collect();
        // The name is the line before this comment, and the hash is the line after it.
        let Some(hash_comment @ 1..) = lines.iter().position(|line| *line == "# Func Hash:") else {
            continue;
        };
        let values = lines[hash_comment..].iter().skip_while(|line| **line != "# Counter Values:").skip(1);
        let counters = values.take_while(|line| !line.starts_with('#')).map(|line| line.parse());
        records.push(Record {
            name: lines[hash_comment - 1].to_owned(),
            hash: lines.get(hash_comment + 1).unwrap_or(&"").to_string(),
            counters: counters.collect::<Result<_, _>>().context("a counter is not a number")?,
        });
    }
    ensure!(!records.is_empty(), "it has no functions");
    let kind = if is_ir_level { Instrumentation::LlvmIr } else { Instrumentation::ClangFrontEnd };
    Ok(Counts { records, instrumentation: kind })
}
