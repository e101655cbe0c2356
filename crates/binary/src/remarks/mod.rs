//! Reading what compilers say about their optimisations, and keeping what touches sampled code.

mod llvm;
mod sampled;
mod text;

use anyhow::{Context, Result, ensure};
use callsite_profile::names::Name;
use callsite_profile::{Remark, RemarkKind, SourceLine, SymbolTables};
use regex::Regex;
use rustc_hash::FxHashMap;
use sampled::Sampled;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub use text::is_rustc_remark;

/// How much of a file is looked at to tell what it is.
const SNIFFED: u64 = 1 << 20;
const USUAL_NAMES: [&str; 4] = [".opt.yaml", ".optinfo", ".opt-info", "remarks.txt"];

/// One remark as a compiler wrote it.
#[derive(Debug, Default, PartialEq)]
struct Said {
    file: String,
    line: u32,
    /// The linkage name of the function that was being compiled.
    function: Option<String>,
    pass: String,
    kind: RemarkKind,
    text: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    LlvmYaml,
    /// gcc's `-fopt-info`, or the notes of rustc's `-C remark`.
    Text,
}

pub struct Records(Vec<(PathBuf, Format)>);

impl Records {
    /// Checks the files, so that a mistake shows before the program runs. A folder stands for the
    /// records anywhere under it.
    pub fn find(paths: &[PathBuf]) -> Result<Self> {
        let mut files = Vec::new();
        for path in paths {
            let found = records_under(path)
                .with_context(|| format!("cannot read the remarks in {}", path.display()))?;
            ensure!(
                // A compiler may have had nothing to say.
                !found.is_empty() || path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0),
                "{} holds no remarks. They come from clang's -fsave-optimization-record (*.opt.yaml), from gcc's \
                 -fopt-info-all=FILE (in a folder, remarks.txt or *.optinfo), or from `callsite cargo --remarks`",
                path.display()
            );
            files.extend(found);
        }
        Ok(Self(files))
    }

    /// Those that touch sampled code, with duplicates merged, and a note for each file that was cut short.
    pub fn read(&self, tables: &SymbolTables) -> (Vec<Remark>, Vec<String>) {
        let mut notes = Vec::new();
        if self.0.is_empty() {
            return (Vec::new(), notes);
        }
        let sampled = Sampled::new(tables);
        let mut counts = FxHashMap::<(SourceLine, String, RemarkKind, String), u32>::default();
        for (path, format) in &self.0 {
            let records = path.canonicalize().unwrap_or_default();
            let mut take = |said: Said| {
                if let Some(at) = sampled.place(&said, &records) {
                    let count = counts.entry((at, said.pass, said.kind, readable(&said.text))).or_default();
                    *count = count.saturating_add(1);
                }
            };
            let damaged = File::open(path).and_then(|file| match format {
                Format::LlvmYaml => llvm::read(lines(file), |line| sampled.has_number(line), &mut take),
                Format::Text => text::read(lines(file), &mut take).map(|()| 0),
            });
            match damaged {
                Ok(0) => {}
                Ok(count) => notes.push(format!(
                    "{count} of the records in {} are damaged, and were passed over.",
                    path.display()
                )),
                Err(error) => notes.push(format!(
                    "The remarks in {} could not be read to the end: {error}.",
                    path.display()
                )),
            }
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort();
        if counts.is_empty() {
            notes.push("None of the remarks touches sampled code. They may be from another build, or lack line numbers (-g).".to_owned());
        }
        let remarks =
            counts.into_iter().map(|((at, pass, kind, text), count)| Remark { at, pass, kind, text, count });
        (remarks.collect(), notes)
    }
}

/// A file that the user named may have any name. One in a folder must have a usual one.
fn records_under(path: &Path) -> Result<Vec<(PathBuf, Format)>> {
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(path).sort_by_file_name() {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy();
        let is_candidate = entry.depth() == 0 || USUAL_NAMES.iter().any(|part| name.contains(part));
        if is_candidate
            && entry.path().is_file()
            && let Some(format) = format_of(entry.path())?
        {
            found.push((entry.into_path(), format));
        }
    }
    Ok(found)
}

fn lines(reader: impl Read) -> impl Iterator<Item = io::Result<String>> {
    let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .strip_bom(true)
        .build(reader);
    BufReader::new(decoded).lines()
}

/// `None` if its start holds no remark.
fn format_of(path: &Path) -> io::Result<Option<Format>> {
    for line in lines(File::open(path)?.take(SNIFFED)) {
        match line? {
            line if llvm::starts_record(&line) => return Ok(Some(Format::LlvmYaml)),
            line if text::parse(&line).is_some() => return Ok(Some(Format::Text)),
            _ => {}
        }
    }
    Ok(None)
}

/// With short names, and without what differs from one copy of a remark to the next: gcc's numbers
/// for functions, and LLVM's list of the calls that led there.
fn readable(text: &str) -> String {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\b_[ZR][0-9A-Za-z_$.]+|\b/[0-9]+\b|\)/[0-9]+\b|\]/[0-9]+\b").expect("a valid pattern")
    });
    let text = text.split(" at callsite ").next().unwrap_or(text);
    let shorten = |found: &regex::Captures| {
        if found[0].starts_with('_') {
            Name::of_symbol(&found[0]).short
        } else {
            found[0].split('/').next().unwrap_or_default().to_owned()
        }
    };
    NOISE.replace_all(text, shorten).trim().to_owned()
}

#[test]
fn copies_of_a_remark_read_the_same() {
    assert_eq!(
        readable("  not inlinable: main/12 -> int step(int)/3, too large"),
        "not inlinable: main -> int step(int), too large"
    );
    assert_eq!(
        readable("'_ZN2ns4stepEi' inlined into 'main' at callsite main:3:5;"),
        "'ns::step' inlined into 'main'"
    );
}
