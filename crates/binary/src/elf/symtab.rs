//! The ELF symbol tables `.symtab` and `.dynsym`, indexed by address.

use super::Elf;
use crate::debug_info::gopclntab::GoTable;
use crate::debug_info::ranges::RangeIndex;
use callsite_profile::names::RESOLVER_SUFFIX;
use object::elf::{STT_FILE, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE};
use object::{Object, ObjectSymbol};
use std::{cmp::Reverse, ops::Range, sync::Arc};

#[derive(Clone)]
pub struct ElfSymbol {
    name: Box<str>,
    /// For a local symbol, the source file that the preceding `STT_FILE` symbol names.
    pub local_to: Option<Arc<str>>,
    pub kind: SymbolKind,
    is_local: bool,
}

/// The kinds are ordered from the most reliable to the least. Hand-written assembly often omits sizes and types.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolKind {
    Sized,
    Unsized,
    /// A local symbol without a type or a size. It may start a function, or only a loop inside one.
    LocalLabel,
}

impl ElfSymbol {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Among the symbols at one address, the one with the lowest rank has the best name.
    fn rank(&self) -> impl Ord {
        let underscores = self.name.len() - self.name.trim_start_matches('_').len();
        // The `STT_GNU_IFUNC` symbol `f` has the same address as `f.resolver`. The code at that address is the
        // resolver, so its name is preferred.
        let is_resolver = self.name.ends_with(RESOLVER_SUFFIX);
        (self.kind, !is_resolver, self.is_local, underscores, self.name.len())
    }
}

pub struct ElfSymbolTable {
    /// Symbols at one address are sorted by rank. A symbol without a size extends to the next symbol that is at least
    /// as reliable.
    symbols: RangeIndex<ElfSymbol>,
}

impl ElfSymbolTable {
    /// Reads the `.dynsym` of `elf` and the `.symtab` of `symtab_file`, which may be a separate debug file. Without a
    /// `.symtab`, the functions in Go's table are used.
    pub fn read(elf: &Elf, symtab_file: Option<&Arc<Elf>>, go: Option<&GoTable>) -> Self {
        let (binary, with_symtab) = (elf.object(), symtab_file.and_then(|file| file.object()));
        // Both tables are needed, because the `.symtab` in `.gnu_debugdata` omits the exported symbols.
        let symtab = with_symtab.iter().flat_map(|file| file.symbols());
        let dynsym = binary.iter().flat_map(|file| file.dynamic_symbols());
        let mut source_file = None;
        let mut symbols =
            Vec::with_capacity(with_symtab.as_ref().map_or(0, |file| file.elf_symbol_table().len()));
        for symbol in symtab.chain(dynsym).filter(|symbol| !symbol.is_undefined()) {
            let name = String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default());
            let kind = match symbol.elf_symbol().st_type() {
                STT_FILE => {
                    source_file = (!name.is_empty()).then(|| Arc::from(&*name));
                    continue;
                }
                STT_FUNC | STT_GNU_IFUNC | STT_NOTYPE if symbol.size() > 0 => SymbolKind::Sized,
                // Any number of functions may lie between two exported symbols, so `.dynsym` alone needs sizes.
                _ if symtab_file.is_none() => continue,
                // On arm64, mapping symbols such as `$x` and `$d.1` mark where code and data begin.
                STT_NOTYPE if symbol.is_local() && name.starts_with('$') => continue,
                STT_NOTYPE if symbol.is_local() => SymbolKind::LocalLabel,
                STT_FUNC | STT_GNU_IFUNC | STT_NOTYPE => SymbolKind::Unsized,
                _ => continue,
            };
            // A symbol version follows an `@`.
            let name: Box<str> = name.split('@').next().unwrap_or_default().into();
            let local_to = if symbol.is_local() { source_file.clone() } else { None };
            if !name.is_empty() {
                let range = symbol.address()..symbol.address().saturating_add(symbol.size());
                symbols.push((range, ElfSymbol { name, local_to, kind, is_local: symbol.is_local() }));
            }
        }
        if let (Some(go), None) = (go, symtab_file) {
            for function in go.functions() {
                let name = function.name().into();
                let symbol = ElfSymbol { name, local_to: None, kind: SymbolKind::Sized, is_local: false };
                symbols.push((function.range(), symbol));
            }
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

    /// The most reliable symbol that contains `address`, with its addresses.
    pub fn find(&self, address: u64) -> Option<(&ElfSymbol, Range<u64>)> {
        // `containing` goes backwards and `max_by_key` returns the last of equals, so this is the best-ranked name.
        let best = self
            .symbols
            .containing(address)
            .max_by_key(|(range, symbol)| (Reverse(symbol.kind), range.start));
        best.map(|(range, symbol)| (symbol, range.clone()))
    }

    /// The symbols that start at `address`, with the best name first.
    pub fn starting_at(&self, address: u64) -> Vec<&ElfSymbol> {
        let starting = self.symbols.containing(address).filter(|(range, _)| range.start == address);
        let mut symbols = Vec::from_iter(starting.map(|(_, symbol)| symbol));
        symbols.reverse();
        symbols
    }

    /// The addresses of each symbol that states its size.
    pub fn sized_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.symbols
            .entries()
            .filter(|(_, symbol)| symbol.kind == SymbolKind::Sized)
            .map(|(range, _)| range.clone())
    }

