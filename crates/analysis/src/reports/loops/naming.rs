//! Names a machine loop by the source line that a programmer would point at.

use crate::queries::listing::SourceCache;
use crate::queries::select::Selection;
use callsite_binary::disassembly::{Code, Loop, Loops};
use callsite_profile::names::library_paths::is_toolchain;
use callsite_profile::text::indentation::indentation;
use callsite_profile::{Frame, SourceLine, SymbolId, SymbolTables};
use rustc_hash::FxHashMap;
use std::num::NonZeroU32;
use std::path::Path;

/// A `switch` in a loop is taken to be the dispatch of an interpreter if it has at least this many cases.
const MIN_DISPATCH_CASES: usize = 32;

/// The source statement that a machine loop was compiled from.
#[derive(Clone)]
pub struct LoopName {
    /// The inline chain of the loop's statement, the innermost frame first.
    pub chain: Vec<Frame>,
    /// The index in `chain` of the frame that names the loop. For a loop in inlined library code, that is the own line
    /// that calls the library.
    pub naming_depth: usize,
    /// How many loop statements the source has on that frame's line.
    pub statements: usize,
}

impl LoopName {
    pub fn frame(&self) -> &Frame {
        &self.chain[self.naming_depth]
    }
}

pub struct Namer<'a, 'p> {
    selection: &'a Selection<'p>,
    sources: SourceCache<'p>,
}

impl<'a, 'p> Namer<'a, 'p> {
    pub fn new(selection: &'a Selection<'p>) -> Self {
        Self { selection, sources: SourceCache::new(&selection.profile.tables) }
    }

    /// Names each of the symbol's loops.
    pub fn names(&mut self, symbol: SymbolId, code: &Code, loops: &Loops) -> Vec<LoopName> {
        let mut names = Vec::from_iter(loops.loops.iter().map(|each| self.name(symbol, code, each)));
        // The `goto`s that restart an interpreter's dispatch form loops around it that nobody wrote. Those loops get
        // the name of the dispatch loop.
        let mut dispatches = FxHashMap::<usize, usize>::default();
        for table in &code.symbol.references.jump_tables {
            if table.destinations.len() < MIN_DISPATCH_CASES {
                continue;
            }
            for number in table.jumps.iter().filter_map(|jump| loops.innermost[code.index_of(*jump)?]) {
                *dispatches.entry(number).or_default() += 1;
            }
        }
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
        // These chains have the outermost frame first, so that the chains of one instance share a prefix.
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

        // The loop belongs to the deepest instance that has all its exit tests and three quarters of its body. A test
        // alone may be inlined from an iterator, and a body alone from a function that the loop calls.
        let lies_in = |depth: usize, chain: &&Vec<Frame>| {
            chain.get(depth).map(|frame| frame.instance) == Some(controls[0][depth].instance)
        };
        let holds = |depth: &usize| {
            controls.iter().all(|chain| lies_in(*depth, &chain))
                && body.iter().filter(|chain| lies_in(*depth, chain)).count() * 4 >= body.len() * 3
        };
        let holder = (1..controls[0].len()).take_while(holds).last().unwrap_or(0);

        // The loop is named after the nearest own code, or else after the nearest code outside the standard library.
        let outwards = || (0..=holder).rev();
        let is_own = |depth: &usize| self.selection.ownership.is_own(tables, &controls[0][*depth]);
        let is_outside_toolchain = |depth: &usize| {
            tables.path(controls[0][*depth].at.file).is_some_and(|path| !is_toolchain(Path::new(path)))
        };
        let depth =
            outwards().find(is_own).or_else(|| outwards().find(is_outside_toolchain)).unwrap_or(holder);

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
        let text = self.sources.line(chain[depth].at);
        chain.reverse();
        LoopName { chain, naming_depth: holder - depth, statements: text.map_or(0, loop_keywords) }
    }

    /// Finds the line of the loop statement, given the lines of the loop's exit tests and of its body. `holder` is the
    /// frame of the instance that the loop belongs to.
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
        // Take the file that has most of the body. A macro from another file may hold a test, but hardly that.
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
        let text = self.sources.file(file);
        let is_loop = |line: &usize| text.get(line - 1).is_some_and(|text| loop_keywords(text) > 0);

        // `while (1)` and `loop` have no test of their own, only a `break` somewhere inside. So the statement may be
        // above the first test, unless nearly all the body is on the line of that test.
        let is_one_line =
            body.iter().filter(|at| at.line == NonZeroU32::new(first as u32)).count() * 10 >= body.len() * 9;
        let declared = tables.functions[holder.function].declared;
        let start =
            declared.line.filter(|_| declared.file == Some(file)).map_or(1, |line| line.get() as usize);
        // The line numbers may lie far beyond the text.
        let lines_above = |line: usize| (start..line.min(text.len() + 1)).rev();
        let enclosing_loop =
            || lines_above(first).filter(is_loop).find(|line| !is_one_line && encloses(text, *line, last));
        // The guard of an inner loop may jump straight to the next iteration of this one. So a loop keyword is surely
        // this loop's only on the first test's line, or after a closing brace.
        let is_own_statement = |line: &usize| *line == first || text[line - 1].trim_start().starts_with('}');
        let mut keywords = tests.iter().copied().filter(is_loop);
        let line = keywords
            .clone()
            .find(is_own_statement)
            .or_else(enclosing_loop)
            .or(keywords.next())
            .unwrap_or(first);
        // The test of `do { } while` is on its last line, so look upwards for the `do`.
        let opens_do = |above: &usize| {
            is_loop(above)
                && text[above - 1].trim_start().starts_with("do")
                && encloses(text, *above, line - 1)
        };
        let ends_do = text.get(line - 1).is_some_and(|text| text.trim_start().starts_with('}'));
        let line = if ends_do { lines_above(line).find(opens_do).unwrap_or(line) } else { line };
        Some(SourceLine { file: Some(file), line: NonZeroU32::new(line as u32) })
    }
}

/// Counts the loop statements on a line of source, ignoring comments and strings. Macros such as `list_for_each` count,
/// and `do` with `while` counts once.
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

/// Whether the statement on line `start` extends to line `end`, judging by indentation.
fn encloses(text: &[&str], start: usize, end: usize) -> bool {
    let is_statement = |line: &&&str| {
        !line.trim().is_empty()
            && !line.trim_start().starts_with(['{', '#', ')', '/'])
            && !line.trim_end().ends_with(':')
    };
    text.get(start..end).is_some_and(|inside| {
        inside.iter().filter(is_statement).all(|line| indentation(line) > indentation(text[start - 1]))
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
