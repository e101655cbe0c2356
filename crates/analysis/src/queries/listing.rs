//! Lists the source lines of a function: those that have code in any of its instances, sampled or not, and the lines
//! between them.

use callsite_profile::{FileId, FunctionId, SourceLine, SymbolTables};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

/// Outside the function's own body, lines that are further apart than this are separate pieces of text, such as two
/// macros. The lines between them are not listed.
const MAX_GAP: u32 = 8;

/// The lines of a function, each with its text if the profile has that. The function's own file comes first, then any
/// other files, and then code without a line. The `costly` lines are always listed.
pub fn lines_of(
    tables: &SymbolTables,
    function: FunctionId,
    with_code: impl Iterator<Item = SourceLine>,
    costly: &BTreeSet<SourceLine>,
) -> Vec<(SourceLine, Option<String>)> {
    let declared = tables.functions[function].declared;
    let mut files = BTreeMap::<FileId, BTreeSet<u32>>::new();

    for at in with_code.chain([declared]).chain(costly.iter().copied()) {
        // gcc sometimes gives an instance a line of another function that was inlined next to it.
        let is_stray = at.file == declared.file && at.line < declared.line && !costly.contains(&at);
        if !is_stray && let Some((file, line)) = at.file.zip(at.line) {
            files.entry(file).or_default().insert(line.get());
        }
    }
    let mut files = Vec::from_iter(files);
    files.retain(|(file, _)| Some(*file) == declared.file || costly.iter().any(|at| at.file == Some(*file)));
    files.sort_by_key(|(file, _)| (Some(*file) != declared.file, &tables.files[*file].path));

    let mut listing = Vec::new();
    for (file, mut numbers) in files {
        let text: Vec<&str> = tables.files[file].lines().into_iter().flatten().collect();
        let declaration = declared.line.map(u32::from).filter(|_| Some(file) == declared.file);
        add_lines_without_code(&mut numbers, &text, declaration);
        listing.extend(numbers.into_iter().map(|number| {
            let text = text.get(number as usize - 1).map(|text| (*text).to_owned());
            (SourceLine { file: Some(file), line: NonZeroU32::new(number) }, text)
        }));
    }
    listing.extend(costly.iter().filter(|at| at.line.is_none() || at.file.is_none()).map(|at| (*at, None)));
    listing
}

/// Looks up the text of many lines. Each file is split into lines once, when it is first needed.
pub struct SourceCache<'p> {
    tables: &'p SymbolTables,
    files: FxHashMap<FileId, Vec<&'p str>>,
}

impl<'p> SourceCache<'p> {
    pub fn new(tables: &'p SymbolTables) -> Self {
        Self { tables, files: FxHashMap::default() }
    }

    /// The lines of a file, or none if the profile lacks its source.
    pub fn file(&mut self, file: FileId) -> &[&'p str] {
        let tables = self.tables;
        self.files.entry(file).or_insert_with(|| tables.files[file].lines().into_iter().flatten().collect())
    }

    pub fn line(&mut self, at: SourceLine) -> Option<&'p str> {
        let number = at.line?.get() as usize;
        self.file(at.file?).get(number - 1).copied()
    }
}

/// The text of a single line. [`SourceCache`] is faster for many lines.
pub fn text_of(tables: &SymbolTables, at: SourceLine) -> Option<String> {
    tables.files[at.file?].lines()?.nth(at.line?.get() as usize - 1).map(str::to_owned)
}

/// Adds the lines that belong in the listing although they have no code. `declaration` is the line that declares the
/// function, if that is in this file.
fn add_lines_without_code(numbers: &mut BTreeSet<u32>, text: &[&str], declaration: Option<u32>) {
    let known = Vec::from_iter(numbers.iter().copied().filter(|number| *number as usize <= text.len()));
    for pair in known.windows(2) {
        if declaration.is_some_and(|declaration| pair[0] >= declaration) || pair[1] - pair[0] <= MAX_GAP {
            numbers.extend(pair[0]..pair[1]);
        }
    }
    // The braces that close an inlined function have no code.
    let indent = |number: u32| text.get(number as usize - 1).map(|line| line.len() - line.trim_start().len());
    let Some((declaration, &last)) = declaration.zip(known.last()) else { return };
    for number in last..text.len() as u32 {
        let is_open = indent(number) > indent(declaration);
        if !is_open || !text[number as usize].trim_start().starts_with(['}', ')']) {
            break;
        }
        numbers.insert(number + 1);
    }
}
