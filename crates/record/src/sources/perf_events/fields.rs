//! A cursor over the little-endian fields of a perf record or of a `perf.data` header.

use crate::events::Task;
use perf_event_open_sys::bindings::perf_event_header;

pub const RECORD_HEADER_SIZE: usize = size_of::<perf_event_header>();

/// The bytes that have not been read yet. A method that reads a field returns `None` if too few bytes are left.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    pub fn skip(&mut self, length: u64) -> Option<()> {
        self.bytes(length).map(drop)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N as u64)?.try_into().ok()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// Reads an array of `count` values.
    pub fn u64s(&mut self, count: u64) -> Option<impl Iterator<Item = u64> + use<'a>> {
        Some(self.bytes(count.checked_mul(8)?)?.as_chunks().0.iter().copied().map(u64::from_le_bytes))
    }

    /// Reads the header that every record starts with.
    pub fn record_header(&mut self) -> Option<perf_event_header> {
        Some(perf_event_header { type_: self.u32()?, misc: self.u16()?, size: self.u16()? })
    }

    /// Reads a `pid` and then a `tid`.
    pub fn task(&mut self) -> Option<Task> {
        Some(Task { pid: self.u32()?, tid: self.u32()? })
    }

    /// Returns the bytes before the first NUL, without moving the cursor.
    pub fn c_string(&self) -> &'a [u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }

    /// Returns `c_string` as text, with any invalid UTF-8 replaced.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.c_string()).into_owned()
    }
}
