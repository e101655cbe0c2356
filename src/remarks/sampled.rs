//! Finding a remark's line among the sampled code. A remark has the path that the compiler was
//! given, which is often relative to a folder that it does not name.

use super::Said;
use crate::names::Name;
use crate::profile::{FileId, Program, SourceLine};
use rustc_hash::{FxHashMap, FxHashSet};
use std::num::NonZeroU32;
use std::path::{Component, PathBuf};

pub struct Sampled<'p> {
    /// By number, the lines that have code in a sampled function.
    lines: FxHashMap<u32, FxHashSet<FileId>>,
    paths: FxHashMap<FileId, PathBuf>,
    functions: FxHashSet<&'p str>,
}

fn last_part(name: &str) -> &str {
    name.rsplit("::").find(|part| !part.starts_with('{')).unwrap_or(name)
}

impl<'p> Sampled<'p> {
    pub fn new(program: &'p Program) -> Self {
        let sampled: FxHashSet<_> = program
            .places
            .keys()
            .flat_map(|location| program.chain(location))
            .map(|frame| frame.function)
            .collect();
        let with_code = program.lines_with_code().filter(|(function, _)| sampled.contains(function));
        let mut lines = FxHashMap::<u32, FxHashSet<FileId>>::default();
        for (file, line) in with_code.filter_map(|(_, at)| at.file.zip(at.line)) {
            lines.entry(line.get()).or_default().insert(file);
        }
        let paths =
            program.files.iter_enumerated().map(|(id, file)| (id, path_clean::clean(&file.path))).collect();
        Self {
            lines,
            paths,
            functions: program.functions.iter().map(|function| last_part(&function.name)).collect(),
        }
    }

    pub fn has_number(&self, line: u32) -> bool {
        self.lines.contains_key(&line)
    }

    /// Of several files that fit, it is the one whose path has the least before that of the remark.
    pub fn place(&self, said: &Said) -> Option<SourceLine> {
        let files = self.lines.get(&said.line)?;
        let end: PathBuf = path_clean::clean(&said.file)
            .components()
            .skip_while(|part| *part == Component::ParentDir)
            .collect();
        let fitting = files.iter().filter(|file| self.paths[*file].ends_with(&end));
        let file = fitting.min_by_key(|file| (self.paths[*file].components().count(), **file))?;
        // A remark from compiling a function that was never sampled is about another copy of the line.
        let is_known = said
            .function
            .as_ref()
            .is_none_or(|function| self.functions.contains(last_part(&Name::of_symbol(function).short)));
        is_known.then_some(SourceLine { file: Some(*file), line: NonZeroU32::new(said.line) })
    }
}
