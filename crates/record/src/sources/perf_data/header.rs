//! The header of a `perf.data` file, which describes the events and says where the records are.
//!
//! A file starts with a `perf_file_header`, and has its feature sections after the records. In pipe mode, which
//! `perf record -o -` writes, the same information comes as records of special types. The format is described in the
//! kernel's `tools/perf/Documentation/perf.data-file-format.txt`.

use super::features::Features;
use super::records::{
    self, PERF_RECORD_HEADER_ATTR, PERF_RECORD_HEADER_BUILD_ID, PERF_RECORD_HEADER_FEATURE,
};
use crate::sources::perf_events::Fields;
use anyhow::{Context, Result, ensure};
use perf_event_open_sys::bindings::perf_event_attr;
use std::mem::offset_of;

/// The size of a `perf_pipe_file_header`, which has only the magic number and this size.
const PIPE_HEADER_SIZE: u64 = 16;
/// The size of a `perf_file_section`, which is an offset and a size.
const FILE_SECTION_SIZE: usize = 16;
const MAX_EVENTS: usize = 10_000;
const MAX_IDS: usize = 4 << 20;
const DAMAGED: &str = "it is cut short or damaged in its header";

/// One event of the file, as perf's `perf_file_attr` describes it.
pub struct FileAttr {
    pub attr: perf_event_attr,
    /// The IDs of the event's counters, which its records carry.
    pub ids: Vec<u64>,
}

#[derive(Default)]
pub struct Header {
    pub attrs: Vec<FileAttr>,
    pub features: Features,
    /// Whether the file ends earlier than its header says, or perf never finished the header.
    pub is_truncated: bool,
}

/// Reads a `perf_file_section` from `fields`, and returns the part of `file` that it points to.
fn read_section<'a>(file: &'a [u8], fields: &mut Fields) -> Option<Fields<'a>> {
    let (offset, size) = (fields.u64()?, fields.u64()?);
    let mut rest = Fields(file);
    rest.skip(offset)?;
    rest.bytes(size).map(Fields)
}

/// Reads the fields of a `perf_event_attr` that callsite uses. An older perf writes a shorter structure, and the fields
/// that it lacks are 0.
fn read_attr(bytes: &[u8]) -> perf_event_attr {
    // The bindings have no offsets for a union or for bit fields. Each of these follows an ordinary field.
    const SAMPLE_PERIOD: usize = offset_of!(perf_event_attr, config) + size_of::<u64>();
    const FLAGS: usize = offset_of!(perf_event_attr, read_format) + size_of::<u64>();
    const INHERIT_BIT: u32 = 1;
    const EXCLUDE_KERNEL_BIT: u32 = 5;
    const FREQ_BIT: u32 = 10;
    const PRECISE_IP_SHIFT: u32 = 15;
    const SAMPLE_ID_ALL_BIT: u32 = 18;
    const EXCLUDE_CALLCHAIN_USER_BIT: u32 = 22;
    const USE_CLOCKID_BIT: u32 = 25;
    const BUILD_ID_BIT: u32 = 34;

    let u64_at = |offset: usize| bytes.get(offset..).and_then(|rest| Fields(rest).u64()).unwrap_or(0);
    let mut attr = perf_event_attr {
        type_: u64_at(offset_of!(perf_event_attr, type_)) as u32,
        config: u64_at(offset_of!(perf_event_attr, config)),
        sample_type: u64_at(offset_of!(perf_event_attr, sample_type)),
        read_format: u64_at(offset_of!(perf_event_attr, read_format)),
        branch_sample_type: u64_at(offset_of!(perf_event_attr, branch_sample_type)),
        sample_regs_user: u64_at(offset_of!(perf_event_attr, sample_regs_user)),
        sample_stack_user: u64_at(offset_of!(perf_event_attr, sample_stack_user)) as u32,
        clockid: u64_at(offset_of!(perf_event_attr, clockid)) as i32,
        ..Default::default()
    };
    attr.sample_period = u64_at(SAMPLE_PERIOD);
    let flags = u64_at(FLAGS);
    attr.set_inherit(flags >> INHERIT_BIT & 1);
    attr.set_exclude_kernel(flags >> EXCLUDE_KERNEL_BIT & 1);
    attr.set_freq(flags >> FREQ_BIT & 1);
    attr.set_precise_ip(flags >> PRECISE_IP_SHIFT & 0b11);
    attr.set_sample_id_all(flags >> SAMPLE_ID_ALL_BIT & 1);
    attr.set_exclude_callchain_user(flags >> EXCLUDE_CALLCHAIN_USER_BIT & 1);
    attr.set_use_clockid(flags >> USE_CLOCKID_BIT & 1);
    attr.set_build_id(flags >> BUILD_ID_BIT & 1);
    attr
}

