//! The symbol tables: which names stand for which code.

use super::elf::Elf;
use super::ranges::RangeIndex;
use object::elf::{STT_FILE, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE};
use object::{Object, ObjectSymbol};
use std::{ops::Range, sync::Arc};

#[derive(Clone)]
pub struct ElfSymbol {
    name: Box<str>,
    /// For a local symbol, the source file that the table lists it under.
    pub local_to: Option<Arc<str>>,
    pub is_sized: bool,
}

impl ElfSymbol {
    pub fn name(&self) -> &str {
        &self.name
    }
}

pub struct SymbolTable {
    /// The best name for an address comes first. One without a size reaches to the next symbol.
    symbols: RangeIndex<ElfSymbol>,
}

impl SymbolTable {
    /// `full` is the file with a `.symtab`, if there is one. The exported symbols are in `elf`.
    pub fn read(elf: &Elf, full: Option<&Arc<Elf>>) -> Self {
        let file = full.map_or(elf, |full| full).object();
        let listed =
            file.iter().flat_map(|file| if full.is_some() { file.symbols() } else { file.dynamic_symbols() });
        let mut source_file = None;
        let mut symbols = Vec::new();
        for symbol in listed {
            let name = String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default());
            let kind = symbol.elf_symbol().st_type();
            if kind == STT_FILE {
                source_file = (!name.is_empty()).then(|| Arc::from(&*name));
            }
            let is_function = kind == STT_FUNC || kind == STT_GNU_IFUNC;
            // A bare label is a function only if it is exported, as those of hand-written assembly are.
            let is_label = kind == STT_NOTYPE && (symbol.size() > 0 || symbol.is_global());
            // Between two exported symbols lie any number of others, so there only a size can be trusted.
            let has_extent = symbol.size() > 0 || full.is_some();
            // mold names the PLT's stubs, which get their names from `plt` whoever linked them.
            let has_name = !name.is_empty() && !name.contains("$plt") && name != "_PROCEDURE_LINKAGE_TABLE_";
            if (is_function || is_label) && has_extent && has_name && !symbol.is_undefined() {
                let rank = (
                    symbol.size() == 0,
                    symbol.is_local(),
                    name.len() - name.trim_start_matches('_').len(),
                    name.len(),
                );
                let name = name.split('@').next().unwrap_or_default().into();
                let local_to = source_file.clone().filter(|_| symbol.is_local());
                symbols.push((
                    symbol.address(),
                    rank,
                    symbol.size(),
                    ElfSymbol { name, local_to, is_sized: symbol.size() > 0 },
                ));
            }
        }
        symbols.sort_by_key(|&(address, rank, ..)| (address, rank));
        let starts: Vec<u64> = symbols.iter().map(|symbol| symbol.0).collect();
        let end_without_size = |start: u64| {
            let next =
                starts.get(starts.partition_point(|other| *other <= start)).copied().unwrap_or(u64::MAX);
            elf.code_section_at(start).map_or(start, |section| section.addresses.end.min(next))
        };
        let symbols = symbols.into_iter().map(|(start, _, size, symbol)| {
            (start..if size > 0 { start.saturating_add(size) } else { end_without_size(start) }, symbol)
        });
        Self { symbols: symbols.collect() }
    }

    /// A symbol with a size is better than a label inside it.
    pub fn find(&self, address: u64) -> Option<(&ElfSymbol, Range<u64>)> {
        let sized = self.symbols.holding(address).filter(|(_, symbol)| symbol.is_sized);
        let nearest = sized.min_by_key(|(range, _)| address - range.start).map(|(range, _)| range.start);
        let best = nearest.and_then(|start| {
            self.starting_at(start).into_iter().find(|(range, _)| range.contains(&address))
        });
        best.or_else(|| self.symbols.find(address)).map(|(range, symbol)| (symbol, range.clone()))
    }

    /// The best name first.
    pub fn starting_at(&self, address: u64) -> Vec<&(Range<u64>, ElfSymbol)> {
        let mut symbols: Vec<_> =
            self.symbols.holding(address).filter(|(range, _)| range.start == address).collect();
        symbols.reverse();
        symbols
    }

    pub fn has_global(&self, name: &str) -> bool {
        self.symbols.values().any(|symbol| symbol.local_to.is_none() && symbol.name() == name)
    }
}
