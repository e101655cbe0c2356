//! Matches the files and functions of two builds, where a name alone may fit several.

use crate::comparisons::diff::line_map::{follow, text_of};
use crate::comparisons::diff::side::{AFTER, BEFORE};
use callsite_profile::names;
use callsite_profile::{FileId, FunctionId, Profile, Recording, SourceLine, SymbolTables, Table};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// What one profile knows about its functions.
pub struct Build<'p> {
    pub recording: &'p Recording,
    pub tables: &'p SymbolTables,
    linkage_names: Table<FunctionId, Vec<&'p str>>,
    /// The lines of each function that have machine code.
    pub with_code: Table<FunctionId, BTreeSet<SourceLine>>,
    /// The file name of a shared library that each function was sampled in, if any.
    libraries: Table<FunctionId, Option<&'p str>>,
}

/// For each side, a map from its files to the matching files of the other side.
pub type FileMatches = [FxHashMap<FileId, FileId>; 2];

impl<'p> Build<'p> {
    pub fn new(Profile { recording, tables }: &'p Profile) -> Self {
        let mut linkage_names = Table::from(vec![Vec::new(); tables.functions.len()]);
        for each in &tables.instantiations {
            linkage_names[each.function].extend(each.linkage_name.as_deref());
        }
        let mut with_code = Table::from(vec![BTreeSet::new(); tables.functions.len()]);
        let mut libraries = Table::from(vec![None; tables.functions.len()]);
        for frame in recording.locations.keys().flat_map(|location| tables.chain(location)) {
            let module = &recording.modules[frame.module];
            libraries[frame.function] = (!module.executable).then(|| module.file_name());
            with_code[frame.function].insert(frame.at);
        }
        for (function, at) in tables.lines_with_code() {
            with_code[function].insert(at);
        }
        Self { recording, tables, linkage_names, with_code, libraries }
    }
}

/// Takes the pairs with the best scores first, and uses each ID of each side at most once.
fn match_greedily<Id: Copy + Eq + std::hash::Hash, Score: Ord>(
    mut candidates: Vec<(Score, [Id; 2])>,
) -> Vec<[Id; 2]> {
    candidates.sort_by(|(a, _), (b, _)| b.cmp(a));
    let mut taken = FxHashSet::default();
    let mut pairs = Vec::new();
    for (_, [old, new]) in candidates {
        if !taken.contains(&(BEFORE, old)) && !taken.contains(&(AFTER, new)) {
            taken.extend([(BEFORE, old), (AFTER, new)]);
            pairs.push([old, new]);
        }
    }
    pairs
}

/// Matches files that have the same name, preferring those whose paths share the longest end.
pub fn pair_files(tables: [&SymbolTables; 2]) -> FileMatches {
    let parts = |side: usize, file: FileId| tables[side].files[file].path.rsplit('/');
    let mut namesakes = BTreeMap::<_, [Vec<FileId>; 2]>::new();
    for side in [BEFORE, AFTER] {
        for file in tables[side].files.keys() {
            namesakes.entry(parts(side, file).next()).or_default()[side].push(file);
        }
    }
    let pairs = namesakes.values().flat_map(|[old, new]| {
        let score = |old: FileId, new: FileId| {
            let text = text_of(tables[BEFORE], old);
            let shared =
                parts(BEFORE, old).zip(parts(AFTER, new)).take_while(|(old, new)| old == new).count();
            ((shared, text.is_some() && text == text_of(tables[AFTER], new)), [old, new])
        };
        match_greedily(old.iter().flat_map(|old| new.iter().map(|new| score(*old, *new))).collect())
    });
    let (forward, backward) = pairs.map(|[old, new]| ((old, new), (new, old))).unzip();
    [forward, backward]
}

/// Every function of either build, with its match in the other if it has one.
pub fn pair_functions(builds: &[Build; 2], files: &FileMatches) -> Vec<[Option<FunctionId>; 2]> {
    let mut namesakes = BTreeMap::<Cow<str>, [Vec<FunctionId>; 2]>::new();
    for (side, build) in builds.iter().enumerate() {
        for (id, function) in build.tables.functions.iter_enumerated() {
            namesakes.entry(names::matching_key(&function.name)).or_default()[side].push(id);
        }
    }
    let mut matcher = Matcher { builds, files, edits: FxHashMap::default() };
    namesakes.into_values().flat_map(|group| matcher.pair(&group)).collect()
}

/// Finds the wrappers of async functions that one profile keeps apart from their bodies, where the other profile has
/// merged the two. Returns the side and ID of each wrapper, with the index of its body in `functions`.
pub fn unmerged_async_wrappers(
    builds: &[Build; 2],
    functions: &[[Option<FunctionId>; 2]],
) -> Vec<(usize, FunctionId, usize)> {
    let mut wrappers = Vec::new();
    for (side, build) in builds.iter().enumerate() {
        let name = |side: usize, id: FunctionId| builds[side].tables.functions[id].name.as_str();
        let symbols =
            |id: FunctionId| build.linkage_names[id].iter().map(|symbol| names::stable_name(symbol));
        let mut unpaired = FxHashMap::<&str, Vec<FunctionId>>::default();
        for id in functions.iter().filter(|ids| ids[1 - side].is_none()).filter_map(|ids| ids[side]) {
            unpaired.entry(name(side, id)).or_default().push(id);
        }
        for (index, ids) in functions.iter().enumerate() {
            let (Some(body), Some(merged)) = (ids[side], ids[1 - side]) else { continue };
            for &wrapper in unpaired.get(name(1 - side, merged)).into_iter().flatten() {
                let mut prefixes = symbols(wrapper).map(|symbol| symbol + "::{");
                if prefixes.any(|prefix| symbols(body).any(|symbol| symbol.starts_with(&prefix))) {
                    wrappers.push((side, wrapper, index));
                }
            }
        }
    }
    wrappers
}