    pub fn has_global(&self, name: &str) -> bool {
        self.symbols.values().any(|symbol| symbol.local_to.is_none() && symbol.name() == name)
    }
}

impl Elf {
    /// Whether the file defines or imports a symbol with one of these names.
    pub fn has_any_symbol(&self, names: &[&str]) -> bool {
        let Some(file) = self.object() else { return false };
        file.dynamic_symbols().chain(file.symbols()).any(|symbol| {
            symbol.name_bytes().is_ok_and(|found| names.iter().any(|name| name.as_bytes() == found))
        })
    }

    /// The first of these names that the file defines, whether or not other files can use it.
    pub fn first_defined<'n>(&self, names: &[&'n str]) -> Option<&'n str> {
        let file = self.object()?;
        let defined = file.dynamic_symbols().chain(file.symbols()).filter(|symbol| !symbol.is_undefined());
        let positions = defined.filter_map(|symbol| {
            let found = symbol.name_bytes().ok()?;
            names.iter().position(|name| name.as_bytes() == found)
        });
        positions.min().map(|position| names[position])
    }

    /// Whether the file defines this symbol for other files to use.
    pub fn exports(&self, name: &str) -> bool {
        let Some(file) = self.object() else { return false };
        file.dynamic_symbols().any(|symbol| !symbol.is_undefined() && symbol.name() == Ok(name))
    }
}

impl callsite_runtimes::Exports for Elf {
    fn symbol(&self, name: &str) -> Option<(u64, &[u8])> {
        let file = self.object()?;
        let symbol = file
            .dynamic_symbols()
            .find(|symbol| symbol.name_bytes() == Ok(name.as_bytes()) && !symbol.is_undefined())?;
        Some((symbol.address(), self.bytes_from(symbol.address())))
    }
}

/// Where the symbol at `index`, which has no size, is taken to end. `symbols` are sorted by address and rank.
fn end_of_unsized(elf: &Elf, symbols: &[(Range<u64>, ElfSymbol)], index: usize) -> u64 {
    let (start, kind) = (symbols[index].0.start, symbols[index].1.kind);
    let from_here = &symbols[symbols.partition_point(|(range, _)| range.start < start)..];
    // It may be an alias of a symbol that has a size.
    if let Some((range, ElfSymbol { kind: SymbolKind::Sized, .. })) = from_here.first() {
        return range.end;
    }
    let next = from_here.iter().find(|(range, other)| range.start > start && other.kind <= kind);
    let next_start = next.map_or(u64::MAX, |(range, _)| range.start);
    elf.code_section_at(start).map_or(start, |section| section.addresses.end.min(next_start))
}
