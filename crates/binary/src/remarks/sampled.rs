//! Finding a remark's line among the sampled code. A remark has the path that the compiler was
//! given, which is often relative to a folder that it does not name.

use super::Said;
use callsite_profile::names::Name;
use callsite_profile::{FileId, SourceLine, SymbolTables};
use rustc_hash::{FxHashMap, FxHashSet};
use std::num::NonZeroU32;
use std::path::{Component, Path, PathBuf};
use std::{cmp::Reverse, collections::BTreeSet, ffi::OsString};

/// Lines of one function that are at most this far apart have its text between them.
const WIDEST_GAP: u32 = 8;

pub struct Sampled<'p> {
    /// By number, the lines of the sampled symbols, with or without code.
    lines: FxHashMap<u32, FxHashSet<FileId>>,
    by_file_name: FxHashMap<OsString, Vec<(FileId, PathBuf)>>,
    /// The files that the functions of each name are declared in.
    functions: FxHashMap<&'p str, Vec<FileId>>,
}

fn last_part(name: &str) -> &str {
    name.rsplit("::").find(|part| !part.starts_with('{')).unwrap_or(name)
}

fn lines_of(tables: &SymbolTables) -> FxHashMap<u32, FxHashSet<FileId>> {
    let declared = tables.functions.iter_enumerated().map(|(id, function)| (id, function.declared));
    let all = tables.lines_with_code().chain(declared);
    let all =
        BTreeSet::from_iter(all.filter_map(|(function, at)| Some((function, at.file?, at.line?.get()))));
    let mut lines = FxHashMap::<u32, FxHashSet<FileId>>::default();
    let mut before = None;
    for (function, file, line) in all {
        // `for (;;)` has no code, and is where the remarks on its loop are.
        let first = match before.replace((function, file, line)) {
            Some((of, within, last)) if (of, within) == (function, file) && line - last <= WIDEST_GAP => last,
            _ => line,
        };
        for line in first..=line {
            lines.entry(line).or_default().insert(file);
        }
    }
    lines
}

impl<'p> Sampled<'p> {
    pub fn new(tables: &'p SymbolTables) -> Self {
        let mut sampled = Self {
            lines: lines_of(tables),
            by_file_name: FxHashMap::default(),
            functions: FxHashMap::default(),
        };
        for (id, file) in tables.files.iter_enumerated() {
            let path = path_clean::clean(&file.path);
            sampled
                .by_file_name
                .entry(path.file_name().unwrap_or_default().into())
                .or_default()
                .push((id, path));
        }
        for function in &tables.functions {
            sampled.functions.entry(last_part(&function.name)).or_default().extend(function.declared.file);
        }
        sampled
    }

    pub fn has_number(&self, line: u32) -> bool {
        self.lines.contains_key(&line)
    }

    /// Of several files that fit, it is the one with the function that was being compiled, or else the
    /// nearest to the file of `records`, or else the one with the least before the remark's path.
    pub fn place(&self, said: &Said, records: &Path) -> Option<SourceLine> {
        let files = self.lines.get(&said.line)?;
        // A remark from compiling a function that was never sampled is about another copy of the line.
        let homes = match &said.function {
            Some(function) => self.functions.get(last_part(&Name::of_symbol(function).short))?.as_slice(),
            None => &[],
        };
        let end: PathBuf = path_clean::clean(&said.file)
            .components()
            .skip_while(|part| *part == Component::ParentDir)
            .collect();
        let fitting =
            self.by_file_name.get(end.file_name()?)?.iter().filter(|(_, path)| path.ends_with(&end));
        let (file, _) = fitting.max_by_key(|(file, path)| {
            let shared = path.iter().zip(records).take_while(|(a, b)| a == b).count();
            (homes.contains(file), shared, Reverse(path.components().count()))
        })?;
        files.contains(file).then_some(SourceLine { file: Some(*file), line: NonZeroU32::new(said.line) })
    }
}
