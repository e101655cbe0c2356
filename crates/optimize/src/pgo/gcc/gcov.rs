//! Runs `gcov-tool` and `gcov-dump`, which merge and print gcc's counters. Their formats change between releases, so the
//! tools must be those of the compiler.

use super::files_in;
use crate::pgo::counts::{Counts, Instrumentation, Record};
use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// A command line names at most this many files.
const MAX_FILES_PER_COMMAND: usize = 200;

/// The name of a function that only an earlier build had.
const UNKNOWN_FUNCTION: &str = "[unknown]";
/// What `gcov-dump` prints about a damaged file. It exits with status 0 all the same.
const DAMAGE_MESSAGES: [&str; 3] = ["not a gcov file", "read error", "record size mismatch"];

/// Matches the start of a function in the output of `gcov-dump`. It captures the function's ID with its checksums, the
/// checksum of its control flow, and its symbol, which only a `.gcno` file has.
static FUNCTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"FUNCTION (ident=\d+, lineno_checksum=\w+, cfg_checksum=(\w+))(?:, `([^']+)')?")
        .expect("the pattern is valid")
});
/// Matches a line with the values of counters, which follow the index of the first.
static VALUES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\.gcda: +\d+: ([\d ]+)$").expect("the pattern is valid"));

pub struct Gcov {
    tool: PathBuf,
    dump: PathBuf,
    /// The symbol of each instrumented function, by its ID with its checksums.
    symbols: BTreeMap<String, String>,
}

impl Gcov {
    /// Finds the tools of this gcc, and reads the `.gcno` files that its build has written to `notes`.
    pub fn for_build(gcc: &Path, notes: &Path) -> Result<Self> {
        let mut gcov =
            Self { tool: find(gcc, "gcov-tool")?, dump: find(gcc, "gcov-dump")?, symbols: BTreeMap::new() };
        let text = gcov.dump(&files_in(notes, "gcno"), &[])?;
        let functions = FUNCTION.captures_iter(&text);
        gcov.symbols.extend(
            functions.filter_map(|found| Some((found[1].to_owned(), found.get(3)?.as_str().to_owned()))),
        );
        Ok(gcov)
    }

    fn dump(&self, files: &[PathBuf], options: &[&str]) -> Result<String> {
        files
            .chunks(MAX_FILES_PER_COMMAND)
            .map(|files| run(Command::new(&self.dump).args(options).args(files)))
            .collect()
    }

    /// Writes the sum of the counters in these folders to `output`. It fails if one of their files is damaged.
    pub fn merge(&self, folders: &[&Path], output: &Path) -> Result<()> {
        // `gcov-tool` would take whatever it can read of a damaged file.
        folders.iter().try_for_each(|folder| self.read(folder).map(drop))?;
        let (first, others) = folders.split_first().context("there is nothing to merge")?;
        let sum = tempfile::tempdir_in(output.parent().unwrap_or(output))?;
        let mut latest = sum.path().join("0");
        for file in files_in(first, "gcda") {
            let copy = latest.join(file.strip_prefix(first)?);
            std::fs::create_dir_all(copy.parent().unwrap_or(&latest))?;
            std::fs::copy(file, copy)?;
        }
        for (number, folder) in (1..).zip(others) {
            let next = sum.path().join(number.to_string());
            run(Command::new(&self.tool).args(["merge", "-o"]).args([&next, &latest]).arg(folder))?;
            std::fs::remove_dir_all(std::mem::replace(&mut latest, next))?;
        }
        Ok(std::fs::rename(latest, output)?)
    }

    /// Reads the counters of the `.gcda` files in a folder. It fails if one of them is damaged.
    pub fn read(&self, folder: &Path) -> Result<Counts> {
        let text = self.dump(&files_in(folder, "gcda"), &["--long"])?;
        if let Some(message) = DAMAGE_MESSAGES.iter().find(|message| text.contains(*message)) {
            bail!("gcov-dump says: {message}");
        }
        let (mut records, mut is_in_arcs) = (Vec::<Record>::new(), false);
        for line in text.lines() {
            if let Some(found) = FUNCTION.captures(line) {
                let name = self.symbols.get(&found[1]).map_or(UNKNOWN_FUNCTION, String::as_str);
                records.push(Record {
                    name: name.to_owned(),
                    hash: found[2].to_owned(),
                    counters: Vec::new(),
                });
            } else if line.contains(":COUNTERS ") {
                is_in_arcs = line.contains(":COUNTERS arcs ");
            } else if let Some((found, record)) =
                VALUES.captures(line).zip(records.last_mut()).filter(|_| is_in_arcs)
            {
                record
                    .counters
                    .extend(found[1].split_whitespace().filter_map(|value| value.parse::<u64>().ok()));
            }
        }
        Ok(Counts { records, instrumentation: Instrumentation::Gcc })
    }
}

/// A tool lies beside the real file of its compiler, with the same prefix and suffix, as `x86_64-linux-gnu-gcov-tool-12` does.
fn find(gcc: &Path, tool: &str) -> Result<PathBuf> {
    let gcc = gcc.canonicalize().with_context(|| format!("cannot find {}", gcc.display()))?;
    let name = gcc.file_name().unwrap_or_default().to_string_lossy();
    let alike = ["gcc", "g++", "c++", "cc"].iter().find_map(|driver| name.rsplit_once(driver));
    let names =
        alike.map(|(prefix, suffix)| format!("{prefix}{tool}{suffix}")).into_iter().chain([tool.to_owned()]);
    let mut paths = names.map(|name| gcc.with_file_name(name));
    paths
        .find(|path| path.exists())
        .with_context(|| format!("{} has no {tool} beside it, which comes with gcc", gcc.display()))
}

fn run(command: &mut Command) -> Result<String> {
    let program = Path::new(command.get_program()).to_owned();
    let output = command.output().with_context(|| format!("cannot run {}", program.display()))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{} failed: {}",
        program.display(),
        stderr.lines().next().unwrap_or_default()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
