//! One chunk: a tag, a length, a checksum and compressed rows, one after another.

use anyhow::{Context, Result, ensure};
use serde::{Serialize, de::DeserializeOwned};
use std::io::{Read, Write};

/// A tag in lower case marks JSON, and any other postcard.
pub type Tag = [u8; 4];

/// The most that a chunk may hold once it is decompressed. That is over 100 million samples.
const LARGEST: u64 = 2 << 30;
const COMPRESSION_LEVEL: i32 = 3;

fn is_json(tag: Tag) -> bool {
    tag[0].is_ascii_lowercase()
}

fn checksum(tag: Tag, payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&tag);
    hasher.update(payload);
    hasher.finalize()
}

/// A chunk that is compressed as its rows come.
pub struct Encoder {
    tag: Tag,
    compressor: zstd::Encoder<'static, Vec<u8>>,
    size: u64,
}

impl Encoder {
    pub fn new(tag: Tag) -> Result<Self> {
        Ok(Self { tag, compressor: zstd::Encoder::new(Vec::new(), COMPRESSION_LEVEL)?, size: 0 })
    }

    pub fn add(&mut self, rows: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
        self.write(&plain(self.tag, rows)?)
    }

    fn write(&mut self, plain: &[u8]) -> Result<()> {
        self.size += plain.len() as u64;
        ensure!(self.size <= LARGEST, "a table of the profile is larger than 2 GiB");
        Ok(self.compressor.write_all(plain)?)
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        let payload = self.compressor.finish()?;
        let length = u32::try_from(payload.len())?;
        Ok([&self.tag[..], &length.to_le_bytes(), &checksum(self.tag, &payload).to_le_bytes(), &payload]
            .concat())
    }
}

fn plain(tag: Tag, rows: impl IntoIterator<Item = impl Serialize>) -> Result<Vec<u8>> {
    rows.into_iter().try_fold(Vec::new(), |mut plain, row| {
        if !is_json(tag) {
            return Ok(postcard::to_extend(&row, plain)?);
        }
        serde_json::to_writer(&mut plain, &row)?;
        Ok(plain)
    })
}

pub fn encode(tag: Tag, rows: impl IntoIterator<Item = impl Serialize>) -> Result<Vec<u8>> {
    compress(tag, &plain(tag, rows)?)
}

pub fn compress(tag: Tag, plain: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = Encoder::new(tag)?;
    // Knowing the size, the compressor sets up no more memory than it needs.
    encoder.compressor.set_pledged_src_size(Some(plain.len() as u64))?;
    encoder.write(plain)?;
    encoder.finish()
}

pub struct Chunk<'a> {
    pub tag: Tag,
    payload: &'a [u8],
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
        zstd::Decoder::with_buffer(self.payload)?.take(LARGEST + 1).read_to_end(&mut plain)?;
        ensure!(plain.len() as u64 <= LARGEST, "a table is larger than 2 GiB");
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
