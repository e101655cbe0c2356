//! Recovering the file names that a line table has lost.
//!
//! For a CommonJS module, V8 writes freed memory in place of the name. Its length is right, and usually so is its end. The
//! names of the functions still have their files. But an entry may be from a function of another file that was inlined, so
//! the file is found by the length and the end, and if several have those, by the line and the column.

use super::{JitDump, LineEntry};
use callsite_runtimes::{JitFunction, LineTable, source_path};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;
use std::num::NonZeroU32;

/// Freed memory starts with a pointer, whose last two bytes are NUL. Only a shorter name can be damaged and have no NUL.
const POINTER_SIZE: usize = 8;
/// glibc's `free` overwrites this many bytes at the start of a small block.
const OVERWRITTEN_SIZE: usize = 2 * POINTER_SIZE;

/// The length of a file's name, and optionally a line and a column in it.
type Clue = (usize, Option<(NonZeroU32, u32)>);

pub struct FileNames<'a> {
    dump: &'a JitDump,
    /// This reads the whole dump, so it waits until a name is damaged.
    candidates: OnceCell<Candidates>,
}

#[derive(Default)]
struct Candidates {
    /// The files that are known to fit each clue.
    files: FxHashMap<Clue, FxHashSet<String>>,
    /// The file and the first line of each function whose positions are known. V8 lists those only for the functions
    /// that it has compiled with its baseline compiler, which it may skip.
    with_positions: FxHashSet<(String, Option<NonZeroU32>)>,
}

fn position(entry: &LineEntry) -> Option<(NonZeroU32, u32)> {
    Some((entry.line?, entry.discriminator))
}

impl<'a> FileNames<'a> {
    pub fn new(dump: &'a JitDump) -> Self {
        Self { dump, candidates: OnceCell::new() }
    }

    /// The path of an entry's file, or `None` if that is lost. `function` is the one that the table is for.
    pub fn path(&self, entry: &LineEntry, function: &JitFunction) -> Option<String> {
        let name = str::from_utf8(&entry.file).ok().filter(|name| !name.contains('\0'));
        let is_intact = |name: &&str| function.line_table == LineTable::Exact || name.len() >= POINTER_SIZE;
        if let Some(name) = name.filter(is_intact) {
            return Some(source_path(name));
        }
        let candidates = self.candidates.get_or_init(|| self.find_candidates());
        candidates.file_of(&entry.file, position(entry), function).cloned()
    }

    fn find_candidates(&self) -> Candidates {
        let mut candidates = Candidates::default();
        for code in self.dump.all_code() {
            candidates.add(JitFunction::parse(&code.name, None), code.lines.iter().filter_map(position));
        }
        candidates
    }
}

impl Candidates {
    fn add(&mut self, function: JitFunction, positions: impl Iterator<Item = (NonZeroU32, u32)>) {
        let Some(file) = function.file else { return };
        self.files.entry((file.len(), None)).or_default().insert(file.clone());
        // Nothing is inlined into such code, so all its positions are in its own file.
        for position in positions.filter(|_| function.line_table == LineTable::OfBytecode) {
            self.files.entry((file.len(), Some(position))).or_default().insert(file.clone());
            self.with_positions.insert((file.clone(), function.line));
        }
    }

    /// The file that has this damaged name and this position, in the line table of `function`.
    fn file_of(
        &self,
        name: &[u8],
        position: Option<(NonZeroU32, u32)>,
        function: &JitFunction,
    ) -> Option<&String> {
        let fitting = |position| self.files.get(&(name.len(), position)).into_iter().flatten();
        let has_same_end =
            |file: &&String| file.as_bytes().get(OVERWRITTEN_SIZE..) == name.get(OVERWRITTEN_SIZE..);
        let is_own = |file: &&String| function.file.as_ref() == Some(file);
        // Another file's position proves nothing if the function itself may have the same one.
        let may_be_own = || {
            fitting(None)
                .find(is_own)
                .is_some_and(|own| !self.with_positions.contains(&(own.clone(), function.line)))
        };
        only(fitting(None).filter(has_same_end))
            .or_else(|| fitting(position).find(is_own))
            .or_else(|| only(fitting(None)))
            .or_else(|| only(fitting(position)).filter(|_| !may_be_own()))
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

#[test]
fn a_function_that_skipped_the_baseline_compiler_does_not_get_the_lines_of_another_file() {
    let at = |line| (NonZeroU32::new(line).unwrap(), 5);
    let function = |tier: &str, file: &str| JitFunction::parse(&format!("JS:{tier}inner {file}:1:15"), None);
    let file_of = |[a, b]: [&str; 2], damaged: &[u8], has_baseline_code: bool| {
        let mut candidates = Candidates::default();
        candidates.add(function("^", a), [at(4)].into_iter());
        candidates.add(function(if has_baseline_code { "^" } else { "*" }, b), [at(7)].into_iter());
        candidates.file_of(damaged, Some(at(4)), &function("*", b)).cloned()
    };
    let (long, short) = (["/home/user/code/a.js", "/home/user/code/b.js"], ["/a.js", "/b.js"]);
    for file in long {
        let damaged = [&[0; OVERWRITTEN_SIZE], &file.as_bytes()[OVERWRITTEN_SIZE..]].concat();
        assert_eq!(file_of(long, &damaged, false).as_deref(), Some(file));
    }
    assert_eq!(file_of(short, &[0; 5], false), None);
    assert_eq!(file_of(short, &[0; 5], true).as_deref(), Some("/a.js"));
}
