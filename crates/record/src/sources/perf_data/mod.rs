//! Reading a `perf.data` file, in file mode or pipe mode, as the same events that a live recording gives.
//!
//! Records are read in place, no size in the file is trusted, and a truncated file gives the samples that it has.

mod build_ids;
mod event_kinds;
mod features;
mod header;
mod records;
mod replay;

use super::perf_events::{Decoder, Layout, Record};
use crate::events::Event;
use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use callsite_binary::arch;
use callsite_profile::text::units::count;
use callsite_profile::{Architecture, EventId, EventKind, Losses, Metadata, Table, Usage};
use header::{FileAttr, Header};
use perf_event_open_sys::bindings as sys;
use records::PERF_RECORD_FINISHED_ROUND;
use replay::Replay;
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::ops::Range;
use std::time::SystemTime;

const MAGIC: &[u8] = b"PERFILE2";
const BIG_ENDIAN_MAGIC: &[u8] = b"2ELIFREP";
const VERSION_1_MAGIC: &[u8] = b"PERFFILE";

/// Whether these bytes start as a `perf.data` file does, even one of a kind that callsite cannot read.
pub fn is_perf_data(bytes: &[u8]) -> bool {
    [MAGIC, BIG_ENDIAN_MAGIC, VERSION_1_MAGIC].iter().any(|magic| bytes.starts_with(magic))
}

/// A `perf.data` file whose header has been read.
pub struct PerfData<'a> {
    header: Header,
    /// The data section, which holds the records.
    data: &'a [u8],
    decoder: Decoder,
    pub metadata: Metadata,
    /// The architecture of the machine that wrote the file, if it is one that callsite knows.
    pub architecture: Option<Architecture>,
    /// Whether this machine wrote the file, as far as its host name and architecture tell.
    pub is_from_here: bool,
    /// Whether the file is from this machine and names the release of the running kernel. This stands in for the build
    /// IDs of the kernel and the vDSO, which a file lacks if it is compressed or in pipe mode.
    has_same_kernel_release: bool,
    /// The time from the creation of the file to its last modification.
    written: Range<SystemTime>,
    last_mapped: OnceCell<build_ids::LastMapped>,
}

impl<'a> PerfData<'a> {
    /// Reads the header. `written` is the time from the creation of the file to its last modification.
    pub fn open(bytes: &'a Bytes, written: Range<SystemTime>) -> Result<Self> {
        ensure!(
            bytes.starts_with(MAGIC),
            "it is from a big-endian machine or from a perf older than 3.4, and callsite reads neither"
        );
        let (mut header, data) = Header::read(bytes)?;
        ensure!(
            !header.features.is_dir_format,
            "it is part of a folder from `perf record --threads`. Record without that option"
        );
        let is_pipe_mode = header.attrs.is_empty();
        let pipe_result = if is_pipe_mode { header.read_pipe_records(data) } else { Ok(()) };
        let (events, event_ids) = event_kinds::event_kinds(&header);
        // Damage is fatal only if it comes before the events. Otherwise `read` reports it as a warning.
        if events.is_empty() {
            pipe_result?;
            bail!("it names no event");
        }

        let features = &header.features;
        let uname = nix::sys::utsname::uname()?;
        let architecture =
            features.arch.as_deref().map_or_else(|| guess_architecture(&header.attrs), architecture_named);
        let is_from_here = architecture == Some(arch::HOST)
            && features.hostname.as_deref().is_none_or(|name| uname.nodename() == name);
        let has_same_kernel_release =
            is_from_here && features.os_release.as_deref().is_some_and(|release| uname.release() == release);
        Ok(Self {
            decoder: decoder(bytes, &header.attrs, &event_ids, architecture),
            architecture,
            metadata: metadata(&header, events),
            header,
            data,
            is_from_here,
            has_same_kernel_release,
            written,
            last_mapped: OnceCell::new(),
        })
    }

