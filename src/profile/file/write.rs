//! Tables to chunks.

use super::{State, chunk::encode, header, tag};
use crate::profile::{Profile, Recording, Samples};
use anyhow::Result;
use rayon::prelude::*;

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
        fn new_rows<T: serde::Serialize>(tag: [u8; 4], rows: &[T], written: &mut usize) -> Result<Vec<u8>> {
            let new = &rows[std::mem::replace(written, rows.len())..];
            if new.is_empty() { Ok(Vec::new()) } else { encode(tag, new) }
        }
        let mut samples = Samples::default();
        samples.extend(recording.samples.iter_from(self.samples));
        self.samples = recording.samples.len();
        Ok([
            encode(tag::ABOUT, &recording.about)?,
            new_rows(tag::THREADS, &recording.threads.raw, &mut self.threads)?,
            new_rows(tag::MODULES, &recording.modules.raw, &mut self.modules)?,
            new_rows(tag::LOCATIONS, &recording.locations.raw, &mut self.locations)?,
            new_rows(tag::STACKS, &recording.stacks.raw, &mut self.stacks)?,
            encode(tag::SAMPLES, &samples)?,
        ]
        .concat())
    }
}

pub fn finished(profile: &Profile) -> Result<Vec<u8>> {
    let program = &profile.program;
    let parts: [&(dyn Fn() -> Result<Vec<u8>> + Sync); 9] = [
        &|| Ok(header(State::Finished)),
        &|| Written::default().advance(&profile.recording),
        &|| encode(tag::FINDINGS, &program.modules),
        &|| encode(tag::PLACES, &program.places),
        &|| encode(tag::SYMBOLS, &program.symbols),
        &|| encode(tag::INSTANTIATIONS, &program.instantiations),
        &|| encode(tag::FUNCTIONS, &program.functions),
        &|| encode(tag::FILES, &program.files),
        &|| encode(tag::END, &()),
    ];
    Ok(parts.par_iter().with_max_len(1).map(|part| part()).collect::<Result<Vec<_>>>()?.concat())
}
