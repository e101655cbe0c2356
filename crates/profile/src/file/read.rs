//! Chunks to tables.

use super::chunk::Chunk;
use super::overflow::Overflow;
use super::{MAGIC, State, VERSION, tag};
use crate::model::{FileId, Profile, Recording, Samples, Source, SourceFile};
use anyhow::{Context, Result, bail, ensure};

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
    if is_log { parse_log(chunks) } else { parse_finished(chunks) }.context("it is damaged")
}

fn parse_log(mut bytes: &[u8]) -> Result<Contents> {
    let (mut profile, mut overflow) = (Profile::default(), Overflow::default());
    // The last chunk of a log may be half written.
    while let Ok(chunk) = Chunk::take(&mut bytes) {
        match chunk.tag {
            tag::OVERFLOW => overflow = Overflow::from_chunk(&chunk).unwrap_or_default(),
            _ => absorb(&mut profile, &chunk)?,
        }
    }
    profile.recording.validate()?;
    overflow.note_in(&mut profile.recording);
    Ok(Contents::Log(Box::new(profile.recording)))
}

/// Those that are whole, of a log that should begin with `start`.
pub(super) fn samples_of_log(log: &[u8], start: &[u8]) -> Samples {
    let (mut profile, mut bytes) = (Profile::default(), log.strip_prefix(start).unwrap_or_default());
    let chunks = std::iter::from_fn(|| Chunk::take(&mut bytes).ok());
    let _ =
        chunks.filter(|chunk| chunk.tag == tag::SAMPLES).try_for_each(|chunk| absorb(&mut profile, &chunk));
    profile.recording.samples
}

fn parse_finished(mut bytes: &[u8]) -> Result<Contents> {
    let mut profile = Profile::default();
    loop {
        match Chunk::take(&mut bytes)? {
            Chunk { tag: tag::END, .. } => break,
            chunk => absorb(&mut profile, &chunk)?,
        }
    }
    profile.recording.validate()?;
    profile.tables.validate(&profile.recording)?;
    Ok(Contents::Finished(Box::new(profile)))
}

fn absorb(Profile { recording, tables }: &mut Profile, chunk: &Chunk) -> Result<()> {
    match chunk.tag {
        tag::METADATA => recording.metadata = chunk.rows()?.pop().unwrap_or_default(),
        tag::THREADS => recording.threads.raw.append(&mut chunk.rows()?),
        tag::MODULES => recording.modules.raw.append(&mut chunk.rows()?),
        tag::LOCATIONS => recording.locations.raw.append(&mut chunk.rows()?),
        tag::STACKS => recording.stacks.raw.append(&mut chunk.rows()?),
        tag::SAMPLES => {
            for samples in chunk.rows::<Samples>()? {
                ensure!(samples.columns_agree(), "the columns of its samples differ in length");
                match recording.samples.len() {
                    0 => recording.samples = samples,
                    _ => recording.samples.extend(samples.iter()),
                }
            }
        }
        tag::DEBUG_STATUS => tables.modules.raw.append(&mut chunk.rows()?),
        tag::RESOLVED_LOCATIONS => tables.resolved.raw.append(&mut chunk.rows()?),
        tag::SYMBOLS => tables.symbols.raw.append(&mut chunk.rows()?),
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
        _ => {} // a later version's addition
    }
    Ok(())
}
