//! Turning the kernel's records into events. `perf_event_open(2)` describes the layout of each type of record.

use super::fields::Fields;
use super::layout::Layout;
use super::sample::{self, CounterValues, StackInRecord};
use crate::events::{Backing, Event, Identity, KERNEL_PID, Mapping, StackCopy, Task};
use bytes::Bytes;
use callsite_profile::address::{FileOffset, ProcessAddress};
use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;

/// perf sets this flag on its count of the samples that `perf record --filter` left out on purpose.
const PERF_RECORD_MISC_LOST_SAMPLES_BPF: u32 = 1 << 15;

#[derive(Debug, PartialEq)]
pub enum Record {
    Event {
        /// The record's own timestamp, on the clock that the event was opened with.
        time: u64,
        /// The ID of the counter that wrote the record, or 0 if it has none.
        id: u64,
        event: Event,
        counter_values: CounterValues,
    },
    /// A `PERF_RECORD_LOST`: this many records were lost because the buffer was full.
    Lost(u64),
    /// A `PERF_RECORD_LOST_SAMPLES` without a timestamp. perf 6.0 and later write one at the end for each counter, with
    /// all that the counter lost to a full buffer.
    LostTotal(u64),
    /// A `PERF_RECORD_LOST_SAMPLES` from the kernel: the hardware could not deliver this many samples.
    Dropped(u64),
    /// A `PERF_RECORD_THROTTLE`: the kernel paused the event because it sampled too often.
    Throttle,
}

pub struct Decoder {
    /// The layout of each counter's records, by the counter's ID.
    pub layouts: FxHashMap<u64, Layout>,
    /// The layout of a record without a known ID, such as one that perf synthesized.
    pub default_layout: Layout,
    /// Whether there is only one event, so that a sample with an unknown ID must belong to it.
    pub has_one_event: bool,
    /// The timestamp at which the run started. The times of samples count from it.
    pub start_time: u64,
    /// The `perf.data` file that is being read, if any. A stack inside these bytes is shared instead of copied.
    pub file: Bytes,
}

impl Decoder {
    /// Decodes one record, header included. Returns `None` if it is damaged, or of a type that callsite does not use.
    pub fn decode(&self, record: &[u8]) -> Option<Record> {
        self.decode_with(record, |stack| StackCopy::Contiguous(self.share_or_copy(stack.bytes)))
    }

    /// Does the same as `decode`, but `keep_stack` makes the copy of a sample's stack that outlives the record.
    pub(super) fn decode_with(
        &self,
        record: &[u8],
        keep_stack: impl FnOnce(StackInRecord) -> StackCopy,
    ) -> Option<Record> {
        let mut body = Fields(record);
        let header = body.record_header()?;
        if header.type_ == sys::PERF_RECORD_SAMPLE {
            self.decode_sample(header.misc.into(), body, keep_stack)
        } else {
            self.decode_side_band(header.type_, header.misc.into(), body)
        }
    }

    fn decode_sample(
        &self,
        misc: u32,
        body: Fields,
        keep_stack: impl FnOnce(StackInRecord) -> StackCopy,
    ) -> Option<Record> {
        let id = self.default_layout.id_in_sample(body.0).unwrap_or(0);
        let layout = match self.layouts.get(&id) {
            Some(layout) => layout,
            None if self.has_one_event || id == 0 => &self.default_layout,
            None => return None,
        };
        let is_in_kernel = misc & sys::PERF_RECORD_MISC_CPUMODE_MASK != sys::PERF_RECORD_MISC_USER;
        let (mut sample, counter_values) = sample::parse(layout, body, is_in_kernel, keep_stack)?;
        let time = sample.time;
        sample.time = time.saturating_sub(self.start_time);
        let event = if layout.is_for_branches {
            Event::Branches(sample.branches?)
        } else {
            Event::Sample(sample.into())
        };
        Some(Record::Event { time, id, event, counter_values })
    }

    fn share_or_copy(&self, stack: &[u8]) -> Bytes {
        if self.file.as_ptr_range().contains(&stack.as_ptr()) {
            self.file.slice_ref(stack)
        } else {
            Bytes::copy_from_slice(stack)
        }
    }

    fn decode_side_band(&self, type_: u32, misc: u32, mut body: Fields) -> Option<Record> {
        let id = self.default_layout.id_in_side_band(body.0).unwrap_or(0);
        let layout = self.layouts.get(&id).unwrap_or(&self.default_layout);
        let time = layout.time_in_side_band(body.0).unwrap_or(0);
        let event = match type_ {
            sys::PERF_RECORD_LOST => {
                let (_id, lost) = (body.u64()?, body.u64()?);
                return Some(Record::Lost(lost));
            }
            sys::PERF_RECORD_LOST_SAMPLES if misc & PERF_RECORD_MISC_LOST_SAMPLES_BPF == 0 => {
                let lost = body.u64()?;
                return Some(if time == 0 { Record::LostTotal(lost) } else { Record::Dropped(lost) });
            }
            sys::PERF_RECORD_THROTTLE => return Some(Record::Throttle),
            sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 if misc & sys::PERF_RECORD_MISC_MMAP_DATA == 0 => {
                Event::Map(read_mapping(type_, misc, body, layout)?)
            }
            sys::PERF_RECORD_COMM => {
                let (task, name) = (body.task()?, body.text());
                if misc & sys::PERF_RECORD_MISC_COMM_EXEC == 0 {
                    Event::Name { task, name }
                } else {
                    Event::Exec { pid: task.pid, name }
                }
            }
            // perf synthesizes such a fork for each process that was already running. The process must not inherit its
            // parent's mappings, because perf lists its own next.
            sys::PERF_RECORD_FORK if misc & sys::PERF_RECORD_MISC_FORK_EXEC != 0 => return None,
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
                let (pid, ppid, tid, ptid) = (body.u32()?, body.u32()?, body.u32()?, body.u32()?);
                if type_ == sys::PERF_RECORD_FORK {
                    Event::Fork { parent: Task { pid: ppid, tid: ptid }, child: Task { pid, tid } }
                } else {
                    Event::Exit(Task { pid, tid })
                }
            }
            _ => return None,
        };
        Some(Record::Event { time, id, event, counter_values: Vec::new() })
    }
}

