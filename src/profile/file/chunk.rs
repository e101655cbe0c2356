//! One chunk: a tag, a length, a checksum and a compressed value.

use anyhow::{Context, Result, ensure};
use serde::{Serialize, de::DeserializeOwned};
use std::io::Read;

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

pub fn encode(tag: Tag, value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    let plain = if is_json(tag) { serde_json::to_vec(value)? } else { postcard::to_stdvec(value)? };
    ensure!(plain.len() as u64 <= LARGEST, "a table of the profile is larger than 2 GiB");
    let payload = zstd::bulk::compress(&plain, COMPRESSION_LEVEL)?;
    let length = u32::try_from(payload.len())?;
    Ok([&tag[..], &length.to_le_bytes(), &checksum(tag, &payload).to_le_bytes(), &payload].concat())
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

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        let mut plain = Vec::new();
        zstd::Decoder::with_buffer(self.payload)?.take(LARGEST + 1).read_to_end(&mut plain)?;
        ensure!(plain.len() as u64 <= LARGEST, "a table is larger than 2 GiB");
        Ok(if is_json(self.tag) { serde_json::from_slice(&plain)? } else { postcard::from_bytes(&plain)? })
    }
}
