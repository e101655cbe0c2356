//! Reading the chunks of a profile file into tables.

use super::chunk::Chunk;
use super::overflow::Overflow;
use super::version_1::OldTables;
use super::{MAGIC, State, VERSION, tag};
use crate::logging::LogError;
use crate::model::{Branches, FileId, Profile, Recording, Samples, Source, SourceFile, SymbolId};
use anyhow::{Context, Result, bail, ensure};
use std::num::NonZeroU32;

#[derive(Debug, PartialEq)]
pub enum Contents {
    Finished(Box<Profile>),
    /// A recording that was cut off, or is still going. It has no names yet.
    Log(Box<Recording>),
}

pub fn parse(bytes: &[u8]) -> Result<Contents> {
    let Some([v0, v1, s0, s1, chunks @ ..]) = bytes.strip_prefix(MAGIC) else { bail!("it is cut short") };
    let version = u16::from_le_bytes([*v0, *v1]);
    ensure!(
        version <= VERSION,
        "it has format version {version}, and this callsite reads up to {VERSION}. Install a newer callsite"
    );
    let is_log = u16::from_le_bytes([*s0, *s1]) == State::Log as u16;
    let reader = Reader { profile: Profile::default(), version_1: (version <= 1).then(OldTables::default) };
    if is_log { reader.log(chunks) } else { reader.finished(chunks) }.context("it is damaged")
}

struct Reader {
    profile: Profile,
    /// This is present if the file has format version 1.
    version_1: Option<OldTables>,
}

impl Reader {
    fn log(mut self, mut bytes: &[u8]) -> Result<Contents> {
        let mut overflow = Overflow::default();
        // The last chunk of a log may be half written.
        while let Ok(chunk) = Chunk::take(&mut bytes) {
            match chunk.tag {
                tag::OVERFLOW => overflow = Overflow::from_chunk(&chunk).unwrap_or_default(),
                _ => self.read(&chunk)?,
            }
        }
        let mut recording = self.into_profile()?.recording;
        overflow.note_in(&mut recording);
        Ok(Contents::Log(Box::new(recording)))
    }

    fn finished(mut self, mut bytes: &[u8]) -> Result<Contents> {
        loop {
            match Chunk::take(&mut bytes)? {
                Chunk { tag: tag::END, .. } => break,
                chunk => self.read(&chunk)?,
            }
        }
        let Profile { recording, mut tables } = self.into_profile()?;
        tables.validate(&recording)?;
        for symbol in &mut tables.symbols {
            symbol.kind = recording.modules[symbol.module].kind.frame_kind();
        }
        for (resolved, location) in tables.resolved.iter_mut().zip(&recording.locations) {
            resolved.is_tail_call = location.address.is_tail_call();
        }
        Ok(Contents::Finished(Box::new(Profile { recording, tables })))
    }

    fn read(&mut self, chunk: &Chunk) -> Result<()> {
        if let Some(old_tables) = &mut self.version_1
            && old_tables.read(chunk)?
        {
            return Ok(());
        }
        add_rows(&mut self.profile, chunk)
    }

    fn into_profile(mut self) -> Result<Profile> {
        if let Some(old_tables) = self.version_1 {
            old_tables.migrate(&mut self.profile.recording)?;
        }
        self.profile.recording.validate()?;
        Ok(self.profile)
    }
}

/// Reads back the samples and the branch records of a log that this process wrote, as far as its chunks are intact. If
/// the log no longer begins with `start`, another program has overwritten it, and there are none.
pub(super) fn samples_of_log(log: &[u8], start: &[u8]) -> (Samples, Branches) {
    let mut profile = Profile::default();
    let mut bytes = log.strip_prefix(start).unwrap_or_default();
    while let Ok(chunk) = Chunk::take(&mut bytes) {
        if matches!(chunk.tag, tag::SAMPLES | tag::BRANCHES)
            && add_rows(&mut profile, &chunk).ok_or_log("read the log back").is_none()
        {
            break;
        }
    }
    (profile.recording.samples, profile.recording.branches)
}

/// Appends the rows of a chunk to their table.
fn add_rows(Profile { recording, tables }: &mut Profile, chunk: &Chunk) -> Result<()> {
    match chunk.tag {
        tag::METADATA => recording.metadata = chunk.rows()?.pop().unwrap_or_default(),
        tag::THREADS => recording.threads.raw.append(&mut chunk.rows()?),
        tag::LABEL_SETS => recording.label_sets.raw.append(&mut chunk.rows()?),
        tag::MODULES => recording.modules.raw.append(&mut chunk.rows()?),
        tag::SCRIPT_FUNCTIONS => recording.script_functions.raw.append(&mut chunk.rows()?),
        tag::LOCATIONS => recording.locations.raw.append(&mut chunk.rows()?),
        tag::STACKS => recording.stacks.raw.append(&mut chunk.rows()?),
        tag::SAMPLES => {
            for samples in chunk.rows::<Samples>()? {
                ensure!(samples.columns_agree(), "the columns of its samples differ in length");
                recording.samples.append(samples);
            }
        }
        tag::BRANCHES => recording.branches.extend(chunk.rows()?),
        tag::HEAP => recording.heap.append(&mut chunk.rows()?),
        tag::DEBUG_STATUS => tables.modules.raw.append(&mut chunk.rows()?),
        tag::RESOLVED_LOCATIONS => tables.resolved.raw.append(&mut chunk.rows()?),
        tag::SYMBOLS => tables.symbols.raw.append(&mut chunk.rows()?),
        tag::CALL_COLUMNS => {
            for (symbol, columns) in chunk.rows::<(SymbolId, Vec<u32>)>()? {
                let symbol = tables.symbols.get_mut(symbol).context("some columns have no symbol")?;
                let sites = symbol.instances.iter_mut().filter_map(|instance| instance.inlined_at.as_mut());
                for (site, column) in sites.zip(columns) {
                    site.column = NonZeroU32::new(column);
                }
            }
        }
        tag::INSTANTIATIONS => tables.instantiations.raw.append(&mut chunk.rows()?),
        tag::FUNCTIONS => tables.functions.raw.append(&mut chunk.rows()?),
        tag::FILES => tables.files.extend(chunk.rows()?.into_iter().map(|(path, compiled)| SourceFile {
            path,
            source: Source::NotSampled,
            compiled,
        })),
        tag::REMARKS => tables.remarks.append(&mut chunk.rows()?),
        tag::SOURCES => {
            for (file, source) in chunk.rows::<(FileId, Source)>()? {
                tables.files.get_mut(file).context("some source has no file")?.source = source;
            }
        }
        // A later callsite may add chunks that this one can do without.
        _ => {}
    }
    Ok(())
}
