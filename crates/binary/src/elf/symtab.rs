//! The symbol tables: which names stand for which code.

use super::Elf;
use crate::debug_info::gopclntab::GoTable;
use crate::debug_info::ranges::RangeIndex;
use object::elf::{STT_FILE, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE};
use object::{Object, ObjectSymbol};
use std::{cmp::Reverse, ops::Range, sync::Arc};

#[derive(Clone)]
pub struct ElfSymbol {
    name: Box<str>,
    /// For a local symbol, the source file that the table lists it under.
    pub local_to: Option<Arc<str>>,
    pub kind: Kind,
    is_local: bool,
}

/// From the most trusted to the least. Hand-written assembly often leaves out sizes and types.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Sized,
    Unsized,
    /// It may start a function, or only a loop in one.
    LocalLabel,
}

impl ElfSymbol {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Of the names for one address, the lowest is the best.
    fn rank(&self) -> impl Ord {
        let underscores = self.name.len() - self.name.trim_start_matches('_').len();
        (self.kind, self.is_local, underscores, self.name.len())
    }
}

pub struct ElfSymbolTable {
    /// The best name for an address comes first. One without a size reaches to the next of its kind or a better.
    symbols: RangeIndex<ElfSymbol>,
}

impl ElfSymbolTable {
    /// `full` is the file with a `.symtab`, if there is one. The exported symbols are in `elf`.
    pub fn read(elf: &Elf, full: Option<&Arc<Elf>>, go: Option<&GoTable>) -> Self {
        let (own, file) = (elf.object(), full.and_then(|full| full.object()));
        // `.gnu_debugdata` leaves out what is exported.
        let listed = file
            .iter()
            .flat_map(|file| file.symbols())
            .chain(own.iter().flat_map(|own| own.dynamic_symbols()));
        let mut source_file = None;
        let mut symbols = Vec::with_capacity(file.iter().map(|file| file.elf_symbol_table().len()).sum());
        for symbol in listed.filter(|symbol| !symbol.is_undefined()) {
            let name = String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default());
            let kind = match symbol.elf_symbol().st_type() {
                STT_FILE => {
                    source_file = (!name.is_empty()).then(|| Arc::from(&*name));
                    continue;
                }
                STT_FUNC | STT_GNU_IFUNC | STT_NOTYPE if symbol.size() > 0 => Kind::Sized,
                // Between two exported symbols lie any number of others, so there only a size counts.
                _ if full.is_none() => continue,
                STT_NOTYPE if symbol.is_local() => Kind::LocalLabel,
                STT_FUNC | STT_GNU_IFUNC | STT_NOTYPE => Kind::Unsized,
                _ => continue,
            };
            let name: Box<str> = name.split('@').next().unwrap_or_default().into();
            let local_to = source_file.clone().filter(|_| symbol.is_local());
            if !name.is_empty() {
                let symbol_range = symbol.address()..symbol.address().saturating_add(symbol.size());
                symbols.push((symbol_range, ElfSymbol { name, local_to, kind, is_local: symbol.is_local() }));
            }
        }
        for function in go.filter(|_| full.is_none()).into_iter().flat_map(GoTable::functions) {
            let symbol = ElfSymbol {
                name: function.name().into(),
                local_to: None,
                kind: Kind::Sized,
                is_local: false,
            };
            symbols.push((function.range(), symbol));
        }
        symbols.sort_by(|(a, first), (b, second)| {
            a.start.cmp(&b.start).then_with(|| first.rank().cmp(&second.rank()))
        });
        for index in 0..symbols.len() {
            if symbols[index].0.is_empty() {
                symbols[index].0.end = end_of_unsized(elf, &symbols, index);
            }
        }
        Self { symbols: symbols.into_iter().collect() }
    }

    pub fn find(&self, address: u64) -> Option<(&ElfSymbol, Range<u64>)> {
        // Of equals this takes the last, which is the one with the best name.
        let best =
            self.symbols.holding(address).max_by_key(|(range, symbol)| (Reverse(symbol.kind), range.start));
        best.map(|(range, symbol)| (symbol, range.clone()))
    }

    /// The best name first.
    pub fn starting_at(&self, address: u64) -> Vec<&(Range<u64>, ElfSymbol)> {
        let mut symbols: Vec<_> =
            self.symbols.holding(address).filter(|(range, _)| range.start == address).collect();
        symbols.reverse();
        symbols
    }

    pub fn sized(&self) -> impl Iterator<Item = Range<u64>> {
        self.symbols
            .entries()
            .filter(|(_, symbol)| symbol.kind == Kind::Sized)
            .map(|(range, _)| range.clone())
    }

    pub fn has_global(&self, name: &str) -> bool {
        self.symbols.values().any(|symbol| symbol.local_to.is_none() && symbol.name() == name)
    }
}

/// `symbols` are in order of address and rank.
fn end_of_unsized(elf: &Elf, symbols: &[(Range<u64>, ElfSymbol)], index: usize) -> u64 {
    let (start, kind) = (symbols[index].0.start, symbols[index].1.kind);
    let from_here = &symbols[symbols.partition_point(|(range, _)| range.start < start)..];
    if let Some((range, ElfSymbol { kind: Kind::Sized, .. })) = from_here.first() {
        return range.end;
    }
    let next = from_here.iter().find(|(range, other)| range.start > start && other.kind <= kind);
    let next = next.map_or(u64::MAX, |(range, _)| range.start);
    elf.code_section_at(start).map_or(start, |section| section.addresses.end.min(next))
}
