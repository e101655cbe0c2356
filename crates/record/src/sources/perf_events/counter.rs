//! One open perf event, and the attributes of the three kinds that a recording uses.

use super::catalogue::Selector;
use crate::sources::settings::Rate;
use callsite_binary::arch;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use perf_event_open_sys::ioctls;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

/// What the kernel writes at the end of every record, and at the start of a sample.
const COMMON_FIELDS: u64 =
    (sys::PERF_SAMPLE_IDENTIFIER | sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME) as u64;

const LOST: u64 = sys::PERF_FORMAT_LOST as u64;

fn attributes(kind: u32, config: u64) -> perf_event_attr {
    let mut attributes = perf_event_attr {
        type_: kind,
        size: size_of::<perf_event_attr>() as u32,
        config,
        sample_type: COMMON_FIELDS,
        read_format: (sys::PERF_FORMAT_TOTAL_TIME_RUNNING | sys::PERF_FORMAT_LOST).into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attributes.set_disabled(1);
    // An ordinary user may sample nothing else. Root gets the same, so that profiles compare.
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes.set_sample_id_all(1);
    attributes.set_use_clockid(1);
    attributes
}

fn dummy() -> perf_event_attr {
    attributes(sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_DUMMY.into())
}

/// An event that writes nothing, and owns a ring for others to write to.
pub fn ring_owner(wake_after_bytes: u32) -> perf_event_attr {
    let mut attributes = dummy();
    attributes.set_watermark(1);
    attributes.wakeup_watermark = wake_after_bytes;
    attributes
}

/// An event that reports mappings, threads and processes.
pub fn side_band() -> perf_event_attr {
    let mut attributes = dummy();
    attributes.set_inherit(1);
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_build_id(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_task(1);
    attributes
}

pub fn sampling(event: &Selector, rate: Rate, stack_size: u32) -> perf_event_attr {
    let mut attributes = attributes(event.kind, event.config);
    attributes.set_inherit(1);
    attributes.sample_type |=
        (sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER) as u64;
    // Where Go has switched stacks, only frame pointers lead back to the goroutine's.
    attributes.sample_type |= sys::PERF_SAMPLE_CALLCHAIN as u64;
    attributes.set_exclude_callchain_kernel(1);
    attributes.sample_regs_user = arch::PERF_REGISTER_MASK;
    attributes.sample_stack_user = stack_size;
    match rate {
        // Asked to report its period, a software event with a fixed one samples every occurrence.
        Rate::Period(period) => attributes.sample_period = period,
        Rate::Frequency(frequency) => {
            attributes.set_freq(1);
            attributes.sample_freq = frequency;
            attributes.sample_type |= sys::PERF_SAMPLE_PERIOD as u64;
        }
    }
    attributes
}

pub struct Counter(File);

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Counter {
    /// Opens an event for one thread on one CPU. Thread 0 is the calling one.
    pub fn open(mut attributes: perf_event_attr, tid: u32, cpu: u32) -> io::Result<Self> {
        loop {
            let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
            // SAFETY: the attributes are valid, and state their own size.
            let opened = unsafe {
                perf_event_open_sys::perf_event_open(&mut attributes, tid as i32, cpu as i32, -1, flags)
            };
            match checked(opened) {
                // SAFETY: the descriptor is new, and nothing else owns it.
                Ok(descriptor) => return Ok(Self(unsafe { File::from_raw_fd(descriptor) })),
                Err(error) if error.raw_os_error() != Some(libc::EINVAL) => return Err(error),
                // The count of lost records came with Linux 6.0, and build IDs with 5.12.
                Err(_) if attributes.read_format & LOST != 0 => attributes.read_format &= !LOST,
                Err(_) if attributes.build_id() != 0 => attributes.set_build_id(0),
                Err(error) => return Err(error),
            }
        }
    }

    /// The number that its records carry, also those of the threads that inherit it.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the kernel writes one u64 through the pointer.
        checked(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })?;
        Ok(id)
    }

    pub fn write_to(&self, ring: BorrowedFd) -> io::Result<()> {
        // SAFETY: both descriptors are open, and no memory is passed.
        checked(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), ring.as_raw_fd()) }).map(drop)
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is open, and no memory is passed.
        checked(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is open, and no memory is passed.
        checked(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    fn value(&self, index: usize) -> Option<u64> {
        let mut values = [0; 24];
        let length = (&self.0).read(&mut values).ok()?;
        values[..length].as_chunks().0.get(index).copied().map(u64::from_ne_bytes)
    }

    /// The time for which it had a counter of the CPU's.
    pub fn nanoseconds_counting(&self) -> Option<u64> {
        self.value(1)
    }

    /// How many of its records found the ring full, where the kernel counts that.
    pub fn lost(&self) -> Option<u64> {
        self.value(2)
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
