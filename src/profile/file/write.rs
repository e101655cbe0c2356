//! Tables to chunks.

use super::chunk::{Encoder, encode};
use super::{State, header, tag};
use crate::profile::{FileId, Profile, Program, Recording, Samples, Source};
use anyhow::Result;
use rustc_hash::FxHashSet;

/// How many rows of each table a log already holds.
#[derive(Default)]
pub struct Written {
    threads: usize,
    modules: usize,
    locations: usize,
    stacks: usize,
    samples: usize,
}

impl Written {
    /// The chunks for the rows that are new. Each refers only to those before it, so the log can
    /// end anywhere.
    pub fn advance(&mut self, recording: &Recording) -> Result<Vec<u8>> {
        let mut samples = Samples::default();
        samples.extend(recording.samples.iter_from(self.samples));
        self.samples = recording.samples.len();
        Ok([
            encode(tag::ABOUT, [&recording.about])?,
            encode(tag::THREADS, new_rows(&recording.threads.raw, &mut self.threads))?,
            encode(tag::MODULES, new_rows(&recording.modules.raw, &mut self.modules))?,
            encode(tag::LOCATIONS, new_rows(&recording.locations.raw, &mut self.locations))?,
            encode(tag::STACKS, new_rows(&recording.stacks.raw, &mut self.stacks))?,
            encode(tag::SAMPLES, [samples])?,
        ]
        .concat())
    }
}

/// The bulk of a finished profile, compressed while the program still runs. These rows never change
/// once they are there.
pub struct Draft {
    /// Each with the number of its rows.
    symbols: (Encoder, usize),
    instantiations: (Encoder, usize),
    sources: (Encoder, FxHashSet<FileId>),
}

impl Draft {
    pub fn new() -> Result<Self> {
        Ok(Self {
            symbols: (Encoder::new(tag::SYMBOLS)?, 0),
            instantiations: (Encoder::new(tag::INSTANTIATIONS)?, 0),
            sources: (Encoder::new(tag::SOURCES)?, FxHashSet::default()),
        })
    }

    pub fn advance(&mut self, program: &Program) -> Result<()> {
        let Self { symbols, instantiations, sources: (encoder, done) } = self;
        let sources = program.files.iter_enumerated().map(|(id, file)| (id, &file.source));
        let (code, text) = rayon::join(
            || symbols.0.add(new_rows(&program.symbols.raw, &mut symbols.1)),
            || {
                instantiations.0.add(new_rows(&program.instantiations.raw, &mut instantiations.1))?;
                encoder.add(
                    sources.filter(|(id, source)| matches!(source, Source::Text { .. }) && done.insert(*id)),
                )
            },
        );
        code.and(text)
    }

    /// The whole file.
    pub(super) fn finish(mut self, Profile { recording, program }: &Profile) -> Result<Vec<u8>> {
        self.advance(program)?;
        let sources = program.files.iter_enumerated().map(|(id, file)| (id, &file.source));
        self.sources
            .0
            .add(sources.filter(|(_, source)| !matches!(source, Source::Text { .. } | Source::NotSampled)))?;
        Ok([
            header(State::Finished),
            Written::default().advance(recording)?,
            encode(tag::FINDINGS, &program.modules)?,
            encode(tag::PLACES, &program.places)?,
            encode(tag::FUNCTIONS, &program.functions)?,
            encode(tag::FILES, program.files.iter().map(|file| (&file.path, file.compiled)))?,
            encode(tag::REMARKS, &program.remarks)?,
            self.symbols.0.finish()?,
            self.instantiations.0.finish()?,
            self.sources.0.finish()?,
            encode(tag::END, [0_u8; 0])?,
        ]
        .concat())
    }
}

fn new_rows<'a, Row>(rows: &'a [Row], written: &mut usize) -> &'a [Row] {
    &rows[std::mem::replace(written, rows.len())..]
}