impl Header {
    /// Returns the header and the data section, which holds the records. In pipe mode the header is still empty, and
    /// `read_pipe_records` fills it.
    pub fn read(file: &[u8]) -> Result<(Self, &[u8])> {
        let mut header = Self::default();
        let mut fields = Fields(file);
        let _magic = fields.u64().context(DAMAGED)?;
        if fields.u64().context(DAMAGED)? == PIPE_HEADER_SIZE {
            return Ok((header, fields.0));
        }

        let attr_size = fields.u64().and_then(|size| usize::try_from(size).ok()).context(DAMAGED)?;
        ensure!(attr_size > FILE_SECTION_SIZE, DAMAGED);
        let attrs = read_section(file, &mut fields).context(DAMAGED)?;
        for file_attr in attrs.0.chunks_exact(attr_size) {
            let (attr, ids_section) = file_attr.split_at(attr_size - FILE_SECTION_SIZE);
            let ids = read_section(file, &mut Fields(ids_section)).context(DAMAGED)?;
            header.add_attr(attr, ids.0)?;
        }

        let data_offset = fields.u64().context(DAMAGED)?;
        let data_size = fields.u64().context(DAMAGED)?;
        let mut rest = Fields(file);
        rest.skip(data_offset).context(DAMAGED)?;
        // perf writes the size of the data and the feature sections only when it finishes. Without them, all the rest of
        // the file is records.
        let Some(data) = rest.bytes(data_size).filter(|data| !data.is_empty()) else {
            header.is_truncated = true;
            return Ok((header, rest.0));
        };

        // The `event_types` section is obsolete. The bitmap `adds_features` follows it, and the data is followed by one
        // `perf_file_section` for each bit that is set.
        fields.skip(FILE_SECTION_SIZE as u64).context(DAMAGED)?;
        let adds_features = fields.u64().context(DAMAGED)?;
        for feature in (0..64).filter(|bit| adds_features >> bit & 1 == 1) {
            match read_section(file, &mut rest) {
                Some(section) => header.features.add(feature, section),
                None => header.is_truncated = true,
            }
        }
        Ok((header, data))
    }

    /// Fills the header from the records of a file in pipe mode. The events are described before the first sample, but
    /// a build ID can come anywhere, so all the records are read.
    pub fn read_pipe_records(&mut self, data: &[u8]) -> Result<()> {
        records::for_each(data, |record| {
            let mut body = record.body;
            match record.type_ {
                PERF_RECORD_HEADER_ATTR => {
                    let size_field = body.0.get(offset_of!(perf_event_attr, size)..).unwrap_or_default();
                    let size = Fields(size_field).u32().unwrap_or(0);
                    let attr = body.bytes(size.into()).unwrap_or_default();
                    self.add_attr(attr, body.0)?;
                }
                PERF_RECORD_HEADER_FEATURE => {
                    if let Some(feature) = body.u64() {
                        self.features.add(feature, body);
                    }
                }
                PERF_RECORD_HEADER_BUILD_ID => self.features.add_build_id_record(record.misc, body),
                _ => {}
            }
            Ok(())
        })
    }

    fn add_attr(&mut self, attr: &[u8], ids: &[u8]) -> Result<()> {
        let ids = Vec::from_iter(ids.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let id_count = self.attrs.iter().map(|known| known.ids.len()).sum::<usize>() + ids.len();
        ensure!(
            self.attrs.len() < MAX_EVENTS && id_count <= MAX_IDS,
            "it has more events than the limit of {MAX_EVENTS}"
        );
        self.attrs.push(FileAttr { attr: read_attr(attr), ids });
        Ok(())
    }
}
