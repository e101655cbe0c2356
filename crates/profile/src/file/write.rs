//! Tables to chunks.

use super::chunk::{Pending, Plain, compress, compress_all, plain};
use super::{State, header, tag};
use crate::model::{FileId, Profile, Recording, Samples, Source, SymbolTables};
use anyhow::Result;
use rustc_hash::FxHashSet;

const SAMPLES_IN_BLOCK: usize = 1 << 16;

/// How many rows of each table a log already holds.
#[derive(Default)]
pub struct Written {
    threads: usize,
    modules: usize,
    locations: usize,
    stacks: usize,
}

impl Written {
    /// The chunks for the rows that are new, and for all samples. Each refers only to those before it, so the log can
    /// end anywhere.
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
        let tables = [
            plain(tag::METADATA, [&recording.metadata]),
            plain(tag::THREADS, new_rows(&recording.threads.raw, &mut self.threads)),
            plain(tag::MODULES, new_rows(&recording.modules.raw, &mut self.modules)),
            plain(tag::LOCATIONS, new_rows(&recording.locations.raw, &mut self.locations)),
            plain(tag::STACKS, new_rows(&recording.stacks.raw, &mut self.stacks)),
        ];
        tables
            .into_iter()
            .chain(blocks)
            .filter(|chunk| !chunk.as_ref().is_ok_and(|(_, rows)| rows.is_empty()))
    }
}

/// The bulk of a finished profile, compressed while the program still runs. These rows never change
/// once they are there.
pub struct Draft {
    /// Each with the rows that it has been given.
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

    /// The whole file, in parts.
    pub(super) fn finish(mut self, Profile { recording, tables }: &Profile) -> Result<Vec<Vec<u8>>> {
        self.advance(tables)?;
        let lacking = sources_of(tables)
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
            Ok(self.instantiations.0.take()),
            Ok(self.sources.0.take()),
            plain(tag::SOURCES, lacking),
            Ok((tag::END, Vec::new())),
        ];
        // A source comes after its file, and the rest of a table after its start.
        let (first, last) = rayon::join(
            || compress_all(Written::default().new_chunks(recording).chain(names)),
            || compress_all(last.into_iter()),
        );
        Ok(std::iter::once(header(State::Finished)).chain(first?).chain(self.chunks).chain(last?).collect())
    }
}

fn sources_of(tables: &SymbolTables) -> impl Iterator<Item = (FileId, &Source)> {
    tables.files.iter_enumerated().map(|(id, file)| (id, &file.source))
}

fn new_rows<'a, Row>(rows: &'a [Row], written: &mut usize) -> &'a [Row] {
    &rows[std::mem::replace(written, rows.len())..]
}
