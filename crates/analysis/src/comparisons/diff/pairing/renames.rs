//! Finds the functions that were renamed between two builds.
//!
//! That a name is in only one profile proves nothing, because the other build may have the function without a sample.
//! So a rename needs evidence from the source or, without source, from the machine code. It must also be the only
//! possible rename for both of its names.

use super::functions::{Build, FileMatches};
use crate::comparisons::diff::line_map::{closing_line, follow, has_words, lines_in, text_of};
use crate::comparisons::diff::side::{AFTER, BEFORE};
use crate::queries::symbols;
use callsite_binary::arch;
use callsite_profile::names::{self, Name};
use callsite_profile::{Caller, FileId, FunctionId, ModuleId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Unrelated functions often have the same code if it has fewer instructions than this.
const MIN_INSTRUCTIONS: usize = 8;

/// Every function of either build, with its match in the other if it has one.
type Matches = Vec<[Option<FunctionId>; 2]>;

/// Joins the two entries of each renamed function in `functions`, and returns the indexes of the joined entries.
pub fn join(builds: &[Build; 2], files: &FileMatches, functions: &mut Matches) -> Range<usize> {
    let unpaired = [BEFORE, AFTER].map(|side| {
        Vec::from_iter(functions.iter().filter(|ids| ids[1 - side].is_none()).filter_map(|ids| ids[side]))
    });
    if unpaired.iter().any(Vec::is_empty) {
        return 0..0;
    }
    let mut renames = by_source(builds, files, &unpaired);
    renames.extend(by_machine_code(builds, functions, &unpaired));
    let mut uses = FxHashMap::<(usize, FunctionId), usize>::default();
    for key in renames.iter().flat_map(|ids| ids.iter().copied().enumerate()) {
        *uses.entry(key).or_default() += 1;
    }
    renames.retain(|ids| ids.iter().copied().enumerate().all(|key| uses[&key] == 1));

    let joined = FxHashSet::from_iter(renames.iter().flat_map(|ids| ids.iter().copied().enumerate()));
    functions.retain(|ids| !(0..2).any(|side| ids[side].is_some_and(|id| joined.contains(&(side, id)))));
    let first = functions.len();
    functions.extend(renames.into_iter().map(|ids| ids.map(Some)));
    first..functions.len()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The possible renames within each file that was edited.
fn by_source(
    builds: &[Build; 2],
    files: &FileMatches,
    unpaired: &[Vec<FunctionId>; 2],
) -> Vec<[FunctionId; 2]> {
    let mut by_file = BTreeMap::<[FileId; 2], [Vec<FunctionId>; 2]>::new();
    for side in [BEFORE, AFTER] {
        for &id in &unpaired[side] {
            let Some(file) = builds[side].tables.functions[id].declared.file else { continue };
            let Some(&other) = files[side].get(&file) else { continue };
            by_file.entry(if side == BEFORE { [file, other] } else { [other, file] }).or_default()[side]
                .push(id);
        }
    }
    let mut renames = Vec::new();
    for (files, ids) in by_file.into_iter().filter(|(_, ids)| !ids.iter().any(Vec::is_empty)) {
        let [Some(old), Some(new)] = [BEFORE, AFTER].map(|side| text_of(builds[side].tables, files[side]))
        else {
            continue;
        };
        if old == new {
            continue;
        }
        let edit = EditedFile::new([old, new]);
        let [earlier, later] = [BEFORE, AFTER].map(|side| {
            Vec::from_iter(ids[side].iter().filter_map(|id| edit.definition(side, &builds[side], *id)))
        });
        for old in &earlier {
            renames.extend(later.iter().filter(|new| edit.is_rename([old, new])).map(|new| [old.id, new.id]));
        }
    }
    renames
}

/// The two texts of a file.
struct EditedFile<'p> {
    texts: [&'p str; 2],
    /// How often each word occurs in each text.
    counts: FxHashMap<&'p str, [usize; 2]>,
    moved_to: FxHashMap<u32, u32>,
}

/// A function's text in one build.
struct Definition<'p> {
    id: FunctionId,
    line: u32,
    /// The words of its name that the other text has less often.
    replaced_words: Vec<&'p str>,
    /// Whether its first line has one of those words. If not, only its type, module or enclosing function was renamed.
    has_new_declaration: bool,
    /// The lines after the first that have words, without their indentation.
    body: Vec<&'p str>,
}

impl<'p> EditedFile<'p> {
    fn new(texts: [&'p str; 2]) -> Self {
        let mut counts = FxHashMap::<_, [usize; 2]>::default();
        for (side, text) in texts.iter().enumerate() {
            words(text).for_each(|word| counts.entry(word).or_default()[side] += 1);
        }
        Self { texts, counts, moved_to: follow(texts, [1..=u32::MAX, 1..=u32::MAX]) }
    }

    /// Returns `None` if the other text may still define the function under this name.
    fn definition(&self, side: usize, build: &Build<'p>, id: FunctionId) -> Option<Definition<'p>> {
        let function = &build.tables.functions[id];
        let (text, line) = (self.texts[side], function.declared.line?.get());
        let is_rarer =
            |word: &&str| self.counts.get(word).is_some_and(|counts| counts[1 - side] < counts[side]);
        let replaced_words = Vec::from_iter(words(&function.name).filter(is_rarer));
        if replaced_words.is_empty() {
            return None;
        }
        let in_file = build.with_code[id].iter().filter(|at| at.file == function.declared.file);
        let last_code = in_file.filter_map(|at| at.line).max().map_or(line, |last| line.max(last.get()));
        let lines = lines_in(text, &(line..=closing_line(text, line, last_code).unwrap_or(last_code)));
        let (declaration, body) = lines.split_first()?;
        let has_new_declaration = words(declaration).any(|word| replaced_words.contains(&word));
        // Without its parameters, which may have changed while the name stayed.
        let start = declaration.trim().split_inclusive('(').next()?;
        let names_it = words(start).any(|word| replaced_words.contains(&word));
        let start = if names_it { start } else { declaration.trim() };
        if has_new_declaration && self.texts[1 - side].lines().any(|line| line.trim().starts_with(start)) {
            return None;
        }
        let body = body.iter().map(|line| line.trim()).filter(|line| has_words(line));
        // A function on one line has its body after its parameters.
        let rest = declaration.split_once('{').map(|(_, rest)| rest.trim()).filter(|rest| has_words(rest));
        let mut body = Vec::from_iter(rest.into_iter().chain(body));
        if body.is_empty() && !has_new_declaration {
            // It is a closure without braces.
            body.push(declaration.trim());
        }
        Some(Definition { id, line, replaced_words, has_new_declaration, body })
    }

    /// Whether `new` is `old` under another name. Either its body is unchanged, or it is in the same place and at least
    /// half of its body is unchanged.
    fn is_rename(&self, [old, new]: [&Definition; 2]) -> bool {
        let is_in_place = self.moved_to.get(&old.line) == Some(&new.line);
        if old.has_new_declaration != new.has_new_declaration || !is_in_place && !old.has_new_declaration {
            return false;
        }
        // A recursive function has its own name in its body.
        let [old_body, new_body] = [old, new].map(|each| {
            let without_name = |line: &&str| {
                each.replaced_words.iter().fold((*line).to_owned(), |line, word| without_word(&line, word))
            };
            Vec::from_iter(each.body.iter().map(without_name))
        });
        let kept = old_body.iter().filter(|line| new_body.contains(line)).count();
        kept > 0 && (old_body == new_body || is_in_place && kept * 2 >= old_body.len().max(new_body.len()))
    }
}

fn without_word(line: &str, word: &str) -> String {
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
    let parts = line.split_inclusive(is_separator);
    parts
        .map(|part| if part.trim_end_matches(is_separator) == word { &part[word.len()..] } else { part })
        .collect()
}

/// What two functions without source must have in common to be one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Signature {
    digest: u64,
    wide_constants: Vec<i64>,
    callees: BTreeSet<String>,
    /// The functions that call it in the sampled stacks, as indexes of their matches.
    callers: BTreeSet<usize>,
}

/// The possible renames among functions that lack source in either profile: those with the same code and callers.
fn by_machine_code(
    builds: &[Build; 2],
    functions: &Matches,
    unpaired: &[Vec<FunctionId>; 2],
) -> Vec<[FunctionId; 2]> {
    let mut alike = BTreeMap::<Signature, [BTreeSet<FunctionId>; 2]>::new();
    for side in [BEFORE, AFTER] {
        for (id, signature) in signatures(side, builds, functions, &unpaired[side]) {
            alike.entry(signature).or_default()[side].insert(id);
        }
    }
    let has_source = |side: usize, id: FunctionId| {
        let tables = builds[side].tables;
        tables.functions[id].declared.file.and_then(|file| text_of(tables, file)).is_some()
    };
    let candidates =
        alike.values().flat_map(|[old, new]| old.iter().flat_map(|old| new.iter().map(|new| [*old, *new])));
    candidates.filter(|[old, new]| !has_source(BEFORE, *old) || !has_source(AFTER, *new)).collect()
}

/// The signature of each named symbol of these functions, unless the other build is known to have the function too.
fn signatures(
    side: usize,
    builds: &[Build; 2],
    functions: &Matches,
    unpaired: &[FunctionId],
) -> Vec<(FunctionId, Signature)> {
    let (Build { recording, tables, .. }, other) = (&builds[side], &builds[1 - side]);
    let indexes = FxHashMap::from_iter(
        functions.iter().enumerate().filter_map(|(index, ids)| Some((ids[side]?, index))),
    );
    let mut callers = FxHashMap::from_iter(unpaired.iter().map(|id| (*id, BTreeSet::<usize>::new())));
    for stack in &recording.stacks {
        let callee = symbols::root_id(tables, &tables.symbols[tables.resolved[stack.location].symbol]);
        if let (Some(callers), Caller::Stack(caller)) = (callers.get_mut(&callee), stack.caller) {
            let caller = tables.chain(recording.stacks[caller].location).next().map(|frame| frame.function);
            callers.extend(caller.filter(|caller| *caller != callee).and_then(|caller| indexes.get(&caller)));
        }
    }
    let known_to_other = other.tables.symbols.iter().flat_map(|symbol| {
        symbols::linkage_names(symbol).chain(symbol.references.targets.iter().map(|target| &*target.name))
    });
    let known_to_other: FxHashSet<String> =
        FxHashSet::from_iter(known_to_other).into_iter().map(names::stable_name).collect();
    let is_rebuilt = |module: ModuleId| {
        let build_id = &recording.modules[module].build_id;
        build_id.is_none() || other.recording.modules.iter().all(|module| module.build_id != *build_id)
    };
    let signatures = tables.symbols.iter().filter_map(|symbol| {
        let (id, entry) = (symbols::root_id(tables, symbol), symbol.pieces.first()?);
        let callers = callers.get(&id).filter(|callers| !callers.is_empty())?.clone();
        if !is_rebuilt(symbol.module)
            || known_to_other.contains(&names::stable_name(symbol.linkage_name.as_ref()?))
        {
            return None;
        }
        let arch = arch::of(recording.modules[symbol.module].architecture?);
        let arch::Fingerprint { digest, wide_constants, operations, .. } =
            arch.fingerprint(&entry.code, entry.address);
        let targets = symbol.references.targets.iter().filter(|target| target.address != entry.address);
        let callees = targets.map(|target| Name::of_symbol(&target.name).short).collect();
        (operations.len() >= MIN_INSTRUCTIONS)
            .then_some((id, Signature { digest, wide_constants, callees, callers }))
    });
    signatures.collect()
}
