//! Naming a machine loop by the source line that a programmer would point at.

use crate::queries::listing::Texts;
use crate::queries::select::Selection;
use callsite_binary::disassembly::{Code, Loop, Loops};
use callsite_profile::names::library_paths::is_toolchain;
use callsite_profile::{Frame, SourceLine, SymbolId, SymbolTables};
use rustc_hash::FxHashMap;
use std::num::NonZeroU32;
use std::path::Path;

/// A `switch` with this many cases in a loop is the dispatch of an interpreter.
const MANY_CASES: usize = 32;

#[derive(Clone)]
pub struct LoopName {
    /// That of the loop's statement, innermost first.
    pub chain: Vec<Frame>,
    /// The frame in it that names the loop.
    pub naming: usize,
    /// How many loop statements the source has on that line.
    pub statements: usize,
}

impl LoopName {
    pub fn frame(&self) -> &Frame {
        &self.chain[self.naming]
    }
}

pub struct Namer<'a, 'p> {
    selection: &'a Selection<'p>,
    texts: Texts<'p>,
}

impl<'a, 'p> Namer<'a, 'p> {
    pub fn new(selection: &'a Selection<'p>) -> Self {
        Self { selection, texts: Texts::new(&selection.profile.tables) }
    }

    pub fn names(&mut self, symbol: SymbolId, code: &Code, loops: &Loops) -> Vec<LoopName> {
        let mut names = Vec::from_iter(loops.loops.iter().map(|each| self.name(symbol, code, each)));
        // The `goto`s that start an interpreter's dispatch over make loops around it, which nobody wrote.
        let tables =
            code.symbol.references.jump_tables.iter().filter(|table| table.destinations.len() >= MANY_CASES);
        let jumps =
            tables.flat_map(|table| &table.jumps).filter_map(|jump| loops.innermost[code.index_of(*jump)?]);
        let mut dispatches = FxHashMap::<usize, usize>::default();
        jumps.for_each(|number| *dispatches.entry(number).or_default() += 1);
        if let Some((mut inner, _)) = dispatches.into_iter().max_by_key(|&(number, jumps)| (jumps, number)) {
            while let Some(outer) = loops.loops[inner].parent
                && names[outer].statements == 0
                && names[outer].frame().instance == names[inner].frame().instance
            {
                names[outer] = names[inner].clone();
                inner = outer;
            }
        }
        names
    }

    fn name(&mut self, symbol: SymbolId, code: &Code, machine_loop: &Loop) -> LoopName {
        let tables = &self.selection.profile.tables;
        // Outermost first, so that those of one instance share a start.
        let chain = |index: &usize| {
            let placed = &code.instructions[*index];
            let mut chain = Vec::from_iter(tables.chain_from(symbol, placed.instance, placed.at));
            chain.reverse();
            chain
        };
        let has_line = |chain: &Vec<Frame>| chain.iter().any(|frame| frame.at.line.is_some());
        let body: Vec<Vec<Frame>> = machine_loop.own.iter().map(chain).filter(has_line).collect();
        let mut controls: Vec<Vec<Frame>> =
            machine_loop.controls.iter().map(chain).filter(has_line).collect();
        if controls.is_empty() {
            controls = if body.is_empty() { vec![chain(&machine_loop.header)] } else { body.clone() };
        }

        // The loop is in the deepest instance that has all its tests and most of its body. A test alone
        // may be inlined from an iterator, and a body alone from a function that it calls.
        let lies_in = |depth: usize, chain: &&Vec<Frame>| {
            chain.get(depth).map(|frame| frame.instance) == Some(controls[0][depth].instance)
        };
        let holds = |depth: &usize| {
            controls.iter().all(|chain| lies_in(*depth, &chain))
                && body.iter().filter(|chain| lies_in(*depth, chain)).count() * 4 >= body.len() * 3
        };
        let holder = (1..controls[0].len()).take_while(holds).last().unwrap_or(0);

        let outwards = || (0..=holder).rev();
        let is_own = |depth: &usize| self.selection.ownership.is_own(tables, &controls[0][*depth]);
        let is_written = |depth: &usize| {
            tables.path(controls[0][*depth].at.file).is_some_and(|path| !is_toolchain(Path::new(path)))
        };
        let depth = outwards().find(is_own).or_else(|| outwards().find(is_written)).unwrap_or(holder);

        let mut chain = controls[0][..=holder].to_vec();
        let lines = |chains: &[Vec<Frame>]| {
            let frames = chains
                .iter()
                .filter_map(|chain| chain.get(holder))
                .filter(|frame| frame.instance == controls[0][holder].instance);
            Vec::from_iter(frames.map(|frame| frame.at).filter(|at| at.line.is_some()))
        };
        if let Some(statement) = self.statement(tables, &chain[holder], lines(&controls), &lines(&body)) {
            chain[holder].at = statement;
        }
        let text = self.texts.line(chain[depth].at);
        chain.reverse();
        LoopName { chain, naming: holder - depth, statements: text.map_or(0, loop_keywords) }
    }

