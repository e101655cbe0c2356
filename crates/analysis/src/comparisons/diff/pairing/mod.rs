//! Tells which function and line of one build corresponds to which of the other. `functions` pairs the functions by
//! name, `renames` pairs those whose name changed, `loops` pairs loops, and this module follows lines.

mod functions;
pub mod loops;
mod renames;
#[cfg(test)]
mod tests;

use super::line_map::{closing_line, follow, text_of};
use super::side::{AFTER, BEFORE};
use callsite_profile::{FileId, Function, FunctionId, Profile, SourceLine, SymbolTables, Table};
use functions::{Build, FileMatches, pair_files, pair_functions, unmerged_async_wrappers};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::OnceLock;

/// Identifies a source function in both builds. Either build may lack it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pair(pub usize);

/// Identifies a line in both builds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Line {
    /// A line that the later build has, by its position there.
    Now(SourceLine),
    /// A line that only the earlier build has, by its position there.
    Gone(SourceLine),
}

pub struct Pairing<'p> {
    builds: [Build<'p>; 2],
    files: FileMatches,
    /// The IDs of each pair's function on the two sides.
    functions: Vec<[Option<FunctionId>; 2]>,
    renamed: FxHashSet<Pair>,
    /// For each side, the pair of each of its functions.
    pairs: [Table<FunctionId, Pair>; 2],
    /// For each pair, a map from an earlier file to the later file and to where the function's lines are in it.
    moves: Vec<OnceLock<FxHashMap<FileId, (FileId, LineMoves)>>>,
}

/// Where the lines of a function in one file went.
enum LineMoves {
    /// All lines moved by this number of lines.
    Offset(i64),
    /// The later number of each earlier line that still exists.
    PerLine(FxHashMap<u32, u32>),
}

impl LineMoves {
    fn follow(&self, line: NonZeroU32) -> Option<NonZeroU32> {
        NonZeroU32::new(match self {
            Self::Offset(lines) => (i64::from(line.get()) + lines).try_into().ok()?,
            Self::PerLine(lines) => *lines.get(&line.get())?,
        })
    }
}

impl<'p> Pairing<'p> {
    pub fn new(profiles: [&'p Profile; 2]) -> Self {
        let builds = profiles.map(Build::new);
        let files = pair_files(profiles.map(|profile| &profile.tables));
        let mut functions = pair_functions(&builds, &files);
        let renamed = renames::join(&builds, &files, &mut functions).map(Pair).collect();
        let mut pairs =
            builds.each_ref().map(|build| Table::from(vec![Pair(0); build.tables.functions.len()]));
        for (index, ids) in functions.iter().enumerate() {
            for side in [BEFORE, AFTER] {
                if let Some(id) = ids[side] {
                    pairs[side][id] = Pair(index);
                }
            }
        }
        for (side, wrapper, index) in unmerged_async_wrappers(&builds, &functions) {
            pairs[side][wrapper] = Pair(index);
        }
        let moves = functions.iter().map(|_| OnceLock::new()).collect();
        Self { builds, files, functions, renamed, pairs, moves }
    }

    pub fn pair(&self, side: usize, function: FunctionId) -> Pair {
        self.pairs[side][function]
    }

    pub fn ids(&self, pair: Pair) -> [Option<FunctionId>; 2] {
        self.functions[pair.0]
    }

    /// The function as the later build has it, or else as the earlier one has it, with the tables of that build.
    pub fn newest(&self, pair: Pair) -> (&'p SymbolTables, &'p Function) {
        let [before, after] = self.ids(pair);
        let tables = self.builds[usize::from(after.is_some())].tables;
        (tables, &tables.functions[after.or(before).unwrap_or_default()])
    }

    /// The name that a function had in the earlier build, if it was renamed.
    pub fn before_name(&self, pair: Pair) -> Option<&'p str> {
        let earlier = self.ids(pair)[BEFORE].filter(|_| self.renamed.contains(&pair))?;
        Some(&self.builds[BEFORE].tables.functions[earlier].name)
    }