    /// Passes every event to `emit`, in order. Returns the time of the first sample in nanoseconds since the Unix epoch,
    /// if the file relates its clock to the time of day.
    pub fn read(&self, mut emit: impl FnMut(Event)) -> Option<u64> {
        let mut replay = Replay::new(self, &mut emit);
        let (mut lost, mut lost_totals, mut dropped) = (0_u64, 0_u64, 0_u64);
        let (mut throttles, mut damaged_samples) = (0, 0);
        let result = records::for_each(self.data, |record| {
            match self.decoder.decode(record.bytes) {
                Some(Record::Event { time, event, counter_values, .. }) => {
                    replay.push(time, event, counter_values)
                }
                Some(Record::Lost(count)) => lost = lost.saturating_add(count),
                Some(Record::LostTotal(count)) => lost_totals = lost_totals.saturating_add(count),
                Some(Record::Dropped(count)) => dropped = dropped.saturating_add(count),
                Some(Record::Throttle) => throttles += 1,
                None if record.type_ == PERF_RECORD_FINISHED_ROUND => replay.finish_round(),
                None if record.type_ == sys::PERF_RECORD_SAMPLE => damaged_samples += 1,
                None => {}
            }
            Ok(())
        });
        let sample_times = replay.finish();

        // `lost` and `lost_totals` count the same samples, and either of them can be incomplete.
        let samples = lost.max(lost_totals).saturating_add(dropped);
        emit(Event::Losses(Losses { samples, throttles, ..Losses::default() }));
        let wall_nanoseconds = sample_times.map_or(0, |times| times.last - times.first);
        emit(Event::Usage(Usage { wall_nanoseconds, ..Usage::default() }));

        let damage = match result {
            Err(error) => Some(error.to_string()),
            Ok(()) if self.header.is_truncated => {
                Some("it is cut short, or perf did not finish it".to_owned())
            }
            Ok(()) => None,
        };
        if let Some(damage) = damage {
            emit(Event::Note(format!(
                "The perf.data file is incomplete: {damage}. The profile has only the samples before that point."
            )));
        }
        if damaged_samples > 0 {
            let samples = count(damaged_samples, "damaged sample");
            emit(Event::Note(format!("callsite skipped {samples} in the perf.data file.")));
        }

        let clock = self.header.features.clock_data?;
        clock.wall_clock_ns.checked_add(sample_times?.first)?.checked_sub(clock.clockid_time_ns)
    }
}

/// The architecture that `uname -m` has this name for.
fn architecture_named(name: &str) -> Option<Architecture> {
    match name {
        "x86_64" => Some(Architecture::X86_64),
        "aarch64" | "arm64" => Some(Architecture::Aarch64),
        _ => None,
    }
}

/// A file that perf did not finish names no architecture. On arm64, perf asks for all of its 33 registers, or
/// for the link register alone.
fn guess_architecture(attrs: &[FileAttr]) -> Option<Architecture> {
    let all = arch::of(Architecture::Aarch64).perf_register_mask();
    Some(match attrs.iter().map(|each| each.attr.sample_regs_user).max() {
        Some(mask) if mask & all == all || mask == 1 << arch::aarch64::registers::LINK_REGISTER => {
            Architecture::Aarch64
        }
        Some(1..) => Architecture::X86_64,
        _ => arch::HOST,
    })
}

/// `event_ids` has the profile's event for each of `attrs`, which must not be empty.
fn decoder(
    file: &Bytes,
    attrs: &[FileAttr],
    event_ids: &[Option<EventId>],
    architecture: Option<Architecture>,
) -> Decoder {
    let layout =
        |index: usize| Layout::new(event_ids[index].unwrap_or_default(), &attrs[index].attr, architecture);
    let mut layouts = FxHashMap::default();
    for (index, FileAttr { ids, .. }) in attrs.iter().enumerate() {
        layouts.extend(ids.iter().map(|id| (*id, layout(index))));
    }
    Decoder {
        layouts,
        default_layout: layout(0),
        has_one_event: attrs.len() == 1,
        start_time: 0,
        file: file.clone(),
    }
}

fn metadata(header: &Header, events: Table<EventId, EventKind>) -> Metadata {
    // If perf's command line has `--`, the program's own command follows it.
    let cmdline = &header.features.cmdline;
    let command_start = cmdline.iter().position(|word| word == "--").map_or(0, |dashes| dashes + 1);
    let attrs = || header.attrs.iter().map(|file_attr| &file_attr.attr);
    Metadata {
        command: cmdline[command_start..].to_vec(),
        events,
        stack_size: attrs().map(|attr| attr.sample_stack_user).max().unwrap_or(0),
        format: Some("perf.data".to_owned()),
        lacks_times: attrs().any(|attr| attr.sample_type & u64::from(sys::PERF_SAMPLE_TIME) == 0),
        ..Metadata::default()
    }
}
