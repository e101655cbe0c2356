//! Matching a remark to a line of the sampled code. A remark has the path that the compiler was given, which is often
//! relative to a directory that the remark does not name.

use super::RawRemark;
use callsite_profile::names::Name;
use callsite_profile::{FileId, SourceLine, SymbolTables};
use rustc_hash::{FxHashMap, FxHashSet};
use std::num::NonZeroU32;
use std::path::{Component, Path, PathBuf};
use std::{cmp::Reverse, collections::BTreeSet, ffi::OsString};

/// If two lines with code of one function are at most this far apart, the lines between them belong to it too.
const MAX_LINE_GAP: u32 = 8;

/// An index of the source lines of the sampled symbols.
pub struct SampledLines<'p> {
    /// For each line number, the files in which that line belongs to a sampled symbol, with or without code.
    files_by_line: FxHashMap<u32, FxHashSet<FileId>>,
    /// The profile's source files with their normalised paths, by the last component of the path.
    files_by_name: FxHashMap<OsString, Vec<(FileId, PathBuf)>>,
    /// For each unqualified name, the files that declare a function of that name.
    files_by_function: FxHashMap<&'p str, Vec<FileId>>,
}

/// A function's name without its scopes. For a closure, this is the name of the function around it.
fn unqualified(name: &str) -> &str {
    name.rsplit("::").find(|part| !part.starts_with('{')).unwrap_or(name)
}

fn files_by_line(tables: &SymbolTables) -> FxHashMap<u32, FxHashSet<FileId>> {
    let declarations = tables.functions.iter_enumerated().map(|(id, function)| (id, function.declared));
    let lines = tables.lines_with_code().chain(declarations);
    let lines =
        BTreeSet::from_iter(lines.filter_map(|(function, at)| Some((function, at.file?, at.line?.get()))));
    let mut files = FxHashMap::<u32, FxHashSet<FileId>>::default();
    let mut previous = None;
    for (function, file, line) in lines {
        // Gaps are filled because a line such as `for (;;)` has no code, but has the remarks about its loop.
        let first = match previous {
            Some((key, previous_line)) if key == (function, file) && line - previous_line <= MAX_LINE_GAP => {
                previous_line
            }
            _ => line,
        };
        for line in first..=line {
            files.entry(line).or_default().insert(file);
        }
        previous = Some(((function, file), line));
    }
    files
}

impl<'p> SampledLines<'p> {
    pub fn new(tables: &'p SymbolTables) -> Self {
        let mut files_by_name = FxHashMap::<OsString, Vec<_>>::default();
        for (id, file) in tables.files.iter_enumerated() {
            let path = path_clean::clean(&file.path);
            files_by_name.entry(path.file_name().unwrap_or_default().into()).or_default().push((id, path));
        }
        let mut files_by_function = FxHashMap::<&str, Vec<_>>::default();
        for function in &tables.functions {
            files_by_function.entry(unqualified(&function.name)).or_default().extend(function.declared.file);
        }
        Self { files_by_line: files_by_line(tables), files_by_name, files_by_function }
    }

    /// Whether any file has a sampled symbol at this line number.
    pub fn has_line_number(&self, line: u32) -> bool {
        self.files_by_line.contains_key(&line)
    }

    /// The sampled line that a remark from the file `remark_file` is about.
    ///
    /// If the remark's path fits several source files, the one that declares the function that was being compiled
    /// wins. After that comes the one nearest to `remark_file`, and then the one with the shortest path.
    pub fn line_of(&self, remark: &RawRemark, remark_file: &Path) -> Option<SourceLine> {
        let files_with_line = self.files_by_line.get(&remark.line)?;
        // If the function that was being compiled was never sampled, the remark is about another copy of the line.
        let declaring_files = match &remark.function {
            Some(function) => {
                self.files_by_function.get(unqualified(&Name::of_symbol(function).short))?.as_slice()
            }
            None => &[],
        };
        let path = path_clean::clean(&remark.file);
        let suffix: PathBuf = path.components().skip_while(|part| *part == Component::ParentDir).collect();
        let candidates =
            self.files_by_name.get(suffix.file_name()?)?.iter().filter(|(_, path)| path.ends_with(&suffix));
        let (file, _) = candidates.max_by_key(|(file, path)| {
            let common_prefix = path.iter().zip(remark_file).take_while(|(a, b)| a == b).count();
            (declaring_files.contains(file), common_prefix, Reverse(path.components().count()))
        })?;
        files_with_line
            .contains(file)
            .then_some(SourceLine { file: Some(*file), line: NonZeroU32::new(remark.line) })
    }
}