    /// The lines of a function that have machine code on one side.
    pub fn with_code(&self, side: usize, function: FunctionId) -> impl Iterator<Item = SourceLine> {
        self.builds[side].with_code[function].iter().copied()
    }

    /// Identifies a line of one side's function in both builds.
    pub fn line(&self, side: usize, function: FunctionId, at: SourceLine) -> Line {
        let Some(file) = at.file.filter(|_| side == BEFORE) else { return Line::Now(at) };
        let moved = self.moves(function).get(&file).and_then(|(file, moves)| {
            let line = match at.line {
                Some(line) => Some(moves.follow(line)?),
                None => None,
            };
            Some(SourceLine { file: Some(*file), line })
        });
        moved.map_or(Line::Gone(at), Line::Now)
    }

    /// Whether the later line `at` was added by an edit to this earlier function.
    pub fn is_new(&self, function: FunctionId, at: SourceLine) -> bool {
        self.moves(function).values().any(|(file, moves)| match (moves, at.line) {
            (LineMoves::PerLine(lines), Some(line)) if at.file == Some(*file) => {
                lines.values().all(|kept| *kept != line.get())
                    && lines.values().any(|kept| *kept > line.get())
            }
            _ => false,
        })
    }

    fn moves(&self, earlier: FunctionId) -> &FxHashMap<FileId, (FileId, LineMoves)> {
        let pair = self.pair(BEFORE, earlier);
        self.moves[pair.0].get_or_init(|| self.find_moves(pair))
    }

    /// Finds where a function's lines went. Only its own lines are compared, so the function may have moved anywhere.
    fn find_moves(&self, pair: Pair) -> FxHashMap<FileId, (FileId, LineMoves)> {
        let [Some(before), Some(after)] = self.ids(pair) else { return FxHashMap::default() };
        let ids = [before, after];
        let [old, new] = [BEFORE, AFTER].map(|side| self.builds[side].tables.functions[ids[side]].declared);
        let files: BTreeSet<FileId> =
            self.with_code(BEFORE, before).chain([old]).filter_map(|at| at.file).collect();
        let moves = files.into_iter().filter_map(|file| {
            let is_declaring_file = Some(file) == old.file;
            let files =
                [file, new.file.filter(|_| is_declaring_file).or(self.files[BEFORE].get(&file).copied())?];
            let extent = |side: usize| {
                let lines = self.with_code(side, ids[side]).chain([[old, new][side]]);
                let lines = BTreeSet::from_iter(
                    lines.filter(|at| at.file == Some(files[side])).filter_map(|at| at.line),
                );
                Some((lines.first()?.get(), lines.last()?.get()))
            };
            let texts = [BEFORE, AFTER].map(|side| text_of(self.builds[side].tables, files[side]));
            let moves = match (texts, extent(BEFORE).zip(extent(AFTER))) {
                ([Some(old), Some(new)], _) if old == new => LineMoves::Offset(0),
                ([Some(old_text), Some(new_text)], Some((old_extent, new_extent))) => {
                    // The last lines may have code in only one of the builds, so each range runs on to the function's
                    // closing brace. Where that is not found, it is as long as the longer of the two.
                    let length = (old_extent.1 - old_extent.0).max(new_extent.1 - new_extent.0);
                    let ranges = [(old_text, old, old_extent), (new_text, new, new_extent)].map(
                        |(text, declared, (first, last))| {
                            let declared = declared.line.filter(|_| is_declaring_file);
                            let end = declared.and_then(|line| closing_line(text, line.get(), last));
                            first..=end.unwrap_or(first.saturating_add(length))
                        },
                    );
                    LineMoves::PerLine(follow([old_text, new_text], ranges))
                }
                _ => {
                    let starts = old.line.zip(new.line).filter(|_| is_declaring_file);
                    LineMoves::Offset(
                        starts.map_or(0, |(old, new)| i64::from(new.get()) - i64::from(old.get())),
                    )
                }
            };
            Some((file, (files[AFTER], moves)))
        });
        moves.collect()
    }
}
