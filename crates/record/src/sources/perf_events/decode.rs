//! The kernel's records, as `perf_event_open(2)` lays them out, to events.

use super::fields::Fields;
use super::layout::{Layout, Readings};
use crate::events::{Backing, Event, Identity, KERNEL_PID, Mapping, Task};
use bytes::Bytes;
use callsite_profile::address::{FileOffset, ProcessAddress};
use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;

/// Marks a count of the samples that `perf record --filter` left out on purpose.
const FILTERED_OUT: u32 = 1 << 15;

#[derive(Debug, PartialEq)]
pub enum Record {
    /// `source` is the ID of the open event that wrote it.
    Event {
        time: u64,
        source: u64,
        event: Event,
        readings: Readings,
    },
    /// Records that found the ring full.
    Lost(u64),
    /// The same for one counter's whole run, which perf 6.0 and later write at the end.
    LostInAll(u64),
    /// Samples that the hardware could not deliver.
    Dropped(u64),
    Throttle,
}

pub struct Decoder {
    pub layouts: FxHashMap<u64, Layout>,
    /// For a record with no known ID, such as one that perf made up.
    pub first: Layout,
    /// Whether there is no other event that a sample could be of.
    pub is_only: bool,
    /// The start of the run, on the clock of the records.
    pub origin: u64,
    /// Records that lie in these bytes stay there, so their stacks need no copy.
    pub file: Bytes,
}

impl Decoder {
    fn kept(&self, stack: &[u8]) -> Bytes {
        match self.file.as_ptr_range().contains(&stack.as_ptr()) {
            true => self.file.slice_ref(stack),
            false => Bytes::copy_from_slice(stack),
        }
    }

    /// `None` for a record that is of no use here.
    pub fn decode(&self, record: &[u8]) -> Option<Record> {
        let mut fields = Fields(record);
        let (kind, flags, _size) = (fields.u32()?, u32::from(fields.u16()?), fields.u16()?);
        let source = self.first.source(fields.0, kind == sys::PERF_RECORD_SAMPLE).unwrap_or(0);
        let layout = self.layouts.get(&source);
        if kind == sys::PERF_RECORD_SAMPLE {
            let layout = layout.or((self.is_only || source == 0).then_some(&self.first))?;
            let is_in_kernel = flags & sys::PERF_RECORD_MISC_CPUMODE_MASK != sys::PERF_RECORD_MISC_USER;
            let (mut sample, readings) = layout.sample(fields, is_in_kernel, |stack| self.kept(stack))?;
            let time = sample.time;
            sample.time = time.saturating_sub(self.origin);
            return Some(Record::Event { time, source, event: Event::Sample(Box::new(sample)), readings });
        }
        let layout = layout.unwrap_or(&self.first);
        let time = layout.time(fields.0).unwrap_or(0);
        let event = match kind {
            sys::PERF_RECORD_LOST => return fields.u64().and(fields.u64()).map(Record::Lost),
            sys::PERF_RECORD_LOST_SAMPLES if flags & FILTERED_OUT == 0 => {
                return fields.u64().map(if time == 0 { Record::LostInAll } else { Record::Dropped });
            }
            sys::PERF_RECORD_THROTTLE => return Some(Record::Throttle),
            sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2
                if flags & sys::PERF_RECORD_MISC_MMAP_DATA == 0 =>
            {
                Event::Map(mapping(fields, flags, kind == sys::PERF_RECORD_MMAP2, layout)?)
            }
            sys::PERF_RECORD_COMM => {
                let (task, name) = (fields.task()?, fields.text());
                match flags & sys::PERF_RECORD_MISC_COMM_EXEC {
                    0 => Event::Name { task, name },
                    _ => Event::Exec { pid: task.pid, name },
                }
            }
            // perf makes one up for each process that was already there, and then lists its own mappings.
            sys::PERF_RECORD_FORK if flags & sys::PERF_RECORD_MISC_FORK_EXEC != 0 => return None,
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
                let (pids, tids) = ([fields.u32()?, fields.u32()?], [fields.u32()?, fields.u32()?]);
                let [child, parent] = [0, 1].map(|index| Task { pid: pids[index], tid: tids[index] });
                if kind == sys::PERF_RECORD_FORK { Event::Fork { parent, child } } else { Event::Exit(child) }
            }
            _ => return None,
        };
        Some(Record::Event { time, source, event, readings: Vec::new() })
    }
}

