//! What a `perf.data` file says about its records: the events, the machine and the build IDs. A file
//! has it in sections around the records, and a pipe in records of its own.

use crate::sources::perf_events::Fields;
use anyhow::{Context, Result, ensure};
use perf_event_open_sys::bindings::perf_event_attr;
use rustc_hash::FxHashMap;

const PIPE_HEADER: u64 = 16;
const HAS_BUILD_ID_SIZE: u16 = 1 << 15;
const MAX_EVENTS: usize = 10_000;

mod feature {
    pub const BUILD_IDS: u64 = 2;
    pub const HOST: u64 = 3;
    pub const RELEASE: u64 = 4;
    pub const ARCHITECTURE: u64 = 6;
    pub const COMMAND: u64 = 11;
    pub const EVENTS: u64 = 12;
    pub const CLOCKS: u64 = 29;
    pub const FOLDER: u64 = 24;
}

pub struct Described {
    pub attributes: perf_event_attr,
    pub ids: Vec<u64>,
}

#[derive(Default)]
pub struct Header {
    pub events: Vec<Described>,
    /// Of the events, in their order.
    pub names: Vec<String>,
    /// `None` for a path that had several.
    pub build_ids: FxHashMap<String, Option<Vec<u8>>>,
    pub host: Option<String>,
    /// Of the kernel.
    pub release: Option<String>,
    pub architecture: Option<String>,
    pub command: Vec<String>,
    /// One moment, since 1970 and on the clock of the records.
    pub clocks: Option<(u64, u64)>,
    /// Whether the records end before the file says.
    pub is_cut: bool,
    pub is_part_of_folder: bool,
}

fn section<'a>(file: &'a [u8], fields: &mut Fields) -> Option<Fields<'a>> {
    let (offset, size) = (fields.u64()?, fields.u64()?);
    Fields(file.get(usize::try_from(offset).ok()?..)?).bytes(size).map(Fields)
}

fn string(fields: &mut Fields) -> Option<String> {
    fields.u32().and_then(|length| fields.bytes(length.into())).map(|bytes| Fields(bytes).text())
}

/// Older kernels have a shorter structure.
fn attributes(bytes: &[u8]) -> perf_event_attr {
    let word = |offset: usize| bytes.get(offset..).and_then(|rest| Fields(rest).u64()).unwrap_or(0);
    let mut attributes = perf_event_attr {
        type_: word(0) as u32,
        config: word(8),
        sample_type: word(24),
        read_format: word(32),
        branch_sample_type: word(72),
        sample_regs_user: word(80),
        sample_stack_user: word(88) as u32,
        ..Default::default()
    };
    attributes.sample_period = word(16);
    let flag = |bit: u32| word(40) >> bit & 1;
    attributes.set_inherit(flag(1));
    attributes.set_exclude_kernel(flag(5));
    attributes.set_freq(flag(10));
    attributes.set_precise_ip(flag(15) | flag(16) << 1);
    attributes.set_sample_id_all(flag(18));
    attributes.set_exclude_callchain_user(flag(22));
    attributes.set_build_id(flag(34));
    attributes
}

impl Header {
    /// Also returns the records.
    pub fn read(file: &[u8]) -> Result<(Self, &[u8])> {
        const CUT: &str = "it is cut short or damaged in its header";
        let (mut header, mut fields) = (Self::default(), Fields(file));
        if fields.u64().and(fields.u64()).context(CUT)? == PIPE_HEADER {
            return Ok((header, fields.0));
        }
        let size = fields
            .u64()
            .and_then(|size| usize::try_from(size).ok())
            .filter(|size| *size > 16)
            .context(CUT)?;
        for event in section(file, &mut fields).context(CUT)?.0.chunks_exact(size) {
            let (bytes, ids) = event.split_at(size - 16);
            header.add_event(bytes, section(file, &mut Fields(ids)).context(CUT)?.0)?;
        }
        let (start, length) = fields.u64().zip(fields.u64()).context(CUT)?;
        let mut rest = Fields(usize::try_from(start).ok().and_then(|start| file.get(start..)).context(CUT)?);
        // perf writes the length and the sections after the records when it finishes.
        let Some(records) = rest.bytes(length).filter(|records| !records.is_empty()) else {
            header.is_cut = true;
            return Ok((header, rest.0));
        };
        let features = fields.bytes(16).and(fields.u64()).context(CUT)?;
        for number in (0..64).filter(|bit| features >> bit & 1 == 1) {
            match section(file, &mut rest) {
                Some(contents) => header.add_feature(number, contents).unwrap_or_default(),
                None => header.is_cut = true,
            }
        }
        Ok((header, records))
    }

    pub fn add_event(&mut self, bytes: &[u8], ids: &[u8]) -> Result<()> {
        const MAX_IDS: usize = 4 << 20;
        let ids = Vec::from_iter(ids.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let all_ids = self.events.iter().map(|event| event.ids.len()).sum::<usize>() + ids.len();
        ensure!(
            self.events.len() < MAX_EVENTS && all_ids <= MAX_IDS,
            "it has more events than the limit of {MAX_EVENTS}"
        );
        self.events.push(Described { attributes: attributes(bytes), ids });
        Ok(())
    }

    /// `None` if it is damaged. The samples can be read without any of these.
    pub fn add_feature(&mut self, number: u64, mut fields: Fields) -> Option<()> {
        match number {
            feature::BUILD_IDS => {
                while !fields.0.is_empty() {
                    let (_, flags, size) = (fields.u32()?, fields.u16()?, fields.u16()?);
                    self.add_build_id(flags, Fields(fields.bytes(u64::from(size).checked_sub(8)?)?))?;
                }
            }
            feature::HOST => self.host = string(&mut fields),
            feature::RELEASE => self.release = string(&mut fields),
            feature::ARCHITECTURE => self.architecture = string(&mut fields),
            feature::COMMAND => {
                self.command = (0..fields.u32()?).map_while(|_| string(&mut fields)).collect()
            }
            feature::EVENTS => {
                let (count, size) = (fields.u32()?, fields.u32()?);
                let name = |_| {
                    let ids = fields.bytes(size.into()).and(fields.u32())?;
                    string(&mut fields).filter(|_| fields.words(ids.into()).is_some())
                };
                self.names = (0..count).map_while(name).collect();
            }
            feature::CLOCKS => self.clocks = fields.u64().and(fields.u64()).zip(fields.u64()),
            feature::FOLDER => self.is_part_of_folder = true,
            _ => {}
        }
        Some(())
    }

    pub fn add_build_id(&mut self, flags: u16, mut fields: Fields) -> Option<()> {
        let id: [u8; 24] = fields.u32().and(fields.array())?;
        let size = if flags & HAS_BUILD_ID_SIZE == 0 { 20 } else { usize::from(id[20]).min(20) };
        self.build_ids
            .entry(fields.text())
            .or_insert(Some(id[..size].to_vec()))
            .take_if(|known| **known != id[..size]);
        Some(())
    }
}
