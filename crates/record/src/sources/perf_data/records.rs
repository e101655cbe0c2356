//! Splitting the data section of a `perf.data` file into records, and decompressing those that `perf record -z` wrote.

use crate::sources::perf_events::{Fields, RECORD_HEADER_SIZE};
use anyhow::{Context, Result, ensure};
use zstd::stream::raw::{Decoder, Operation};

// These are the types of record that perf adds to the kernel's. They are `enum perf_user_event_type` in perf's
// `tools/lib/perf/include/perf/event.h`.
pub const PERF_RECORD_HEADER_ATTR: u32 = 64;
const PERF_RECORD_HEADER_TRACING_DATA: u32 = 66;
pub const PERF_RECORD_HEADER_BUILD_ID: u32 = 67;
pub const PERF_RECORD_FINISHED_ROUND: u32 = 68;
const PERF_RECORD_AUXTRACE: u32 = 71;
pub const PERF_RECORD_HEADER_FEATURE: u32 = 80;
const PERF_RECORD_COMPRESSED: u32 = 81;
const PERF_RECORD_COMPRESSED2: u32 = 83;

/// A file may expand to this many times its size. Real samples compress about a thousandfold if their stack copies of
/// 64 KB are almost empty.
const MAX_COMPRESSION_RATIO: u64 = 10_000;
const DECOMPRESSION_BUFFER_SIZE: usize = 1 << 20;
const TRUNCATED: &str = "it ends in the middle of a record";
const DAMAGED: &str = "a record is damaged";

/// A record that has not been decoded yet. `type_` and `misc` are the fields of its `perf_event_header`.
pub struct RawRecord<'a> {
    pub type_: u32,
    pub misc: u16,
    /// The bytes after the header.
    pub body: Fields<'a>,
    /// The header and the body.
    pub bytes: &'a [u8],
}

/// Takes one record off the front of `data`. Returns `None`, and takes nothing, if `data` holds only a part of it.
fn next_record<'a>(data: &mut &'a [u8]) -> Result<Option<RawRecord<'a>>> {
    let Some(header) = Fields(data).record_header() else { return Ok(None) };
    let size = usize::from(header.size);
    ensure!(size >= RECORD_HEADER_SIZE, DAMAGED);
    let Some(bytes) = data.split_off(..size) else { return Ok(None) };
    Ok(Some(RawRecord {
        type_: header.type_,
        misc: header.misc,
        body: Fields(&bytes[RECORD_HEADER_SIZE..]),
        bytes,
    }))
}

/// Passes each record to `visit`. If the data is damaged, all the records before the damage are visited before the
/// error is returned.
pub fn for_each(mut data: &[u8], mut visit: impl FnMut(RawRecord) -> Result<()>) -> Result<()> {
    let mut decompressor = Decompressor::new(data.len())?;
    while !data.is_empty() {
        let record = next_record(&mut data)?.context(TRUNCATED)?;
        let mut body = record.body;
        match record.type_ {
            PERF_RECORD_COMPRESSED => decompressor.feed(body.0, &mut visit)?,
            // This type is padded to 8 bytes, so it states the size of its data.
            PERF_RECORD_COMPRESSED2 => {
                let data_size = body.u64().context(DAMAGED)?;
                decompressor.feed(body.bytes(data_size).context(DAMAGED)?, &mut visit)?;
            }
            // These two are followed by a payload that the size in their header does not include.
            PERF_RECORD_HEADER_TRACING_DATA => skip_payload(&mut data, body.u32().map(u64::from))?,
            PERF_RECORD_AUXTRACE => skip_payload(&mut data, body.u64())?,
            _ => visit(record)?,
        }
    }
    ensure!(decompressor.filled == 0, TRUNCATED);
    Ok(())
}

fn skip_payload(data: &mut &[u8], size: Option<u64>) -> Result<()> {
    let mut rest = Fields(data);
    size.and_then(|size| rest.skip(size)).context(TRUNCATED)?;
    *data = rest.0;
    Ok(())
}

/// The compressed records of a file form one zstd stream, and a record inside that stream may span several of them.
struct Decompressor {
    decoder: Decoder<'static>,
    buffer: Vec<u8>,
    /// How many bytes at the start of `buffer` belong to records that have not been visited yet.
    filled: usize,
    /// How many more bytes the stream may produce before it exceeds `MAX_COMPRESSION_RATIO`.
    allowance: u64,
}

impl Decompressor {
    fn new(data_size: usize) -> Result<Self> {
        let allowance = (data_size as u64).saturating_mul(MAX_COMPRESSION_RATIO);
        Ok(Self { decoder: Decoder::new()?, buffer: Vec::new(), filled: 0, allowance })
    }

    /// Decompresses the next part of the stream, and passes each record that it completes to `visit`.
    fn feed(&mut self, mut compressed: &[u8], visit: &mut impl FnMut(RawRecord) -> Result<()>) -> Result<()> {
        self.buffer.resize(DECOMPRESSION_BUFFER_SIZE, 0);
        loop {
            let status = self
                .decoder
                .run_on_buffers(compressed, &mut self.buffer[self.filled..])
                .context("a record does not decompress")?;
            self.allowance = self.allowance.checked_sub(status.bytes_written as u64).with_context(|| {
                format!("it expands more than {MAX_COMPRESSION_RATIO} times, which is the limit")
            })?;
            compressed = &compressed[status.bytes_read..];
            let end = self.filled + status.bytes_written;

            let mut rest = &self.buffer[..end];
            while let Some(record) = next_record(&mut rest)? {
                visit(record)?;
            }
            self.filled = rest.len();
            self.buffer.copy_within(end - self.filled..end, 0);
            // If the decoder filled the buffer, it may have more output even though it has taken all the input.
            if compressed.is_empty() && end < DECOMPRESSION_BUFFER_SIZE {
                return Ok(());
            }
        }
    }
}
