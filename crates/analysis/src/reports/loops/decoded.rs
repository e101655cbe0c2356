//! The machine loops of each symbol, and which source loop each is a copy of.

use super::naming::{LoopName, Namer};
use crate::queries::select::Selection;
use callsite_binary::disassembly::{Code, Loops};
use callsite_profile::{Frame, FunctionId, SourceLine, SymbolId, SymbolTables, Table};
use rayon::prelude::*;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

/// A source loop.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub function: FunctionId,
    pub at: SourceLine,
    /// Only for a loop without a line, which is told from others by where its code is.
    pub symbol: Option<SymbolId>,
    /// Its number in that symbol, or else how many loops on its line are around it.
    pub number: usize,
}

/// The loops of one symbol, with a name for each.
pub struct Named<'p> {
    pub code: Code<'p>,
    pub loops: Loops,
    pub names: Vec<LoopName>,
}

/// Each symbol is decoded when it is first needed.
pub struct Decoded<'p>(Table<SymbolId, OnceLock<Named<'p>>>);

impl<'p> Decoded<'p> {
    pub fn new(tables: &SymbolTables) -> Self {
        Self(tables.symbols.iter().map(|_| OnceLock::new()).collect())
    }

    pub fn code(&self, selection: &Selection<'p>, symbol: SymbolId) -> &Code<'p> {
        &self.named(selection, &mut Namer::new(selection), symbol).code
    }

    pub(super) fn all(
        &self,
        selection: &Selection<'p>,
        symbols: &BTreeSet<SymbolId>,
    ) -> BTreeMap<SymbolId, &Named<'p>> {
        let name = |namer: &mut Namer, symbol: &SymbolId| (*symbol, self.named(selection, namer, *symbol));
        symbols.par_iter().map_init(|| Namer::new(selection), name).collect()
    }

    fn named(&self, selection: &Selection<'p>, namer: &mut Namer, symbol: SymbolId) -> &Named<'p> {
        self.0[symbol].get_or_init(|| {
            let code = Code::of(&selection.profile.tables.symbols[symbol]);
            let loops = Loops::of(&code);
            let names = namer.names(symbol, &code, &loops);
            Named { code, loops, names }
        })
    }
}

impl Named<'_> {
    pub fn frame(&self, number: usize) -> &Frame {
        self.names[number].frame()
    }

    pub fn key(&self, number: usize) -> Key {
        let &Frame { function, at, symbol, .. } = self.frame(number);
        if at.line.is_none() {
            return Key { function, at, symbol: Some(symbol), number };
        }
        let around = self.outwards(Some(number)).skip(1).filter(|outer| self.frame(*outer).at == at);
        let level = around.take(self.names[number].statements.saturating_sub(1)).count();
        Key { function, at, symbol: None, number: level }
    }

    /// The loop and those around it.
    pub fn outwards(&self, innermost: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(innermost, |number| self.loops.loops[*number].parent)
    }

    /// The source loops from the outermost in. A compiler can nest two copies of one.
    pub fn path(&self, number: usize) -> Vec<Key> {
        let keys = Vec::from_iter(self.outwards(Some(number)).map(|number| self.key(number)));
        let mut path = Vec::new();
        for key in keys.into_iter().rev() {
            path.truncate(path.iter().position(|outer| *outer == key).unwrap_or(path.len()));
            path.push(key);
        }
        path
    }
}
