//! Which function and line of one build is which of the other. `matching` finds the functions, and
//! their lines are followed here.

use super::line_map::{follow, text_of};
use super::matching::{Build, Files, pair_files, pair_functions};
use super::{AFTER, BEFORE};
use callsite_profile::{FileId, Function, FunctionId, Profile, SourceLine, SymbolTables, Table};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::OnceLock;

/// A source function, which either build may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pair(pub usize);

/// A line in either build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Line {
    /// By its place in the later one.
    Now(SourceLine),
    Gone(SourceLine),
}

pub struct Pairing<'p> {
    builds: [Build<'p>; 2],
    files: Files,
    functions: Vec<[Option<FunctionId>; 2]>,
    pairs: [Table<FunctionId, Pair>; 2],
    /// For each pair and earlier file, where its lines went.
    moves: Vec<OnceLock<FxHashMap<FileId, (FileId, Moves)>>>,
}

/// Where the lines of a function in one file went.
enum Moves {
    AllBy(i64),
    Each(FxHashMap<u32, u32>),
}

impl Moves {
    fn follow(&self, line: NonZeroU32) -> Option<NonZeroU32> {
        NonZeroU32::new(match self {
            Self::AllBy(lines) => (i64::from(line.get()) + lines).try_into().ok()?,
            Self::Each(lines) => *lines.get(&line.get())?,
        })
    }
}

impl<'p> Pairing<'p> {
    pub fn new(profiles: [&'p Profile; 2]) -> Self {
        let builds = profiles.map(Build::new);
        let files = pair_files(profiles.map(|profile| &profile.tables));
        let functions = pair_functions(&builds, &files);
        let mut pairs =
            builds.each_ref().map(|build| Table::from(vec![Pair(0); build.tables.functions.len()]));
        for (index, ids) in functions.iter().enumerate() {
            for side in [BEFORE, AFTER] {
                if let Some(id) = ids[side] {
                    pairs[side][id] = Pair(index);
                }
            }
        }
        Self { moves: functions.iter().map(|_| OnceLock::new()).collect(), builds, files, functions, pairs }
    }

    pub fn pair(&self, side: usize, function: FunctionId) -> Pair {
        self.pairs[side][function]
    }

    pub fn ids(&self, pair: Pair) -> [Option<FunctionId>; 2] {
        self.functions[pair.0]
    }

    /// The later one, if there is one.
    pub fn newest(&self, pair: Pair) -> (&'p SymbolTables, &'p Function) {
        let [before, after] = self.ids(pair);
        let tables = self.builds[usize::from(after.is_some())].tables;
        (tables, &tables.functions[after.or(before).unwrap_or_default()])
    }

    pub fn with_code(&self, side: usize, function: FunctionId) -> impl Iterator<Item = SourceLine> {
        self.builds[side].with_code[function].iter().copied()
    }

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

    /// Whether an edit to this earlier function brought in the later line.
    pub fn is_new(&self, function: FunctionId, at: SourceLine) -> bool {
        self.moves(function).values().any(|(file, moves)| match (moves, at.line) {
            (Moves::Each(lines), Some(line)) if at.file == Some(*file) => {
                lines.values().all(|kept| *kept != line.get())
                    && lines.values().any(|kept| *kept > line.get())
            }
            _ => false,
        })
    }

    fn moves(&self, earlier: FunctionId) -> &FxHashMap<FileId, (FileId, Moves)> {
        let pair = self.pair(BEFORE, earlier);
        self.moves[pair.0].get_or_init(|| self.find_moves(pair))
    }

    /// Only the function's own lines are compared, so it may have moved anywhere.
    fn find_moves(&self, pair: Pair) -> FxHashMap<FileId, (FileId, Moves)> {
        let [Some(before), Some(after)] = self.ids(pair) else { return FxHashMap::default() };
        let ids = [before, after];
        let [old, new] = [BEFORE, AFTER].map(|side| self.builds[side].tables.functions[ids[side]].declared);
        let files: BTreeSet<FileId> =
            self.with_code(BEFORE, before).chain([old]).filter_map(|at| at.file).collect();
        let moves = files.into_iter().filter_map(|file| {
            let is_home = Some(file) == old.file;
            let files = [file, new.file.filter(|_| is_home).or(self.files[BEFORE].get(&file).copied())?];
            let extent = |side: usize| {
                let lines = self.with_code(side, ids[side]).chain([[old, new][side]]);
                let lines = BTreeSet::from_iter(
                    lines.filter(|at| at.file == Some(files[side])).filter_map(|at| at.line),
                );
                Some((lines.first()?.get(), lines.last()?.get()))
            };
            let texts = [BEFORE, AFTER].map(|side| text_of(self.builds[side].tables, files[side]));
            let moves = match (texts, extent(BEFORE).zip(extent(AFTER))) {
                ([Some(old), Some(new)], _) if old == new => Moves::AllBy(0),
                ([Some(old), Some(new)], Some(((old_first, old_last), (new_first, new_last)))) => {
                    // The last lines may have code in only one of the builds.
                    let length = (old_last - old_first).max(new_last - new_first);
                    Moves::Each(follow(
                        [old, new],
                        [old_first, new_first].map(|first| first..=first.saturating_add(length)),
                    ))
                }
                _ => {
                    let starts = old.line.zip(new.line).filter(|_| is_home);
                    Moves::AllBy(starts.map_or(0, |(old, new)| i64::from(new.get()) - i64::from(old.get())))
                }
            };
            Some((file, (files[AFTER], moves)))
        });
        moves.collect()
    }
}
