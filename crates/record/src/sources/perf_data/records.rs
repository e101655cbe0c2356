//! Cutting the data of a `perf.data` file into records, and expanding those that are compressed.

use crate::sources::perf_events::Fields;
use anyhow::{Context, Result, ensure};
use zstd::stream::raw::{Decoder, Operation};

/// The kinds of record that perf adds to the kernel's.
pub mod kind {
    pub const ATTRIBUTES: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const ROUND: u32 = 68;
    pub const AUX_DATA: u32 = 71;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED_AND_PADDED: u32 = 83;
}

/// Samples with almost empty stacks of 64 KB shrink about a thousand times.
const LARGEST_EXPANSION: u64 = 10_000;
const EXPANDED_AT_ONCE: usize = 1 << 20;
const CUT: &str = "it ends in the middle of a record";

pub struct Record<'a> {
    pub kind: u32,
    pub flags: u16,
    pub body: Fields<'a>,
    pub whole: &'a [u8],
}

/// `None` if the next one is not all there.
fn next<'a>(bytes: &mut &'a [u8]) -> Result<Option<Record<'a>>> {
    let mut fields = Fields(bytes);
    let (Some(kind), Some(flags), Some(size)) = (fields.u32(), fields.u16(), fields.u16()) else {
        return Ok(None);
    };
    ensure!(size >= 8, "a record is damaged");
    Ok(bytes.split_off(..size.into()).map(|whole| Record { kind, flags, body: Fields(&whole[8..]), whole }))
}

/// Passes each record to `take`. An error comes after all the records before the fault.
pub fn each(mut bytes: &[u8], mut take: impl FnMut(Record) -> Result<()>) -> Result<()> {
    // All compressed records make one stream, and a record in it may span several of them.
    let (mut decoder, mut expanded, mut filled) = (Decoder::new()?, Vec::new(), 0);
    let mut allowance = (bytes.len() as u64).saturating_mul(LARGEST_EXPANSION);
    while !bytes.is_empty() {
        let record = next(&mut bytes)?.context(CUT)?;
        let mut body = record.body;
        let mut compressed = match record.kind {
            kind::COMPRESSED => body.0,
            kind::COMPRESSED_AND_PADDED => {
                body.u64().and_then(|size| body.bytes(size)).context("a record is damaged")?
            }
            // Their data follows them, outside their size.
            kind::TRACING_DATA | kind::AUX_DATA => {
                let size = if record.kind == kind::AUX_DATA { body.u64() } else { body.u32().map(u64::from) };
                size.and_then(|size| bytes.split_off(..usize::try_from(size).ok()?)).context(CUT)?;
                continue;
            }
            _ => {
                take(record)?;
                continue;
            }
        };
        expanded.resize(EXPANDED_AT_ONCE, 0);
        loop {
            let done = decoder
                .run_on_buffers(compressed, &mut expanded[filled..])
                .context("a record does not decompress")?;
            allowance = allowance.checked_sub(done.bytes_written as u64).with_context(|| {
                format!("it expands more than {LARGEST_EXPANSION} times, which is the limit")
            })?;
            (compressed, filled) = (&compressed[done.bytes_read..], filled + done.bytes_written);
            let mut rest = &expanded[..filled];
            while let Some(record) = next(&mut rest)? {
                take(record)?;
            }
            let left = rest.len();
            expanded.copy_within(filled - left..filled, 0);
            if std::mem::replace(&mut filled, left) < EXPANDED_AT_ONCE && compressed.is_empty() {
                break;
            }
        }
    }
    ensure!(filled == 0, CUT);
    Ok(())
}
