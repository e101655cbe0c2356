//! The kernel's records, as `perf_event_open(2)` lays them out, to events.

use crate::address::{FileOffset, ProcessAddress};
use crate::arch::{self, Registers};
use crate::capture::{Backing, Event, Identity, Mapping, Sample, Task};
use crate::profile::EventId;
use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;

/// What is needed to read the samples of one open event.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub event: EventId,
    /// `None` if each sample states its own.
    pub period: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub enum Record {
    /// `source` is the ID of the open event that wrote it.
    Event {
        time: u64,
        source: u64,
        event: Event,
    },
    Lost(u64),
    Throttle,
}

pub struct Decoder {
    pub layouts: FxHashMap<u64, Layout>,
    /// The start of the run, on the clock of the records.
    pub origin: u64,
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    fn task(&mut self) -> Option<Task> {
        Some(Task { pid: self.u32()?, tid: self.u32()? })
    }

    fn name(&self) -> &'a [u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }
}

impl Decoder {
    /// `None` for a record that is of no use here.
    pub fn decode(&self, record: &[u8]) -> Option<Record> {
        let mut fields = Fields(record);
        let kind = fields.u32()?;
        let flags = u32::from(u16::from_ne_bytes(fields.array()?));
        fields.bytes(2)?;
        if kind == sys::PERF_RECORD_SAMPLE {
            return self.sample(fields);
        }
        let (_, trailer) = record.split_last_chunk::<16>()?;
        let mut trailer = Fields(trailer);
        let (time, source) = (trailer.u64()?, trailer.u64()?);
        let event = match kind {
            sys::PERF_RECORD_LOST => return fields.u64().and(fields.u64()).map(Record::Lost),
            sys::PERF_RECORD_THROTTLE => return Some(Record::Throttle),
            sys::PERF_RECORD_MMAP2 => Event::Map(mapping(fields, flags)?),
            sys::PERF_RECORD_COMM => {
                let (task, name) = (fields.task()?, String::from_utf8_lossy(fields.name()).into_owned());
                match flags & sys::PERF_RECORD_MISC_COMM_EXEC {
                    0 => Event::Name { task, name },
                    _ => Event::Exec { pid: task.pid, name },
                }
            }
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
                let (pids, tids) = ([fields.u32()?, fields.u32()?], [fields.u32()?, fields.u32()?]);
                let [child, parent] = [0, 1].map(|index| Task { pid: pids[index], tid: tids[index] });
                if kind == sys::PERF_RECORD_FORK { Event::Fork { parent, child } } else { Event::Exit(child) }
            }
            _ => return None,
        };
        Some(Record::Event { time, source, event })
    }

    fn sample(&self, mut fields: Fields) -> Option<Record> {
        let source = fields.u64()?;
        let layout = self.layouts.get(&source)?;
        let (address, task, time) = (ProcessAddress(fields.u64()?), fields.task()?, fields.u64()?);
        let weight = layout.period.or_else(|| fields.u64())?;

        let abi = fields.u64()?;
        let mut registers = Registers::default();
        if abi != u64::from(sys::PERF_SAMPLE_REGS_ABI_NONE) {
            for register in arch::PERF_REGISTERS {
                registers.set(register, Some(fields.u64()?));
            }
        }
        // The record has room for the whole copy, and then says how much of that was filled.
        let room = fields.u64().and_then(|length| fields.bytes(length as usize))?;
        let stack = if room.is_empty() { room } else { room.get(..fields.u64()? as usize)? };

        let sample = Sample {
            task,
            time: time.saturating_sub(self.origin),
            event: layout.event,
            weight,
            address,
            registers: (abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_64)).then_some(registers),
            stack: stack.to_vec(),
            stack_at_limit: stack.len() == room.len(),
        };
        Some(Record::Event { time, source, event: Event::Sample(Box::new(sample)) })
    }
}

fn mapping(mut fields: Fields, flags: u32) -> Option<Mapping> {
    let (task, start, length, offset) = (fields.task()?, fields.u64()?, fields.u64()?, fields.u64()?);
    let identity: [u8; 24] = fields.array()?;
    let identity = match flags & sys::PERF_RECORD_MISC_MMAP_BUILD_ID {
        0 => Identity::Inode(Fields(&identity[8..]).u64()?),
        _ => Identity::BuildId(identity[4..].get(..usize::from(identity[0]))?.to_vec()),
    };
    let _protection_and_flags = fields.u64()?;
    Some(Mapping {
        task,
        range: ProcessAddress(start)..ProcessAddress(start.checked_add(length)?),
        offset: FileOffset(offset),
        backing: Backing::named(fields.name(), identity),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample_record(period: Option<u64>) -> Vec<u8> {
        let mut words = vec![u64::from(sys::PERF_RECORD_SAMPLE), 5, 0x1234, 8 << 32 | 7, 1_500];
        words.extend(period);
        words.push(sys::PERF_SAMPLE_REGS_ABI_64.into());
        words.extend(100..117);
        words.extend([16, 0xaa, 0xbb, 8]);
        words.iter().flat_map(|word| word.to_ne_bytes()).collect()
    }

    fn decoder(period: Option<u64>) -> Decoder {
        Decoder { layouts: [(5, Layout { event: EventId(1), period })].into_iter().collect(), origin: 1_000 }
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
            assert_eq!((sample.stack, sample.stack_at_limit), (0xaa_u64.to_ne_bytes().to_vec(), false));
            let registers = sample.registers.unwrap();
            assert_eq!(registers.get(arch::STACK_POINTER), Some(107));
            assert_eq!(registers.get(arch::INSTRUCTION_POINTER), Some(108));
        }
    }

    #[test]
    fn a_cut_record_is_no_sample() {
        let record = sample_record(None);
        assert!((0..record.len()).all(|length| decoder(Some(1)).decode(&record[..length]).is_none()));
    }
}
