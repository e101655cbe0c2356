//! Naming JIT code, from its process's jitdump file or, for the code that is not in there, from its perf map.

use super::Symbolizer;
use crate::debug_info::body::Declaration;
use crate::jitdump::{FileNames, JitDump, LineEntry, LoadedCode};
use callsite_profile::names::{Name, is_mangled};
use callsite_profile::{Address, DebugInfoStatus, InstanceId, ModuleId, Piece, SourceLine, Span, SymbolId};
use callsite_runtimes::{JitFunction, LineTable};
use rustc_hash::FxHashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

/// A row of a line table, which holds from this offset in the code up to the next row.
struct Row {
    offset: u64,
    path: Option<String>,
    line: Option<NonZeroU32>,
}

impl Symbolizer {
    pub(super) fn symbolize_jit_code(&mut self, module: ModuleId) {
        let state = &mut self.modules[module];
        let (pending, dump) = (std::mem::take(&mut state.pending), state.jitdump.take().unwrap_or_default());
        let perf_map = state.list.take().and_then(|list| Some((list.read()?, list)));
        let file_names = FileNames::new(&dump);
        let (mut by_load, mut by_range) = (FxHashMap::default(), FxHashMap::default());
        for &(id, address) in &pending {
            let Some(number) = address.in_pieces() else { continue };
            let listed = perf_map.as_ref().and_then(|(symbols, _)| symbols.find(number));
            let symbol = if dump.covers(number) {
                let symbol_of = |load| {
                    *by_load
                        .entry(load)
                        .or_insert_with(|| Some(self.add_loaded_code(module, dump.code(load)?, &file_names)))
                };
                let load = load_of(&dump, address);
                // If the perf map knows of later code there, the dump is unfinished, and does not tell when that came.
                let is_last = load == dump.load_at(number, Some(u64::MAX));
                let later_name =
                    listed.filter(|_| is_last).map(|(_, name)| JitFunction::parse(name, None).name);
                load.and_then(symbol_of).filter(|symbol| {
                    let name = self.tables.symbols[*symbol].linkage_name.as_deref().unwrap_or_default();
                    later_name.is_none_or(|later| later == JitFunction::parse(name, None).name)
                })
            } else {
                listed.map(|(range, name)| {
                    *by_range.entry(range).or_insert_with(|| self.add_jit_symbol(module, name, None))
                })
            };
            if let Some(symbol) = symbol {
                self.tables.resolved[id] = self.locate_in(symbol, address);
            }
        }
        self.read_sources(pending.into_iter().map(|(id, _)| id));
        let symbol_file = perf_map.map(|(_, list)| list.name().to_owned());
        let debug_file = dump.path().map(str::to_owned);
        if symbol_file.is_some() || debug_file.is_some() {
            self.tables.modules[module] =
                DebugInfoStatus { debug_file, symbol_file, symbol_table: true, ..Default::default() };
        }
    }

    fn parse_jit_name(&self, module: ModuleId, name: &str) -> JitFunction {
        JitFunction::parse(name, self.modules[module].module.runtime.as_deref())
    }

    /// `default_file` is used if the name gives none.
    fn add_jit_symbol(
        &mut self,
        module: ModuleId,
        linkage_name: &str,
        default_file: Option<String>,
    ) -> SymbolId {
        let JitFunction { name, signature, file, line, .. } = self.parse_jit_name(module, linkage_name);
        let name = if is_mangled(linkage_name) {
            Name::of_symbol(linkage_name)
        } else {
            let key = Some(format!("{name} {signature}"));
            Name { local_key: key.clone(), global_key: key, ..Name::plain(name) }
        };
        let (linkage_name, file) = (Some(linkage_name.to_owned()), file.or(default_file).map(Arc::from));
        self.add_plain_symbol(module, Declaration { name, linkage_name, file, line })
    }

    fn add_loaded_code(&mut self, module: ModuleId, code: LoadedCode, file_names: &FileNames) -> SymbolId {
        let LoadedCode { address, bytes, name, lines, .. } = code;
        let function = self.parse_jit_name(module, &name);
        let row = |entry: &LineEntry| {
            let offset = match function.line_table {
                LineTable::Exact => entry.address,
                LineTable::Shifted(shift) => entry.address.wrapping_sub(shift),
                LineTable::OfBytecode => return None,
            };
            (offset < bytes.len() as u64).then(|| Row {
                offset,
                path: file_names.path(entry, &function),
                line: entry.line,
            })
        };
        let mut rows = Vec::from_iter(lines.iter().filter_map(row));
        rows.sort_by_key(|row| row.offset);
        let symbol = self.add_jit_symbol(module, &name, rows.first().and_then(|row| row.path.clone()));
        let spans = self.spans(module, &rows, bytes.len() as u64);
        self.tables.symbols[symbol].pieces.push(Piece { address, code: bytes, spans });
        symbol
    }

    /// Divides code of this size by its line table, which is sorted. The code before the first row has no line.
    fn spans(&mut self, module: ModuleId, rows: &[Row], size: u64) -> Vec<Span> {
        let (mut spans, mut start) = (Vec::<Span>::new(), 0);
        let ends = rows.iter().map(|row| row.offset).chain([size]);
        for (row, end) in [None].into_iter().chain(rows.iter().map(Some)).zip(ends) {
            let at = match row {
                Some(Row { path: Some(path), line, .. }) => {
                    SourceLine { file: Some(self.intern_file(module, &path.as_str().into())), line: *line }
                }
                _ => SourceLine::default(),
            };
            let bytes = end - std::mem::replace(&mut start, end);
            match spans.last_mut() {
                Some(last) if last.at == at => last.bytes += bytes,
                _ if bytes == 0 => {}
                _ => spans.push(Span { bytes, instance: InstanceId(0), at, discriminator: 0 }),
            }
        }
        spans
    }
}

fn load_of(dump: &JitDump, address: Address) -> Option<u32> {
    if let Address::Reused { load, .. } = address { Some(load) } else { dump.load_at(address.number(), None) }
}
