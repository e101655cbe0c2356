//! Which fields the records of one event have, as its `perf_event_attr` decides.

use super::attr::{fixed_period, min_period};
use super::fields::Fields;
use callsite_profile::{Architecture, EventId};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

/// The size of each of the fixed-size fields that `sample_type` can select.
const FIELD_SIZE: usize = size_of::<u64>();

/// The parts of a `perf_event_attr` that decoding needs. A field with no comment is a copy of the one of that name.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    /// The event of the profile that the samples belong to.
    pub event: EventId,
    /// The weight of a sample that does not state its own period.
    pub(super) default_period: u64,
    /// The weight of a sample that states a shorter period than the kernel can keep.
    pub(super) min_period: u64,
    sample_type: u64,
    pub(super) read_format: u64,
    pub(super) branch_sample_type: u64,
    pub(super) sample_regs_user: u64,
    sample_id_all: bool,
    pub(super) exclude_kernel: bool,
    pub(super) exclude_callchain_user: bool,
    pub(super) build_id: bool,
    pub inherit: bool,
    /// Whether this is a hardware event with a `precise_ip` above 0.
    pub(super) is_precise: bool,
    /// The architecture that the samples are from, if it is one whose registers callsite can unwind from.
    pub(super) architecture: Option<Architecture>,
    /// Whether the samples are taken only for their branch stacks, and belong to no event of the profile.
    pub(super) is_for_branches: bool,
}

impl Layout {
    pub fn new(event: EventId, attr: &perf_event_attr, architecture: Option<Architecture>) -> Self {
        Self {
            event,
            default_period: fixed_period(attr).unwrap_or(1),
            min_period: min_period(attr),
            sample_type: attr.sample_type,
            read_format: attr.read_format,
            branch_sample_type: attr.branch_sample_type,
            sample_regs_user: attr.sample_regs_user,
            sample_id_all: attr.sample_id_all() != 0,
            exclude_kernel: attr.exclude_kernel() != 0,
            exclude_callchain_user: attr.exclude_callchain_user() != 0,
            build_id: attr.build_id() != 0,
            inherit: attr.inherit() != 0,
            // perf sets `precise_ip` for its software clock too, but a software event has no skid. arm64
            // ignores it.
            is_precise: attr.precise_ip() > 0
                && attr.type_ != sys::PERF_TYPE_SOFTWARE
                && architecture != Some(Architecture::Aarch64),
            architecture,
            is_for_branches: false,
        }
    }

    /// Whether `sample_type` includes this `PERF_SAMPLE_*` field.
    pub fn has(&self, field: u32) -> bool {
        self.sample_type & u64::from(field) != 0
    }

    /// Returns the total size of those of `fields` that the records have.
    fn size_of_fields(&self, fields: &[u32]) -> usize {
        FIELD_SIZE * fields.iter().filter(|field| self.has(**field)).count()
    }

    /// Whether all records have a timestamp, and not only the samples.
    pub fn has_timestamps(&self) -> bool {
        self.sample_id_all && self.has(sys::PERF_SAMPLE_TIME)
    }

    /// Returns the ID of the counter that wrote a sample. All the events of a recording have the ID at the same position,
    /// so any of their layouts can be used to find it.
    pub fn id_in_sample(&self, body: &[u8]) -> Option<u64> {
        let position = if self.has(sys::PERF_SAMPLE_IDENTIFIER) {
            0
        } else if self.has(sys::PERF_SAMPLE_ID) {
            self.size_of_fields(&[
                sys::PERF_SAMPLE_IP,
                sys::PERF_SAMPLE_TID,
                sys::PERF_SAMPLE_TIME,
                sys::PERF_SAMPLE_ADDR,
            ])
        } else {
            return None;
        };
        Fields(body.get(position..)?).u64()
    }

    /// Does the same as `id_in_sample` for any other record.
    pub fn id_in_side_band(&self, body: &[u8]) -> Option<u64> {
        if self.has(sys::PERF_SAMPLE_IDENTIFIER) {
            self.sample_id_field(body, sys::PERF_SAMPLE_IDENTIFIER, &[])
        } else {
            self.sample_id_field(
                body,
                sys::PERF_SAMPLE_ID,
                &[sys::PERF_SAMPLE_STREAM_ID, sys::PERF_SAMPLE_CPU],
            )
        }
    }

    /// Returns the timestamp of a record that is not a sample.
    pub fn time_in_side_band(&self, body: &[u8]) -> Option<u64> {
        let later_fields = [
            sys::PERF_SAMPLE_ID,
            sys::PERF_SAMPLE_STREAM_ID,
            sys::PERF_SAMPLE_CPU,
            sys::PERF_SAMPLE_IDENTIFIER,
        ];
        self.sample_id_field(body, sys::PERF_SAMPLE_TIME, &later_fields)
    }

    /// Reads a field of the `sample_id` structure, which ends every record other than a sample. Its position counts from
    /// the end of the record, so it depends on which of `later_fields` are present.
    fn sample_id_field(&self, body: &[u8], field: u32, later_fields: &[u32]) -> Option<u64> {
        if !self.sample_id_all || !self.has(field) {
            return None;
        }
        let position = body.len().checked_sub(FIELD_SIZE + self.size_of_fields(later_fields))?;
        Fields(&body[position..]).u64()
    }
}
