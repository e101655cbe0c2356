//! Which function and line of one build is which of the other.

use super::line_map::{follow, text_of};
use super::{AFTER, BEFORE};
use crate::names;
use crate::profile::{FileId, Function, FunctionId, Profile, Program, SourceLine, Table};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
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

struct Build<'p> {
    program: &'p Program,
    linkage_names: Table<FunctionId, Vec<&'p str>>,
    with_code: Table<FunctionId, BTreeSet<SourceLine>>,
    /// The file name of a library that it was sampled in.
    libraries: Table<FunctionId, Option<&'p str>>,
}

/// For each side, from its files to the other's.
type Files = [FxHashMap<FileId, FileId>; 2];

enum Moves {
    AllBy(i64),
    Each(FxHashMap<u32, u32>),
}

impl<'p> Pairing<'p> {
    pub fn new(profiles: [&'p Profile; 2]) -> Self {
        let builds = profiles.map(Build::new);
        let files = pair_files(profiles.map(|profile| &profile.program));
        let mut namesakes = BTreeMap::<Cow<str>, [Vec<FunctionId>; 2]>::new();
        for (side, build) in builds.iter().enumerate() {
            for (id, function) in build.program.functions.iter_enumerated() {
                namesakes.entry(names::unnumbered(&function.name)).or_default()[side].push(id);
            }
        }
        let mut matcher = Matcher { builds: &builds, files: &files, edits: FxHashMap::default() };
        let functions = Vec::from_iter(namesakes.into_values().flat_map(|group| matcher.pair(&group)));
        let mut pairs =
            builds.each_ref().map(|build| Table::from(vec![Pair(0); build.program.functions.len()]));
        for (index, ids) in functions.iter().enumerate() {
            for side in [BEFORE, AFTER] {
                ids[side].inspect(|id| pairs[side][*id] = Pair(index));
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
    pub fn newest(&self, pair: Pair) -> (&'p Program, &'p Function) {
        let [before, after] = self.ids(pair);
        let program = self.builds[usize::from(after.is_some())].program;
        (program, &program.functions[after.or(before).unwrap_or_default()])
    }

    pub fn with_code(&self, side: usize, function: FunctionId) -> impl Iterator<Item = SourceLine> {
        self.builds[side].with_code[function].iter().copied()
    }

    pub fn line(&self, side: usize, function: FunctionId, at: SourceLine) -> Line {
        let pair = self.pair(side, function);
        let Some(file) = at.file.filter(|_| side == BEFORE) else { return Line::Now(at) };
        let moved =
            self.moves[pair.0].get_or_init(|| self.moves_of(pair)).get(&file).and_then(|(file, moves)| {
                let line = match (at.line, moves) {
                    (None, _) => None,
                    (Some(line), Moves::AllBy(lines)) => {
                        Some(NonZeroU32::new((i64::from(line.get()) + lines).try_into().ok()?)?)
                    }
                    (Some(line), Moves::Each(lines)) => NonZeroU32::new(*lines.get(&line.get())?),
                };
                Some(SourceLine { file: Some(*file), line })
            });
        moved.map_or(Line::Gone(at), Line::Now)
    }

    /// Whether an edit to this earlier function brought in the later line.
    pub fn is_new(&self, function: FunctionId, at: SourceLine) -> bool {
        let pair = self.pair(BEFORE, function);
        self.moves[pair.0].get_or_init(|| self.moves_of(pair)).values().any(|(file, moves)| {
            match (moves, at.line) {
                (Moves::Each(lines), Some(line)) if at.file == Some(*file) => {
                    lines.values().all(|kept| *kept != line.get())
                        && lines.values().any(|kept| *kept > line.get())
                }
                _ => false,
            }
        })
    }

    /// Only the function's own lines are compared, so it may have moved anywhere.
    fn moves_of(&self, pair: Pair) -> FxHashMap<FileId, (FileId, Moves)> {
        let [Some(before), Some(after)] = self.ids(pair) else { return FxHashMap::default() };
        let ids = [before, after];
        let [old, new] = [BEFORE, AFTER].map(|side| self.builds[side].program.functions[ids[side]].declared);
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
            let texts = [BEFORE, AFTER].map(|side| text_of(self.builds[side].program, files[side]));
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

impl<'p> Build<'p> {
    fn new(Profile { recording, program }: &'p Profile) -> Self {
        let mut linkage_names = Table::from(vec![Vec::new(); program.functions.len()]);
        for each in &program.instantiations {
            linkage_names[each.function].extend(each.linkage_name.as_deref());
        }
        let mut with_code = Table::from(vec![BTreeSet::new(); program.functions.len()]);
        let mut libraries = Table::from(vec![None; program.functions.len()]);
        for frame in recording.locations.keys().flat_map(|location| program.chain(location)) {
            let module = &recording.modules[frame.module];
            libraries[frame.function] = (!module.executable).then(|| module.file_name());
            with_code[frame.function].insert(frame.at);
        }
        for (function, at) in program.lines_with_code() {
            with_code[function].insert(at);
        }
        Self { program, linkage_names, with_code, libraries }
    }
}

/// Takes the best fits first, and each thing once.
fn best_fits<Id: Copy + Eq + std::hash::Hash, Fit: Ord>(mut candidates: Vec<(Fit, [Id; 2])>) -> Vec<[Id; 2]> {
    candidates.sort_by(|(a, _), (b, _)| b.cmp(a));
    let mut taken = FxHashSet::default();
    let mut is_free = |&[old, new]: &[Id; 2]| {
        let both = [(BEFORE, old), (AFTER, new)];
        both.iter().all(|one| !taken.contains(one)) && both.into_iter().all(|one| taken.insert(one))
    };
    candidates.into_iter().map(|(_, ids)| ids).filter(|ids| is_free(ids)).collect()
}

/// Files with one name, by how much of the end of their paths is the same.
fn pair_files(programs: [&Program; 2]) -> Files {
    let parts = |side: usize, file: FileId| programs[side].files[file].path.rsplit('/');
    let mut namesakes = BTreeMap::<_, [Vec<FileId>; 2]>::new();
    for side in [BEFORE, AFTER] {
        programs[side]
            .files
            .keys()
            .for_each(|file| namesakes.entry(parts(side, file).next()).or_default()[side].push(file));
    }
    let pairs = namesakes.values().flat_map(|[old, new]| {
        let fit = |old: FileId, new: FileId| {
            let text = text_of(programs[BEFORE], old);
            let shared =
                parts(BEFORE, old).zip(parts(AFTER, new)).take_while(|(old, new)| old == new).count();
            ((shared, text.is_some() && text == text_of(programs[AFTER], new)), [old, new])
        };
        best_fits(old.iter().flat_map(|old| new.iter().map(|new| fit(*old, *new))).collect())
    });
    let (forth, back) = pairs.map(|[old, new]| ((old, new), (new, old))).unzip();
    [forth, back]
}

/// Pairs functions that have one name: static ones, overloads and closures.
struct Matcher<'a> {
    builds: &'a [Build<'a>; 2],
    files: &'a Files,
    /// For each earlier file that was edited.
    edits: FxHashMap<FileId, FxHashMap<u32, u32>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    has_same_file: bool,
    has_same_line: bool,
    has_same_name: bool,
    shares_linkage_name: bool,
    has_same_module: bool,
    /// Among as many namesakes in the file.
    has_same_rank: bool,
    distance: Reverse<u32>,
}

struct Candidate {
    id: FunctionId,
    declared: SourceLine,
    linkage_names: FxHashSet<String>,
    /// Its place among the namesakes in its file, and their number.
    rank: (usize, usize),
}

impl Matcher<'_> {
    fn pair(&mut self, group: &[Vec<FunctionId>; 2]) -> Vec<[Option<FunctionId>; 2]> {
        let mut fits = Vec::new();
        if group.iter().all(|ids| !ids.is_empty()) {
            let [earlier, later] = [BEFORE, AFTER].map(|side| self.candidates(side, &group[side]));
            for old in &earlier {
                fits.extend(later.iter().filter_map(|new| Some((self.fit(old, new)?, [old.id, new.id]))));
            }
        }
        let paired = best_fits(fits);
        let alone = |side: usize| {
            Vec::from_iter(group[side].iter().filter(|id| paired.iter().all(|ids| ids[side] != **id)))
        };
        let gone = alone(BEFORE).into_iter().map(|id| [Some(*id), None]);
        let new = alone(AFTER).into_iter().map(|id| [None, Some(*id)]);
        paired.iter().map(|ids| ids.map(Some)).chain(gone).chain(new).collect()
    }

    fn candidates(&self, side: usize, ids: &[FunctionId]) -> Vec<Candidate> {
        let build = &self.builds[side];
        let places = Vec::from_iter(ids.iter().map(|id| build.program.functions[*id].declared));
        let candidates = ids.iter().zip(&places).map(|(id, declared)| {
            let neighbours = || places.iter().filter(|other| other.file == declared.file);
            Candidate {
                id: *id,
                declared: *declared,
                linkage_names: build.linkage_names[*id].iter().map(|name| names::lasting(name)).collect(),
                rank: (neighbours().filter(|other| other.line < declared.line).count(), neighbours().count()),
            }
        });
        candidates.collect()
    }

    /// `None` where the source shows that they are two functions.
    fn fit(&mut self, old: &Candidate, new: &Candidate) -> Option<Fit> {
        let (files, lines) =
            (old.declared.file.zip(new.declared.file), old.declared.line.zip(new.declared.line));
        let has_same_file = files.is_some_and(|(old, new)| self.files[BEFORE].get(&old) == Some(&new));
        let shared = Vec::from_iter(old.linkage_names.intersection(&new.linkage_names));
        let [old_name, new_name] = [(BEFORE, old), (AFTER, new)]
            .map(|(side, each)| &self.builds[side].program.functions[each.id].name);
        let (is_numbered, mut has_same_line) = (names::unnumbered(old_name) != *old_name, false);
        match (files, lines) {
            (Some((old, new)), _)
                if !has_same_file && (self.is_unchanged(BEFORE, old) || self.is_unchanged(AFTER, new)) =>
            {
                return None;
            }
            (Some((old_file, new_file)), Some((old_line, new_line))) if has_same_file => {
                let moved_to = self.moved_to([old_file, new_file], old_line.get());
                has_same_line = moved_to == Some(new_line.get());
                // Compilers disagree on the line of a long declaration. Rust's closures share a linkage name.
                let is_c = old.linkage_names.is_empty() && new.linkage_names.is_empty();
                let is_named = !is_numbered && (is_c || shared.iter().any(|name| !name.contains("{closure")));
                if moved_to.is_some() && !has_same_line && !is_named {
                    return None;
                }
            }
            _ => {}
        }
        let has_same_name = old_name == new_name;
        if !has_same_name && !has_same_line {
            return None;
        }
        let distance = Reverse(lines.map_or(0, |(old, new)| old.get().abs_diff(new.get())));
        Some(Fit {
            has_same_file,
            has_same_line,
            has_same_name,
            shares_linkage_name: !shared.is_empty(),
            has_same_module: self.builds[BEFORE].libraries[old.id] == self.builds[AFTER].libraries[new.id],
            has_same_rank: old.rank == new.rank,
            distance,
        })
    }

    /// Whether the other build has this file as it is, so that nothing has moved out of it.
    fn is_unchanged(&self, side: usize, file: FileId) -> bool {
        let text = text_of(self.builds[side].program, file);
        text.is_some()
            && text
                == self.files[side]
                    .get(&file)
                    .and_then(|other| text_of(self.builds[1 - side].program, *other))
    }

    fn moved_to(&mut self, files: [FileId; 2], line: u32) -> Option<u32> {
        let texts = [
            text_of(self.builds[BEFORE].program, files[BEFORE])?,
            text_of(self.builds[AFTER].program, files[AFTER])?,
        ];
        if texts[BEFORE] == texts[AFTER] {
            return Some(line);
        }
        self.edits
            .entry(files[BEFORE])
            .or_insert_with(|| follow(texts, [1..=u32::MAX, 1..=u32::MAX]))
            .get(&line)
            .copied()
    }
}
