//! The file descriptor of one open perf event, and the system calls on it.

use callsite_profile::logging::LogError;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use perf_event_open_sys::ioctls;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

const PERF_FORMAT_LOST: u64 = sys::PERF_FORMAT_LOST as u64;

/// The values that `read(2)` returns after the count, by their position under the `read_format` that `attr` sets.
#[derive(Clone, Copy)]
enum ReadField {
    TimeRunning = 1,
    Lost = 2,
}

/// The `tid` of an event that covers every thread on its CPU. The kernel reads it as -1.
pub const ALL_THREADS: u32 = u32::MAX;

pub struct Counter(File);

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Counter {
    /// Opens an event for one thread on one CPU. A `tid` of 0 means the calling thread.
    ///
    /// If an older kernel rejects an optional feature, the event is opened without it.
    pub fn open(mut attr: perf_event_attr, tid: u32, cpu: u32) -> io::Result<Self> {
        loop {
            let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
            // SAFETY: `attr` is valid, and states its own size.
            let opened =
                unsafe { perf_event_open_sys::perf_event_open(&mut attr, tid as i32, cpu as i32, -1, flags) };
            match checked(opened) {
                // SAFETY: the descriptor is new, and nothing else owns it.
                Ok(descriptor) => return Ok(Self(unsafe { File::from_raw_fd(descriptor) })),
                Err(error) if error.raw_os_error() != Some(libc::EINVAL) => return Err(error),
                // `PERF_FORMAT_LOST` needs Linux 6.0, and `build_id` needs Linux 5.12.
                Err(_) if attr.read_format & PERF_FORMAT_LOST != 0 => attr.read_format &= !PERF_FORMAT_LOST,
                Err(_) if attr.build_id() != 0 => attr.set_build_id(0),
                Err(error) => return Err(error),
            }
        }
    }

    /// Returns the ID in this event's records, which is also in those of the threads that inherit the event.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the kernel writes one u64 through the pointer.
        checked(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })?;
        Ok(id)
    }

    /// Sends this event's records to the ring buffer of another event.
    pub fn set_output(&self, buffer: BorrowedFd) -> io::Result<()> {
        // SAFETY: both descriptors are open, and no memory is passed.
        checked(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), buffer.as_raw_fd()) }).map(drop)
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is open, and no memory is passed.
        checked(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is open, and no memory is passed.
        checked(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    fn read(&self, field: ReadField) -> Option<u64> {
        let mut values = [0; 3 * size_of::<u64>()];
        let length = (&self.0).read(&mut values).ok_or_log("read a perf event's counts")?;
        values[..length].as_chunks().0.get(field as usize).copied().map(u64::from_ne_bytes)
    }

    /// Returns the nanoseconds for which the event was scheduled on the PMU. Multiplexing makes this shorter.
    pub fn time_running(&self) -> Option<u64> {
        self.read(ReadField::TimeRunning)
    }

    /// Returns how many of the event's records were lost to a full buffer, or `None` before Linux 6.0.
    pub fn lost(&self) -> Option<u64> {
        self.read(ReadField::Lost)
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