/// Pairs functions that have one name: static ones, overloads and closures.
struct Matcher<'a> {
    builds: &'a [Build<'a>; 2],
    files: &'a FileMatches,
    /// For each earlier file that was edited, where its lines are in the later file.
    edits: FxHashMap<FileId, FxHashMap<u32, u32>>,
}

/// How well two functions match. A greater score is better, and an earlier field outweighs all later ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct MatchScore {
    has_same_file: bool,
    /// Whether both hold the body of one async function, which a saved profile may have under a name of its own.
    has_same_async_body: bool,
    has_same_line: bool,
    has_same_name: bool,
    shares_linkage_name: bool,
    has_same_module: bool,
    /// Whether both have the same [`Candidate::rank`].
    has_same_rank: bool,
    /// How many lines apart the two declarations are.
    distance: Reverse<u32>,
}

struct Candidate {
    id: FunctionId,
    declared: SourceLine,
    linkage_names: FxHashSet<String>,
    /// The function's index among the functions with its name in its file, and the number of those functions.
    rank: (usize, usize),
}

impl Matcher<'_> {
    fn pair(&mut self, group: &[Vec<FunctionId>; 2]) -> Vec<[Option<FunctionId>; 2]> {
        let mut scored = Vec::new();
        if group.iter().all(|ids| !ids.is_empty()) {
            let [earlier, later] = [BEFORE, AFTER].map(|side| self.candidates(side, &group[side]));
            for old in &earlier {
                scored.extend(later.iter().filter_map(|new| Some((self.score(old, new)?, [old.id, new.id]))));
            }
        }
        let paired = match_greedily(scored);
        let unmatched = |side: usize| {
            Vec::from_iter(group[side].iter().filter(|id| paired.iter().all(|ids| ids[side] != **id)))
        };
        let gone = unmatched(BEFORE).into_iter().map(|id| [Some(*id), None]);
        let new = unmatched(AFTER).into_iter().map(|id| [None, Some(*id)]);
        paired.iter().map(|ids| ids.map(Some)).chain(gone).chain(new).collect()
    }

    fn candidates(&self, side: usize, ids: &[FunctionId]) -> Vec<Candidate> {
        let build = &self.builds[side];
        let declarations = Vec::from_iter(ids.iter().map(|id| build.tables.functions[*id].declared));
        let candidates = ids.iter().zip(&declarations).map(|(id, declared)| {
            let neighbours = || declarations.iter().filter(|other| other.file == declared.file);
            Candidate {
                id: *id,
                declared: *declared,
                linkage_names: build.linkage_names[*id].iter().map(|name| names::stable_name(name)).collect(),
                rank: (neighbours().filter(|other| other.line < declared.line).count(), neighbours().count()),
            }
        });
        candidates.collect()
    }

    /// Scores a possible match, or returns `None` if the source shows that these are two different functions.
    fn score(&mut self, old: &Candidate, new: &Candidate) -> Option<MatchScore> {
        let files = old.declared.file.zip(new.declared.file);
        let lines = old.declared.line.zip(new.declared.line);
        let has_same_file = files.is_some_and(|(old, new)| self.files[BEFORE].get(&old) == Some(&new));
        let shared = Vec::from_iter(old.linkage_names.intersection(&new.linkage_names));
        let [old_name, new_name] = [(BEFORE, old), (AFTER, new)]
            .map(|(side, each)| &self.builds[side].tables.functions[each.id].name);
        let is_numbered = names::without_closure_numbers(old_name) != *old_name;
        let has_same_async_body = !(names::is_rust_closure(old_name) && names::is_rust_closure(new_name))
            && shared.iter().any(|symbol| names::is_rust_closure(symbol));
        let mut has_same_line = false;
        match (files, lines) {
            (Some((old, new)), _)
                if !has_same_file && (self.is_unchanged(BEFORE, old) || self.is_unchanged(AFTER, new)) =>
            {
                return None;
            }
            (Some((old_file, new_file)), Some((old_line, new_line))) if has_same_file => {
                let moved_to = self.moved_to([old_file, new_file], old_line.get());
                has_same_line = moved_to == Some(new_line.get());
                // Compilers disagree on the line of a long declaration, so a name that identifies the function
                // outweighs its line. Rust's closures share a linkage name, which therefore identifies none of them.
                let is_c = old.linkage_names.is_empty() && new.linkage_names.is_empty();
                let is_named = !is_numbered && (is_c || shared.iter().any(|name| !name.contains("{closure")));
                if moved_to.is_some() && !has_same_line && !is_named && !has_same_async_body {
                    return None;
                }
            }
            _ => {}
        }
        let has_same_name =
            names::without_outer_closures(old_name) == names::without_outer_closures(new_name);
        if !has_same_name && !has_same_line && !has_same_async_body {
            return None;
        }
        let distance = Reverse(lines.map_or(0, |(old, new)| old.get().abs_diff(new.get())));
        Some(MatchScore {
            has_same_file,
            has_same_async_body,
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
        let text = text_of(self.builds[side].tables, file);
        let other = self.files[side].get(&file);
        text.is_some() && text == other.and_then(|other| text_of(self.builds[1 - side].tables, *other))
    }

    /// Where a line of the earlier file is in the later one, if both texts are known and the line is still there.
    fn moved_to(&mut self, files: [FileId; 2], line: u32) -> Option<u32> {
        let texts = [
            text_of(self.builds[BEFORE].tables, files[BEFORE])?,
            text_of(self.builds[AFTER].tables, files[AFTER])?,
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
