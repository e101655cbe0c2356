//! Recovering the file names that a line table has lost.
//!
//! For a CommonJS module, V8 writes freed memory in place of the name, and only its length is right. The names of the
//! functions still have their files. But an entry may be from a function of another file that was inlined, so the file is
//! found by the length, and if several have that length, by the line and the column.

use super::{JitDump, LineEntry};
use callsite_runtimes::{JitFunction, LineTable, source_path};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;
use std::num::NonZeroU32;

/// Freed memory starts with a pointer, whose last two bytes are NUL. Only a shorter name can be damaged and have no NUL.
const POINTER_SIZE: usize = 8;

/// The length of a file's name, and optionally a line and a column in it.
type Clue = (usize, Option<(NonZeroU32, u32)>);

pub struct FileNames<'a> {
    dump: &'a JitDump,
    /// The files that fit each clue. This reads the whole dump, so it waits until a name is damaged.
    candidates: OnceCell<FxHashMap<Clue, FxHashSet<String>>>,
}

fn position(entry: &LineEntry) -> Option<(NonZeroU32, u32)> {
    Some((entry.line?, entry.discriminator))
}

impl<'a> FileNames<'a> {
    pub fn new(dump: &'a JitDump) -> Self {
        Self { dump, candidates: OnceCell::new() }
    }

    /// The path of an entry's file, or `None` if that is lost. `own` is the file of the function that the table is for.
    pub fn path(&self, entry: &LineEntry, table: LineTable, own: Option<&String>) -> Option<String> {
        let name = str::from_utf8(&entry.file).ok().filter(|name| !name.contains('\0'));
        if let Some(name) = name.filter(|name| table == LineTable::Exact || name.len() >= POINTER_SIZE) {
            return Some(source_path(name));
        }
        let candidates = self.candidates.get_or_init(|| self.find_candidates());
        let fitting = |position| candidates.get(&(entry.file.len(), position));
        let only = |position| fitting(position).filter(|files| files.len() == 1)?.iter().next();
        let own = own.filter(|own| fitting(position(entry)).is_some_and(|files| files.contains(*own)));
        own.or_else(|| only(None)).or_else(|| only(position(entry))).cloned()
    }

    fn find_candidates(&self) -> FxHashMap<Clue, FxHashSet<String>> {
        let mut candidates = FxHashMap::<Clue, FxHashSet<String>>::default();
        for code in self.dump.all_code() {
            let JitFunction { file: Some(file), line_table, .. } = JitFunction::parse(&code.name, None)
            else {
                continue;
            };
            // Nothing is inlined into such code, so all its positions are in its own file.
            let entries = code.lines.iter().filter(|_| line_table == LineTable::OfBytecode);
            for position in entries.map(position).chain([None]) {
                candidates.entry((file.len(), position)).or_default().insert(file.clone());
            }
        }
        candidates
    }
}
