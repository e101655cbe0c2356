//! The records of a jitdump file, as Linux's `tools/perf/Documentation/jitdump-specification.txt` defines them.

use crate::debug_info::dwarf::Reader;
use gimli::{LittleEndian, Reader as _, Result};
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

const MAGIC: u32 = 0x4A69_5444;
/// The timestamps come from the CPU's counter, and not from `CLOCK_MONOTONIC`.
const JITDUMP_FLAGS_ARCH_TIMESTAMP: u64 = 1;
const JIT_CODE_LOAD: u32 = 0;
const JIT_CODE_MOVE: u32 = 1;
const JIT_CODE_DEBUG_INFO: u32 = 2;
const JIT_CODE_UNWINDING_INFO: u32 = 4;
/// An entry of a line table has this file name if its file is that of the entry before.
const SAME_FILE: &[u8] = b"\xff";

pub const FILE_HEADER_SIZE: usize = 40;
pub const RECORD_HEADER_SIZE: usize = 16;

pub struct FileHeader {
    pub size: u32,
    pub has_monotonic_times: bool,
}

#[derive(Clone, Copy)]
pub struct RecordHeader {
    id: u32,
    /// The size of the whole record.
    pub size: u32,
    pub time: u64,
}

pub enum Record<'a> {
    Load {
        address: u64,
        index: u64,
        name: &'a [u8],
        code: &'a [u8],
    },
    /// The code that was loaded with this index is now at another address.
    Move {
        new_address: u64,
        index: u64,
    },
    /// The lines of the code that is loaded at this address next.
    DebugInfo {
        address: u64,
        count: u64,
        entries: &'a [u8],
    },
    /// The unwind table of the code that is loaded next. It is empty if that code keeps a frame pointer instead.
    UnwindingInfo {
        eh_frame: &'a [u8],
    },
    Other,
}

/// A line, which holds from `address` up to the next entry.
pub struct LineEntry {
    pub address: u64,
    pub line: Option<NonZeroU32>,
    /// V8 puts the column here.
    pub discriminator: u32,
    /// The bytes of the file's name, which may be damaged.
    pub file: Arc<[u8]>,
}

impl FileHeader {
    /// Returns `None` if these bytes do not start a little-endian jitdump file.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let parse = |mut fields: Reader| -> Result<_> {
            let (magic, _version, size) = (fields.read_u32()?, fields.read_u32()?, fields.read_u32()?);
            let (_machine, _padding, _pid) = (fields.read_u32()?, fields.read_u32()?, fields.read_u32()?);
            let (_time, flags) = (fields.read_u64()?, fields.read_u64()?);
            Ok((magic, Self { size, has_monotonic_times: flags & JITDUMP_FLAGS_ARCH_TIMESTAMP == 0 }))
        };
        let (magic, header) = parse(Reader::new(bytes, LittleEndian)).ok()?;
        (magic == MAGIC).then_some(header)
    }
}

impl RecordHeader {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut fields = Reader::new(bytes, LittleEndian);
        Ok(Self { id: fields.read_u32()?, size: fields.read_u32()?, time: fields.read_u64()? })
    }
}

impl<'a> Record<'a> {
    /// Parses a whole record, with its header.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut fields = Reader::new(bytes, LittleEndian);
        fields.skip(RECORD_HEADER_SIZE)?;
        Ok(match RecordHeader::parse(bytes)?.id {
            JIT_CODE_LOAD => {
                let (_pid_and_tid, _vma) = (fields.read_u64()?, fields.read_u64()?);
                let (address, size, index) = (fields.read_u64()?, fields.read_u64()?, fields.read_u64()?);
                let name = fields.read_null_terminated_slice()?.slice();
                Self::Load { address, index, name, code: fields.split(size as usize)?.slice() }
            }
            JIT_CODE_MOVE => {
                let (_pid_and_tid, _vma, _old) = (fields.read_u64()?, fields.read_u64()?, fields.read_u64()?);
                let (new_address, _size, index) =
                    (fields.read_u64()?, fields.read_u64()?, fields.read_u64()?);
                Self::Move { new_address, index }
            }
            JIT_CODE_DEBUG_INFO => {
                let (address, count) = (fields.read_u64()?, fields.read_u64()?);
                Self::DebugInfo { address, count, entries: fields.slice() }
            }
            JIT_CODE_UNWINDING_INFO => {
                let (size, header_size, _mapped) =
                    (fields.read_u64()?, fields.read_u64()?, fields.read_u64()?);
                // The specification puts `.eh_frame_hdr` first, but perf and V8 both have it last.
                Self::UnwindingInfo {
                    eh_frame: fields.split(size.saturating_sub(header_size) as usize)?.slice(),
                }
            }
            _ => Self::Other,
        })
    }
}

/// Parses a line table whose entries have addresses in `code`.
///
/// V8 may write freed memory in place of a file's name, with the right length but with NUL bytes inside. So a name ends
/// at the first NUL that the next entry's address follows.
pub fn line_entries(count: u64, entries: &[u8], code: Range<u64>) -> Result<Vec<LineEntry>> {
    const MAX_PADDING: usize = 8;
    const MAX_NAME_LENGTH: usize = 4096;
    let (mut fields, mut lines) = (Reader::new(entries, LittleEndian), Vec::<LineEntry>::new());
    while (lines.len() as u64) < count && !fields.is_empty() {
        let (address, line, discriminator) = (fields.read_u64()?, fields.read_u32()?, fields.read_u32()?);
        let rest = fields.slice();
        let ends = || memchr::memchr_iter(0, rest).take_while(|end| *end <= MAX_NAME_LENGTH);
        let is_before_entry = |end: &usize| {
            rest[end + 1..].first_chunk().is_some_and(|next| code.contains(&u64::from_le_bytes(*next)))
        };
        // The last name is followed only by padding. If it is damaged, it has the length of an earlier one.
        let is_before_padding =
            |end: &usize| rest.len().checked_sub(*end).is_some_and(|left| left <= MAX_PADDING);
        let end = match lines.len() as u64 + 1 < count {
            true => ends().find(is_before_entry),
            false => {
                ends().take(1).chain(lines.iter().rev().map(|entry| entry.file.len())).find(is_before_padding)
            }
        };
        let name = fields.split(end.or_else(|| ends().next()).unwrap_or(rest.len()))?.slice();
        fields.skip(1)?;
        let file = match lines.last() {
            Some(previous) if name == SAME_FILE || *name == *previous.file => previous.file.clone(),
            _ => name.into(),
        };
        lines.push(LineEntry { address, line: NonZeroU32::new(line), discriminator, file });
    }
    Ok(lines)
}

#[test]
fn a_damaged_name_keeps_its_length_and_the_entries_after_it() {
    let entry = |address: u64, line: u64, name: &[u8]| {
        [&address.to_le_bytes(), &line.to_le_bytes(), name, b"\0"].concat()
    };
    let damaged = b"\x37\xb6\0\0\x01\0app/main.js";
    let table =
        [entry(0x1000, 1, damaged), entry(0x1004, 2, b"/b.js"), entry(0x1008, 3, damaged), vec![0; 5]]
            .concat();
    let lines = line_entries(3, &table, 0x1000..0x1010).unwrap();
    let lines = Vec::from_iter(lines.iter().map(|entry| (entry.line.unwrap().get(), entry.file.len())));
    assert_eq!(lines, [(1, 17), (2, 5), (3, 17)]);
}
