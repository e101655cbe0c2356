//! Writing a profile's tables as chunks.

use super::chunk::{Pending, Plain, compress, compress_all, plain};
use super::{State, header, tag};
use crate::model::{FileId, Profile, Recording, Samples, Source, Symbol, SymbolId, SymbolTables};
use anyhow::Result;
use rustc_hash::FxHashSet;

const SAMPLES_IN_BLOCK: usize = 1 << 16;

/// How many rows of each table a log already holds.
#[derive(Default)]
pub struct RowsWritten {
    threads: usize,
    label_sets: usize,
    modules: usize,
    script_functions: usize,
    locations: usize,
    stacks: usize,
    heap: usize,
}

impl RowsWritten {
    /// Returns the chunks that hold the new rows, and all of the recording's samples and branch records. A chunk refers
    /// only to earlier chunks, so the log is valid wherever it is cut.
    pub fn advance(&mut self, recording: &Recording) -> Result<Vec<u8>> {
        Ok(self.new_chunks(recording).map(|plain| compress(plain?)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn new_chunks(&mut self, recording: &Recording) -> impl Iterator<Item = Result<Plain>> + Send {
        let mut samples = recording.samples.iter().peekable();
        let blocks = std::iter::from_fn(move || {
            samples.peek()?;
            let mut block = Samples::default();
            block.extend(samples.by_ref().take(SAMPLES_IN_BLOCK));
            Some(plain(tag::SAMPLES, [block]))
        });
        let mut branches = Vec::from_iter(recording.branches.iter());
        branches.sort_unstable_by_key(|(range, _)| *range);
        let tables = [
            plain(tag::METADATA, [&recording.metadata]),
            plain(tag::THREADS, new_rows(&recording.threads.raw, &mut self.threads)),
            plain(tag::LABEL_SETS, new_rows(&recording.label_sets.raw, &mut self.label_sets)),
            plain(tag::MODULES, new_rows(&recording.modules.raw, &mut self.modules)),
            plain(
                tag::SCRIPT_FUNCTIONS,
                new_rows(&recording.script_functions.raw, &mut self.script_functions),
            ),
            plain(tag::LOCATIONS, new_rows(&recording.locations.raw, &mut self.locations)),
            plain(tag::STACKS, new_rows(&recording.stacks.raw, &mut self.stacks)),
            plain(tag::BRANCHES, branches),
        ];
        let heap = new_rows(&recording.heap, &mut self.heap).chunks(SAMPLES_IN_BLOCK);
        tables
            .into_iter()
            .chain(blocks)
            .chain(heap.map(|rows| plain(tag::HEAP, rows)))
            .filter(|chunk| !chunk.as_ref().is_ok_and(|(_, rows)| rows.is_empty()))
    }
}

/// The largest tables of a finished profile. Their rows never change once they are added, so they can be compressed
/// while the program still runs, which leaves less to do when it exits.
pub struct Draft {
    /// Each table has its unfinished chunk, and a record of which rows it has already taken.
    symbols: (Pending, usize),
    instantiations: (Pending, usize),
    sources: (Pending, FxHashSet<FileId>),
    chunks: Vec<Vec<u8>>,
}

impl Default for Draft {
    fn default() -> Self {
        Self {
            symbols: (Pending::new(tag::SYMBOLS), 0),
            instantiations: (Pending::new(tag::INSTANTIATIONS), 0),
            sources: (Pending::new(tag::SOURCES), FxHashSet::default()),
            chunks: Vec::new(),
        }
    }
}

impl Draft {
    pub fn advance(&mut self, tables: &SymbolTables) -> Result<()> {
        let Self { symbols, instantiations, sources, chunks } = self;
        let texts = sources_of(tables)
            .filter(|(id, source)| matches!(source, Source::Text { .. }) && sources.1.insert(*id));
        let full = (symbols.0.fill(new_rows(&tables.symbols.raw, &mut symbols.1).iter()))
            .chain(instantiations.0.fill(new_rows(&tables.instantiations.raw, &mut instantiations.1).iter()))
            .chain(sources.0.fill(texts));
        chunks.extend(compress_all(full)?);
        Ok(())
    }

    /// Returns the whole file, as parts to be written in order.
    pub(super) fn finish(mut self, Profile { recording, tables }: &Profile) -> Result<Vec<Vec<u8>>> {
        self.advance(tables)?;
        let missing_sources = sources_of(tables)
            .filter(|(_, source)| !matches!(source, Source::Text { .. } | Source::NotSampled));
        let names = [
            plain(tag::DEBUG_STATUS, &tables.modules),
            plain(tag::RESOLVED_LOCATIONS, &tables.resolved),
            plain(tag::FUNCTIONS, &tables.functions),
            plain(tag::REMARKS, &tables.remarks),
            plain(tag::FILES, tables.files.iter().map(|file| (&file.path, file.compiled))),
        ];
        let last = [
            Ok(self.symbols.0.take()),
            plain(tag::CALL_COLUMNS, tables.symbols.iter_enumerated().filter_map(call_columns)),
            Ok(self.instantiations.0.take()),
            Ok(self.sources.0.take()),
            plain(tag::SOURCES, missing_sources),
            Ok((tag::END, Vec::new())),
        ];
        // The order matters: a source must come after its file's row, and a table's last chunk after its others.
        let (first, last) = rayon::join(
            || compress_all(RowsWritten::default().new_chunks(recording).chain(names)),
            || compress_all(last.into_iter()),
        );
        Ok(std::iter::once(header(State::Finished)).chain(first?).chain(self.chunks).chain(last?).collect())
    }
}

/// The column of each inlined call in a symbol, or 0 where it is unknown. A symbol without any column has no row.
fn call_columns((id, symbol): (SymbolId, &Symbol)) -> Option<(SymbolId, Vec<u32>)> {
    let sites = symbol.instances.iter().filter_map(|instance| instance.inlined_at);
    let columns = Vec::from_iter(sites.map(|site| site.column.map_or(0, u32::from)));
    columns.iter().any(|column| *column > 0).then_some((id, columns))
}

fn sources_of(tables: &SymbolTables) -> impl Iterator<Item = (FileId, &Source)> {
    tables.files.iter_enumerated().map(|(id, file)| (id, &file.source))
}

fn new_rows<'a, Row>(rows: &'a [Row], written: &mut usize) -> &'a [Row] {
    &rows[std::mem::replace(written, rows.len())..]
}