/// Reads the body of a `PERF_RECORD_MMAP` or a `PERF_RECORD_MMAP2`.
fn read_mapping(type_: u32, misc: u32, mut body: Fields, layout: &Layout) -> Option<Mapping> {
    let (task, addr, len, pgoff) = (body.task()?, body.u64()?, body.u64()?, body.u64()?);
    let mut identity = Identity::Unknown;
    if type_ == sys::PERF_RECORD_MMAP2 {
        identity = read_file_identity(misc, &mut body, layout)?;
        let (_prot, _flags) = (body.u32()?, body.u32()?);
    }
    let range = ProcessAddress(addr)..ProcessAddress(addr.saturating_add(len));
    if task.pid != KERNEL_PID {
        let backing = Backing::named(body.c_string(), identity);
        return Some(Mapping { task, range, offset: FileOffset(pgoff), backing, replaces: Vec::new() });
    }
    // perf names the kernel `[kernel.kallsyms]` followed by a symbol such as `_text`, and puts that symbol's address in
    // `pgoff`. A kernel module's name has no such symbol.
    let filename = body.text();
    let (name, symbol) = filename.split_at(filename.find(']').map_or(filename.len(), |end| end + 1));
    let anchor = (!symbol.is_empty()).then(|| symbol.to_owned());
    let offset = FileOffset(if anchor.is_some() { addr.wrapping_sub(pgoff) } else { 0 });
    let build_id = if let Identity::BuildId(id) = identity { Some(id) } else { None };
    Some(Mapping {
        task,
        range,
        offset,
        backing: Backing::Kernel { name: name.to_owned(), anchor, build_id },
        replaces: Vec::new(),
    })
}

/// Reads the union in a `PERF_RECORD_MMAP2`, which holds either a build ID or a device and an inode.
fn read_file_identity(misc: u32, body: &mut Fields, layout: &Layout) -> Option<Identity> {
    const UNION_SIZE: u64 = 24;
    let union = Fields(body.bytes(UNION_SIZE)?);
    if misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
        let mut fields = union;
        let [build_id_size, _, _, _] = fields.array()?;
        // Some kernels leave the flag set for an event that did not ask for build IDs. The size is then really the major
        // number of a device, so only the usual sizes are believed.
        let plausible_sizes = if layout.build_id { 1..=20 } else { 16..=20 };
        if plausible_sizes.contains(&build_id_size) {
            return Some(Identity::BuildId(fields.bytes(build_id_size.into())?.to_vec()));
        }
    }
    let mut fields = union;
    let (_maj, _min, ino, ino_generation) = (fields.u32()?, fields.u32()?, fields.u64()?, fields.u64()?);
    Some(Identity::Inode(ino, ino_generation as u32))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::perf_events::{attr, catalogue};
    use crate::sources::settings::Rate;
    use callsite_binary::arch;
    use callsite_profile::Architecture;
    use callsite_profile::EventId;

    /// Builds a sample of thread 8 in process 7 at the time 1,500. Half of its stack copy of 16 bytes is filled.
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
        words.extend(100..118);
        words.extend([16, 0xaa, 0xbb, 8]);
        words.iter().flat_map(|word| word.to_ne_bytes()).collect()
    }

    fn decoder(period: Option<u64>) -> Decoder {
        let rate = period.map_or(Rate::Frequency(999), Rate::Period);
        let mut attr = attr::sampling(&catalogue::find("page-faults").unwrap(), rate, 16);
        attr.sample_regs_user = arch::of(Architecture::X86_64).perf_register_mask();
        let layout = Layout::new(EventId(1), &attr, Some(Architecture::X86_64));
        Decoder {
            layouts: [(5, layout)].into_iter().collect(),
            default_layout: layout,
            has_one_event: false,
            start_time: 1_000,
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
                (sample.stack.clone(), sample.stack_at_limit),
                (StackCopy::Contiguous(0xaa_u64.to_ne_bytes().to_vec().into()), false)
            );
            let registers = sample.registers.unwrap();
            assert_eq!(registers.stack_pointer(), Some(107));
            assert_eq!(registers.instruction_pointer(), Some(108));
        }
    }

    fn record(type_: u32, misc: u32, words: &[u64]) -> Vec<u8> {
        let header = u64::from(type_) | u64::from(misc) << 32;
        [header].iter().chain(words).flat_map(|word| word.to_ne_bytes()).collect()
    }

    #[test]
    fn the_kinds_of_loss_are_told_apart() {
        let lost = |misc, time| {
            decoder(None).decode(&record(sys::PERF_RECORD_LOST_SAMPLES, misc, &[70, 1, time, 5]))
        };
        assert_eq!(
            [lost(0, 9), lost(0, 0), lost(PERF_RECORD_MISC_LOST_SAMPLES_BPF, 0)],
            [Some(Record::Dropped(70)), Some(Record::LostTotal(70)), None]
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
    fn a_truncated_record_is_not_a_sample() {
        let record = sample_record(None);
        assert!((0..record.len()).all(|length| decoder(Some(1)).decode(&record[..length]).is_none()));
    }
}