    /// The line of the loop statement that these tests and this body belong to.
    fn statement(
        &mut self,
        tables: &'p SymbolTables,
        holder: &Frame,
        mut tests: Vec<SourceLine>,
        body: &[SourceLine],
    ) -> Option<SourceLine> {
        if tests.is_empty() {
            tests = body.to_vec();
        }
        // A macro from another file may hold a test, but hardly most of the body.
        let file = tests
            .iter()
            .map(|at| at.file)
            .max_by_key(|file| body.iter().filter(|at| at.file == *file).count())??;
        let mut tests: Vec<usize> = tests
            .iter()
            .filter(|at| at.file == Some(file))
            .filter_map(|at| Some(at.line?.get() as usize))
            .collect();
        tests.sort_unstable();
        let (first, last) = (*tests.first()?, *tests.last()?);
        let text = self.texts.file(file);
        let is_loop = |line: &usize| text.get(line - 1).is_some_and(|text| loop_keywords(text) > 0);

        // `while (1)` and `loop` have no test of their own, only a `break` somewhere inside.
        let is_one_line =
            body.iter().filter(|at| at.line == NonZeroU32::new(first as u32)).count() * 10 >= body.len() * 9;
        let declared = tables.functions[holder.function].declared;
        let start =
            declared.line.filter(|_| declared.file == Some(file)).map_or(1, |line| line.get() as usize);
        // The line numbers may lie far beyond the text.
        let lines_above = |line: usize| (start..line.min(text.len() + 1)).rev();
        let around =
            || lines_above(first).filter(is_loop).find(|line| !is_one_line && encloses(text, *line, last));
        // The guard of an inner loop may jump straight to the next round of this one.
        let is_whole = |line: &usize| *line == first || text[line - 1].trim_start().starts_with('}');
        let mut keywords = tests.iter().copied().filter(is_loop);
        let line = keywords.clone().find(is_whole).or_else(around).or(keywords.next()).unwrap_or(first);
        // The test of `do { } while` is on its last line.
        let opens = |above: &usize| {
            is_loop(above)
                && text[above - 1].trim_start().starts_with("do")
                && encloses(text, *above, line - 1)
        };
        let ends_do = text.get(line - 1).is_some_and(|text| text.trim_start().starts_with('}'));
        let line = if ends_do { lines_above(line).find(opens).unwrap_or(line) } else { line };
        Some(SourceLine { file: Some(file), line: NonZeroU32::new(line as u32) })
    }
}

fn loop_keywords(line: &str) -> usize {
    let code = line.split("//").next().unwrap_or_default().split("/*").next().unwrap_or_default();
    let outside_strings = code.split('"').step_by(2).filter(|_| !code.trim_start().starts_with("* "));
    let words = outside_strings.flat_map(|part| part.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let is_keyword = |word: &&str| {
        ["for", "while", "loop", "do"].contains(word)
            || ["for_each", "foreach"].iter().any(|name| word.to_lowercase().contains(name))
    };
    let keywords = Vec::from_iter(words.filter(is_keyword));
    keywords.len() - usize::from(keywords.contains(&"do") && keywords.contains(&"while"))
}

/// Whether the statement on line `start` goes on to line `end`, by its indentation.
fn encloses(text: &[&str], start: usize, end: usize) -> bool {
    let blank_width = |c: char| match c {
        ' ' => Some(1),
        '\t' => Some(8),
        _ => None,
    };
    let indent = |line: &str| line.chars().map_while(blank_width).sum::<usize>();
    let is_statement = |line: &&&str| {
        !line.trim().is_empty()
            && !line.trim_start().starts_with(['{', '#', ')', '/'])
            && !line.trim_end().ends_with(':')
    };
    text.get(start..end).is_some_and(|inside| {
        inside.iter().filter(is_statement).all(|line| indent(line) > indent(text[start - 1]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keyword_counts_only_in_code() {
        assert!(
            ["for (;;) {", "} while (x);", "'outer: loop {", "list_for_each(p, head) {"]
                .into_iter()
                .all(|line| loop_keywords(line) == 1)
        );
        assert!(
            !["x++; // for now", "puts(\"wait for it\");", "format(before);"]
                .into_iter()
                .any(|line| loop_keywords(line) > 0)
        );
    }

    #[test]
    fn a_statement_ends_where_its_indentation_does() {
        let text = ["while (1)", "{", "#if X", "    if (x) break;", "}", "after();"];
        assert!(encloses(&text, 1, 4) && !encloses(&text, 1, 6));
    }
}
