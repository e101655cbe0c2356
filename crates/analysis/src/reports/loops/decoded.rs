//! Decodes the machine loops of each symbol, and tells which source loop each of them is a copy of.

use super::naming::{LoopName, Namer};
use crate::queries::select::Selection;
use callsite_binary::disassembly::{Code, Loops};
use callsite_profile::{Frame, FunctionId, LocationId, Profile, SourceLine, SymbolId, SymbolTables, Table};
use rayon::prelude::*;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::OnceLock;

/// Identifies a source loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LoopKey {
    pub function: FunctionId,
    pub at: SourceLine,
    /// The symbol, for a loop without a line. Such a loop can be told from others only by where its code is.
    pub symbol: Option<SymbolId>,
    /// For a loop without a line, its index in that symbol. Otherwise, how many loops on the same line enclose it.
    pub number: usize,
}

/// This form names the loop in the address of the web page.
impl fmt::Display for LoopKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { function, at, symbol, number } = self;
        match (symbol, at.file.zip(at.line)) {
            (Some(symbol), _) => write!(out, "{}.{number}", symbol.0),
            (None, Some((file, line))) => write!(out, "{}.{}.{line}.{number}", function.0, file.0),
            (None, None) => write!(out, "{}.{}.{number}", function.0, at.line.map_or(0, u32::from)),
        }
    }
}

/// Identifies a machine loop by its symbol and its index among the loops of that symbol.
pub type LoopCopy = (SymbolId, usize);

/// The decoded code of one symbol, its machine loops, and the name of each loop.
pub struct SymbolLoops<'p> {
    pub code: Code<'p>,
    pub loops: Loops,
    pub names: Vec<LoopName>,
}

/// Decodes each symbol once, when it is first needed.
pub struct LoopCache<'p>(Table<SymbolId, OnceLock<SymbolLoops<'p>>>);

impl<'p> LoopCache<'p> {
    pub fn new(tables: &SymbolTables) -> Self {
        Self(tables.symbols.iter().map(|_| OnceLock::new()).collect())
    }

    pub fn get(&self, selection: &Selection<'p>, symbol: SymbolId) -> &SymbolLoops<'p> {
        self.symbol_loops(selection, &mut Namer::new(selection), symbol)
    }

    /// Decodes these symbols in parallel.
    pub(super) fn all(
        &self,
        selection: &Selection<'p>,
        symbols: &BTreeSet<SymbolId>,
    ) -> BTreeMap<SymbolId, &SymbolLoops<'p>> {
        let name =
            |namer: &mut Namer, symbol: &SymbolId| (*symbol, self.symbol_loops(selection, namer, *symbol));
        symbols.par_iter().map_init(|| Namer::new(selection), name).collect()
    }

    fn symbol_loops(
        &self,
        selection: &Selection<'p>,
        namer: &mut Namer,
        symbol: SymbolId,
    ) -> &SymbolLoops<'p> {
        self.0[symbol].get_or_init(|| {
            let code = Code::of(&selection.profile.recording, &selection.profile.tables.symbols[symbol]);
            let loops = Loops::of(&code);
            let names = namer.names(symbol, &code, &loops);
            SymbolLoops { code, loops, names }
        })
    }
}

impl SymbolLoops<'_> {
    /// The index of the innermost machine loop that is running at a location of this symbol.
    pub fn loop_at(&self, Profile { recording, tables }: &Profile, location: LocationId) -> Option<usize> {
        // A conditional jump can be in a loop, but the loop has ended once it is taken.
        if tables.resolved[location].is_tail_call {
            return None;
        }
        self.loops.innermost[self.code.index_at(recording.locations[location].address)?]
    }

    /// The frame that names the machine loop with this index.
    pub fn frame(&self, number: usize) -> &Frame {
        self.names[number].frame()
    }

    /// The source loop that the machine loop with this index is a copy of.
    pub fn key(&self, number: usize) -> LoopKey {
        let &Frame { function, at, symbol, .. } = self.frame(number);
        if at.line.is_none() {
            return LoopKey { function, at, symbol: Some(symbol), number };
        }
        let on_same_line = self.outwards(Some(number)).skip(1).filter(|outer| self.frame(*outer).at == at);
        let level = on_same_line.take(self.names[number].statements.saturating_sub(1)).count();
        LoopKey { function, at, symbol: None, number: level }
    }

    /// The index of a machine loop, followed by those of the loops that enclose it.
    pub fn outwards(&self, innermost: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(innermost, |number| self.loops.loops[*number].parent)
    }

    /// The source loops from the outermost one in to this one. Each appears once, although a compiler can nest two
    /// copies of the same loop.
    pub fn path(&self, number: usize) -> Vec<LoopKey> {
        let keys = Vec::from_iter(self.outwards(Some(number)).map(|number| self.key(number)));
        let mut path = Vec::new();
        for key in keys.into_iter().rev() {
            if let Some(outer_copy) = path.iter().position(|outer| *outer == key) {
                path.truncate(outer_copy);
            }
            path.push(key);
        }
        path
    }
}
