//! Reading compilers' optimisation remarks, and keeping those that are about sampled code.

mod llvm;
mod sampled;
mod text;

use anyhow::{Context, Result, ensure};
use callsite_profile::logging::LogError;
use callsite_profile::names::Name;
use callsite_profile::{Remark, RemarkKind, SourceLine, SymbolTables};
use regex::Regex;
use rustc_hash::FxHashMap;
use sampled::SampledLines;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub use text::is_rustc_remark;

/// How many bytes of a file are read to detect its format.
const FORMAT_DETECTION_BYTES: u64 = 1 << 20;
/// In a folder, only the files whose names contain one of these are read.
const REMARK_FILE_NAMES: [&str; 4] = [".opt.yaml", ".optinfo", ".opt-info", "remarks.txt"];

/// One remark as a compiler wrote it.
#[derive(Debug, Default, PartialEq)]
struct RawRemark {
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
    /// The optimisation records of `-fsave-optimization-record`.
    LlvmYaml,
    /// gcc's `-fopt-info`, or the notes of rustc's `-C remark`.
    Text,
}

/// The files of remarks that the user named, each with its format.
pub struct Records(Vec<(PathBuf, Format)>);

impl Records {
    /// Finds the files and checks their formats, so that a mistake is reported before the program runs. A folder
    /// stands for the files of remarks anywhere under it.
    pub fn find(paths: &[PathBuf]) -> Result<Self> {
        let mut files = Vec::new();
        for path in paths {
            let found = remark_files_under(path)
                .with_context(|| format!("cannot read the remarks in {}", path.display()))?;
            ensure!(
                // An empty file is fine, because the compiler may have had no remarks.
                !found.is_empty() || path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0),
                "{} holds no remarks. They come from clang's -fsave-optimization-record (*.opt.yaml), from gcc's \
                 -fopt-info-all=FILE (in a folder, remarks.txt or *.optinfo), or from `callsite cargo --remarks`",
                path.display()
            );
            files.extend(found);
        }
        Ok(Self(files))
    }

    /// Returns the remarks that are about sampled code, with duplicates merged, and notes for the user about any file
    /// that could not be read in full.
    pub fn read(&self, tables: &SymbolTables) -> (Vec<Remark>, Vec<String>) {
        let mut notes = Vec::new();
        if self.0.is_empty() {
            return (Vec::new(), notes);
        }
        let sampled = SampledLines::new(tables);
        let mut counts = FxHashMap::<(SourceLine, String, RemarkKind, String), u32>::default();
        for (path, format) in &self.0 {
            let real_path =
                path.canonicalize().ok_or_log(format_args!("resolve {}", path.display())).unwrap_or_default();
            let mut on_remark = |remark: RawRemark| {
                if let Some(at) = sampled.line_of(&remark, &real_path) {
                    let count =
                        counts.entry((at, remark.pass, remark.kind, normalize(&remark.text))).or_default();
                    *count = count.saturating_add(1);
                }
            };
            let damaged = File::open(path).and_then(|file| match format {
                Format::LlvmYaml => {
                    llvm::read(lines(file), |line| sampled.has_line_number(line), &mut on_remark)
                }
                Format::Text => text::read(lines(file), &mut on_remark).map(|()| 0),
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

/// Lists the files of remarks at or under `path`. Only a file that the user named directly may have any name.
fn remark_files_under(path: &Path) -> Result<Vec<(PathBuf, Format)>> {
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(path).sort_by_file_name() {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy();
        let is_candidate = entry.depth() == 0 || REMARK_FILE_NAMES.iter().any(|part| name.contains(part));
        if is_candidate
            && entry.path().is_file()
            && let Some(format) = format_of(entry.path())?
        {
            found.push((entry.into_path(), format));
        }
    }
    Ok(found)
}

/// Reads lines as UTF-8 unless a byte order mark says otherwise, and replaces invalid bytes.
fn lines(reader: impl Read) -> impl Iterator<Item = io::Result<String>> {
    let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .strip_bom(true)
        .build(reader);
    BufReader::new(decoded).lines()
}

/// Returns `None` if the start of the file contains no remark.
fn format_of(path: &Path) -> io::Result<Option<Format>> {
    for line in lines(File::open(path)?.take(FORMAT_DETECTION_BYTES)) {
        match line? {
            line if llvm::starts_record(&line) => return Ok(Some(Format::LlvmYaml)),
            line if text::parse(&line).is_some() => return Ok(Some(Format::Text)),
            _ => {}
        }
    }
    Ok(None)
}

/// Demangles the names in a remark, and removes what differs between copies of one remark: gcc's numbers for
/// functions, and LLVM's list of the inlined calls that led to the line.
fn normalize(text: &str) -> String {
    // This matches a mangled name, or a number such as the `/12` of `main/12` with any bracket before it.
    static NAME_OR_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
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
    NAME_OR_NUMBER.replace_all(text, shorten).trim().to_owned()
}

#[test]
fn copies_of_a_remark_read_the_same() {
    assert_eq!(
        normalize("  not inlinable: main/12 -> int step(int)/3, too large"),
        "not inlinable: main -> int step(int), too large"
    );
    assert_eq!(
        normalize("'_ZN2ns4stepEi' inlined into 'main' at callsite main:3:5;"),
        "'ns::step' inlined into 'main'"
    );
}
