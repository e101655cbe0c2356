//! One chunk: a tag, a length, a checksum and compressed rows, one after another.

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::{Serialize, de::DeserializeOwned};
use std::collections::BTreeMap;
use std::io::Read;

/// The rows of a chunk are JSON if its tag is in lower case, and postcard otherwise.
pub type Tag = [u8; 4];

/// The most that a chunk may hold once it is decompressed.
const MAX_CHUNK_BYTES: u64 = 2 << 30;
/// A large table is cut into chunks of about this size, so that they can be compressed in parallel.
const TARGET_CHUNK_BYTES: usize = 512 << 10;
const COMPRESSION_LEVEL: i32 = 2;

fn is_json(tag: Tag) -> bool {
    tag[0].is_ascii_lowercase()
}

fn checksum(tag: Tag, payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&tag);
    hasher.update(payload);
    hasher.finalize()
}

/// The rows of one table that are not yet in a chunk.
pub struct Pending {
    tag: Tag,
    plain: Vec<u8>,
}

/// The tag and the rows of a chunk, before it is compressed.
pub type Plain = (Tag, Vec<u8>);

impl Pending {
    pub fn new(tag: Tag) -> Self {
        Self { tag, plain: Vec::new() }
    }

    /// Adds rows, and yields a chunk each time one is full. The rows that are left over stay pending.
    pub fn fill(
        &mut self,
        mut rows: impl Iterator<Item = impl Serialize> + Send,
    ) -> impl Iterator<Item = Result<Plain>> + Send {
        std::iter::from_fn(move || {
            while self.plain.len() < TARGET_CHUNK_BYTES {
                if let Err(error) = write_row(self.tag, &rows.next()?, &mut self.plain) {
                    return Some(Err(error));
                }
            }
            Some(Ok(self.take()))
        })
    }

    pub fn take(&mut self) -> Plain {
        (self.tag, std::mem::take(&mut self.plain))
    }
}

fn write_row(tag: Tag, row: &impl Serialize, plain: &mut Vec<u8>) -> Result<()> {
    match is_json(tag) {
        true => serde_json::to_writer(plain, row)?,
        false => *plain = postcard::to_extend(row, std::mem::take(plain))?,
    }
    Ok(())
}

pub fn plain(tag: Tag, rows: impl IntoIterator<Item = impl Serialize>) -> Result<Plain> {
    let mut plain = Vec::new();
    rows.into_iter().try_for_each(|row| write_row(tag, &row, &mut plain))?;
    Ok((tag, plain))
}

pub fn compress((tag, plain): Plain) -> Result<Vec<u8>> {
    ensure!(plain.len() as u64 <= MAX_CHUNK_BYTES, "a table of the profile is larger than 2 GiB");
    framed(tag, &zstd::bulk::compress(&plain, COMPRESSION_LEVEL)?)
}

/// Puts the tag, the length and the checksum before a payload.
pub fn framed(tag: Tag, payload: &[u8]) -> Result<Vec<u8>> {
    let length = u32::try_from(payload.len())?;
    Ok([&tag[..], &length.to_le_bytes(), &checksum(tag, payload).to_le_bytes(), payload].concat())
}

/// Compresses chunks on all cores and keeps their order. Only a few uncompressed ones are in memory at a time.
pub fn compress_all(chunks: impl Iterator<Item = Result<Plain>> + Send) -> Result<Vec<Vec<u8>>> {
    let numbered = chunks.enumerate().par_bridge().map(|(number, plain)| Ok((number, compress(plain?)?)));
    Ok(numbered.collect::<Result<BTreeMap<_, _>>>()?.into_values().collect())
}

pub struct Chunk<'a> {
    pub tag: Tag,
    pub payload: &'a [u8],
}

impl<'a> Chunk<'a> {
    /// Takes the next chunk off the front of `bytes`.
    pub fn take(bytes: &mut &'a [u8]) -> Result<Self> {
        let mut field = || {
            let (field, rest) = bytes.split_first_chunk::<4>().context("it is cut short")?;
            *bytes = rest;
            anyhow::Ok(*field)
        };
        let (tag, length, sum) = (field()?, u32::from_le_bytes(field()?), u32::from_le_bytes(field()?));
        let payload = bytes.split_off(..length as usize).context("it is cut short")?;
        ensure!(checksum(tag, payload) == sum, "a checksum does not match");
        Ok(Self { tag, payload })
    }

    pub fn plain(&self) -> Result<Vec<u8>> {
        let mut plain = Vec::new();
        zstd::Decoder::with_buffer(self.payload)?.take(MAX_CHUNK_BYTES + 1).read_to_end(&mut plain)?;
        ensure!(plain.len() as u64 <= MAX_CHUNK_BYTES, "a table is larger than 2 GiB");
        Ok(plain)
    }

    pub fn rows<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let plain = self.plain()?;
        if is_json(self.tag) {
            return Ok(serde_json::Deserializer::from_slice(&plain).into_iter().collect::<Result<_, _>>()?);
        }
        let (mut rows, mut rest) = (Vec::new(), plain.as_slice());
        while !rest.is_empty() {
            let (row, after) = postcard::take_from_bytes(rest)?;
            rows.push(row);
            rest = after;
        }
        Ok(rows)
    }
}