fn mapping(mut fields: Fields, flags: u32, has_identity: bool, layout: &Layout) -> Option<Mapping> {
    let (task, start, length, mut offset) = (fields.task()?, fields.u64()?, fields.u64()?, fields.u64()?);
    let mut identity = Identity::Unknown;
    if has_identity {
        let bytes: [u8; 32] = fields.array()?;
        // Some kernels leave the flag set for an event that did not ask, and the length is then a device's number.
        let lengths = if layout.has_build_ids { 1..=20 } else { 16..=20 };
        identity = match flags & sys::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 && lengths.contains(&bytes[0]) {
            true => Identity::BuildId(bytes[4..][..usize::from(bytes[0])].to_vec()),
            false => Identity::Inode(Fields(&bytes[8..]).u64()?, Fields(&bytes[16..]).u32()?),
        };
    }
    let backing = if task.pid == KERNEL_PID {
        // The kernel is `[kernel.kallsyms]_text`, with the address of that symbol as its offset.
        let text = fields.text();
        let (name, anchor) = text.split_at(text.find(']').map_or(text.len(), |end| end + 1));
        offset = if anchor.is_empty() { 0 } else { start.wrapping_sub(offset) };
        let build_id = if let Identity::BuildId(id) = identity { Some(id) } else { None };
        Backing::Kernel {
            name: name.to_owned(),
            anchor: (!anchor.is_empty()).then(|| anchor.to_owned()),
            build_id,
        }
    } else {
        Backing::named(fields.name(), identity)
    };
    let range = ProcessAddress(start)..ProcessAddress(start.saturating_add(length));
    Some(Mapping { task, range, offset: FileOffset(offset), backing })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::perf_events::{catalogue, counter};
    use crate::sources::settings::Rate;
    use callsite_binary::arch;
    use callsite_profile::EventId;

    fn sample_record(period: Option<u64>) -> Vec<u8> {
        let mut words = vec![
            u64::from(sys::PERF_RECORD_SAMPLE) | u64::from(sys::PERF_RECORD_MISC_USER) << 32,
            5,
            0x1234,
            8 << 32 | 7,
            1_500,
        ];
        words.extend(period);
        words.extend([0, sys::PERF_SAMPLE_REGS_ABI_64.into()]);
        words.extend(100..117);
        words.extend([16, 0xaa, 0xbb, 8]);
        words.iter().flat_map(|word| word.to_ne_bytes()).collect()
    }

    fn decoder(period: Option<u64>) -> Decoder {
        let rate = period.map_or(Rate::Frequency(999), Rate::Period);
        let first = Layout::new(
            EventId(1),
            &counter::sampling(&catalogue::named("page-faults").unwrap(), rate, 16),
            true,
        );
        Decoder {
            layouts: [(5, first)].into_iter().collect(),
            first,
            is_only: false,
            origin: 1_000,
            file: Bytes::new(),
        }
    }

    #[test]
    fn a_sample_weighs_its_period_and_keeps_only_the_filled_stack() {
        for (fixed, stated) in [(Some(188), None), (None, Some(188))] {
            let Some(Record::Event { event: Event::Sample(sample), .. }) =
                decoder(fixed).decode(&sample_record(stated))
            else {
                panic!("no sample")
            };
            assert_eq!((sample.weight, sample.time, sample.task), (188, 500, Task { pid: 7, tid: 8 }));
            assert_eq!(
                (sample.stack.to_vec(), sample.stack_at_limit),
                (0xaa_u64.to_ne_bytes().to_vec(), false)
            );
            let registers = sample.registers.unwrap();
            assert_eq!(registers.get(arch::STACK_POINTER), Some(107));
            assert_eq!(registers.get(arch::INSTRUCTION_POINTER), Some(108));
        }
    }

    fn record(kind: u32, flags: u32, words: &[u64]) -> Vec<u8> {
        let header = u64::from(kind) | u64::from(flags) << 32;
        [header].iter().chain(words).flat_map(|word| word.to_ne_bytes()).collect()
    }

    #[test]
    fn the_kinds_of_loss_are_told_apart() {
        let lost = |flags, time| {
            decoder(None).decode(&record(sys::PERF_RECORD_LOST_SAMPLES, flags, &[70, 1, time, 5]))
        };
        assert_eq!(
            [lost(0, 9), lost(0, 0), lost(FILTERED_OUT, 0)],
            [Some(Record::Dropped(70)), Some(Record::LostInAll(70)), None]
        );
    }

    #[test]
    fn a_device_is_not_taken_for_a_build_id() {
        for major in [8, 254] {
            let words = [
                1,
                0x1000,
                0x1000,
                0,
                1 << 32 | major,
                77,
                3,
                0,
                u64::from_le_bytes(*b"/a\0\0\0\0\0\0"),
                1,
                9,
                5,
            ];
            let decoded = decoder(None).decode(&record(
                sys::PERF_RECORD_MMAP2,
                sys::PERF_RECORD_MISC_MMAP_BUILD_ID,
                &words,
            ));
            let Some(Record::Event { event: Event::Map(mapping), .. }) = decoded else {
                panic!("no mapping")
            };
            assert_eq!(
                mapping.backing,
                Backing::File { path: "/a".into(), identity: Identity::Inode(77, 3) }
            );
        }
    }

    #[test]
    fn a_cut_record_is_no_sample() {
        let record = sample_record(None);
        assert!((0..record.len()).all(|length| decoder(Some(1)).decode(&record[..length]).is_none()));
    }
}
