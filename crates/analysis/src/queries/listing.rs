//! Lists the source lines of a function: those that have code in any of its instances, sampled or not, and the lines
//! between them.

use callsite_profile::text::indentation::indentation;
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
    sources: &mut SourceCache,
    function: FunctionId,
    with_code: impl Iterator<Item = SourceLine>,
    costly: &BTreeSet<SourceLine>,
) -> Vec<(SourceLine, Option<String>)> {
    let tables = sources.tables;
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
        let text = sources.file(file);
        let declaration = declared.line.map(u32::from).filter(|_| Some(file) == declared.file);
        add_lines_without_code(&mut numbers, text, declaration);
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
    if let Some((declaration, &last)) = declaration.zip(known.last()) {
        numbers.extend(last..=end_of_body(text, declaration, last));
    }
}

/// Finds the last line of a function by its indentation. `last` is its last line that has code. In an inlined function,
/// neither the closing brace nor a `return` before it needs to have any.
fn end_of_body(text: &[&str], declaration: u32, last: u32) -> u32 {
    let line = |number: u32| text.get(number as usize - 1).copied().unwrap_or_default();
    let indent = |number: u32| indentation(line(number));
    if indent(last) <= indent(declaration) && !line(last).trim_end().ends_with('{') {
        return last;
    }
    let mut end = last;
    for number in last + 1..=text.len() as u32 {
        let code = line(number).trim();
        let is_label =
            code.strip_suffix(':').is_some_and(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_'));
        if code.is_empty() || code.starts_with(['#', '/']) || is_label {
            continue;
        }
        if indent(number) <= indent(declaration) {
            let closes = indent(number) == indent(declaration) && code.starts_with(['}', ')']);
            return if closes { number } else { end };
        }
        end = number;
    }
    end
}

#[test]
fn a_listing_ends_where_its_function_does() {
    let end = |text: &str, declaration, last| end_of_body(&Vec::from_iter(text.lines()), declaration, last);
    assert_eq!(end("int f() {\n  s = g(s);\n\n// why\ndone:\n  return s;\n}\nint h() {\n}", 1, 2), 7);
    assert_eq!(end("int f() {\n  return s;\n}", 1, 1), 3);
    assert_eq!(end("namespace n {\nint f() { return 1; }\n}", 2, 2), 2);
    assert_eq!(end("int f() {\n  g();\n}\n}", 1, 3), 3);
    assert_eq!(end("    f()\n    {\n      while (x)\n\t{\n\t  g();\n\t}\n    }\n", 1, 5), 7);
    assert_eq!(end("def f():\n  g()\n  h()\n\n# next\ndef g():\n  pass", 1, 2), 3);
}
