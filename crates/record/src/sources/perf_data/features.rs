//! The feature sections of a `perf.data` file, which describe the machine, the command and the binaries.

use crate::sources::perf_events::{Fields, RECORD_HEADER_SIZE};
use rustc_hash::FxHashMap;

// These are the numbers of the features that callsite reads, from perf's `tools/perf/util/header.h`.
const HEADER_BUILD_ID: u64 = 2;
const HEADER_HOSTNAME: u64 = 3;
const HEADER_OSRELEASE: u64 = 4;
const HEADER_ARCH: u64 = 6;
const HEADER_CMDLINE: u64 = 11;
const HEADER_EVENT_DESC: u64 = 12;
const HEADER_DIR_FORMAT: u64 = 24;
const HEADER_CLOCK_DATA: u64 = 29;

/// This flag says that a build ID record states the size of its ID. Without it, the ID has the maximum size.
const PERF_RECORD_MISC_BUILD_ID_SIZE: u16 = 1 << 15;
const MAX_BUILD_ID_SIZE: usize = 20;

/// What the feature sections say. Each of them is optional.
#[derive(Default)]
pub struct Features {
    /// The build ID of each path. It is `None` if the file lists different IDs for that path.
    build_ids: FxHashMap<String, Option<Vec<u8>>>,
    pub hostname: Option<String>,
    /// The kernel's release, as `uname -r` prints it.
    pub os_release: Option<String>,
    pub arch: Option<String>,
    /// The command line of perf itself.
    pub cmdline: Vec<String>,
    /// The names of the events, in the order of their attributes.
    pub event_names: Vec<String>,
    /// Whether this is the header file in a folder that `perf record --threads` wrote.
    pub is_dir_format: bool,
    pub clock_data: Option<ClockData>,
}

/// One moment on two clocks, which relates the timestamps of the records to the time of day.
#[derive(Clone, Copy)]
pub struct ClockData {
    /// Nanoseconds since the Unix epoch.
    pub wall_clock_ns: u64,
    /// Nanoseconds on the clock of the records.
    pub clockid_time_ns: u64,
}

/// Reads a `perf_header_string`, which is a length and that many bytes, padded with NULs.
fn read_string(fields: &mut Fields) -> Option<String> {
    let length = fields.u32()?;
    Some(Fields(fields.bytes(length.into())?).text())
}

impl Features {
    /// Reads one feature section. The samples can be read without any of them, so of a damaged one, the part before the
    /// damage is kept.
    pub fn add(&mut self, feature: u64, section: Fields) {
        if self.read_section(feature, section).is_none() {
            log::debug!("the section of feature {feature} in the perf.data file is damaged");
        }
    }

    /// Reads the body of a `PERF_RECORD_HEADER_BUILD_ID`, which a file in pipe mode has in place of the feature section.
    pub fn add_build_id_record(&mut self, misc: u16, body: Fields) {
        if self.read_build_id(misc, body).is_none() {
            log::debug!("a build ID record in the perf.data file is damaged");
        }
    }

    /// Returns the build ID of a path, if the file lists exactly one.
    pub fn build_id(&self, path: &str) -> Option<&[u8]> {
        self.build_ids.get(path)?.as_deref()
    }

    fn read_section(&mut self, feature: u64, mut fields: Fields) -> Option<()> {
        match feature {
            HEADER_BUILD_ID => {
                while !fields.0.is_empty() {
                    let header = fields.record_header()?;
                    let body_size = u64::from(header.size).checked_sub(RECORD_HEADER_SIZE as u64)?;
                    self.read_build_id(header.misc, Fields(fields.bytes(body_size)?))?;
                }
            }
            HEADER_HOSTNAME => self.hostname = Some(read_string(&mut fields)?),
            HEADER_OSRELEASE => self.os_release = Some(read_string(&mut fields)?),
            HEADER_ARCH => self.arch = Some(read_string(&mut fields)?),
            HEADER_CMDLINE => {
                let count = fields.u32()?;
                self.cmdline.clear();
                for _ in 0..count {
                    self.cmdline.push(read_string(&mut fields)?);
                }
            }
            HEADER_EVENT_DESC => {
                let (count, attr_size) = (fields.u32()?, fields.u32()?);
                self.event_names.clear();
                for _ in 0..count {
                    fields.skip(attr_size.into())?;
                    let id_count = fields.u32()?;
                    let name = read_string(&mut fields)?;
                    let _ids = fields.u64s(id_count.into())?;
                    self.event_names.push(name);
                }
            }
            HEADER_DIR_FORMAT => self.is_dir_format = true,
            HEADER_CLOCK_DATA => {
                let (_version, _clockid) = (fields.u32()?, fields.u32()?);
                self.clock_data =
                    Some(ClockData { wall_clock_ns: fields.u64()?, clockid_time_ns: fields.u64()? });
            }
            _ => {}
        }
        Some(())
    }

    /// Reads what follows the header of a `perf_record_header_build_id`.
    fn read_build_id(&mut self, misc: u16, mut fields: Fields) -> Option<()> {
        let _pid = fields.u32()?;
        let data: [u8; MAX_BUILD_ID_SIZE] = fields.array()?;
        let [stated_size, _, _, _] = fields.array()?;
        let has_size = misc & PERF_RECORD_MISC_BUILD_ID_SIZE != 0;
        let id = if has_size { &data[..usize::from(stated_size).min(MAX_BUILD_ID_SIZE)] } else { &data };
        let known = self.build_ids.entry(fields.text()).or_insert_with(|| Some(id.to_vec()));
        if known.as_deref() != Some(id) {
            *known = None;
        }
        Some(())
    }
}
