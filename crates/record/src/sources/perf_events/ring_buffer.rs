//! The rings that the kernel writes records to, one for each CPU.

use super::counter;
use super::counter::Counter;
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

pub struct Ring {
    /// A page of control fields, then `size` bytes of records.
    memory: MmapRaw,
    size: usize,
    /// An event of callsite's own thread, so that the ring outlives every thread that is sampled.
    owner: Counter,
}

/// Rings of one size for all `cpus`: the largest power of two between the bounds that may be locked.
/// The limit is one budget for them all, so they shrink together. `None` if even the smallest fail.
pub fn allocate(
    cpus: &[u32],
    smallest: usize,
    largest: usize,
    wake_after: impl Fn(usize) -> usize,
) -> io::Result<Option<Vec<Ring>>> {
    let mut size = largest;
    while size >= smallest {
        let attributes = counter::ring_owner(wake_after(size) as u32);
        let owners: io::Result<Vec<_>> = cpus.iter().map(|cpu| Counter::open(attributes, 0, *cpu)).collect();
        match owners?.into_iter().map(|owner| Ring::map(owner, size)).collect() {
            Ok(rings) => return Ok(Some(rings)),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => size /= 2,
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

impl Ring {
    fn map(owner: Counter, size: usize) -> io::Result<Self> {
        let memory =
            MmapOptions::new().len(procfs::page_size() as usize + size).map_raw(owner.as_fd().as_raw_fd())?;
        Ok(Self { memory, size, owner })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned u64 in the control page, which lives as long as self.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    /// The bytes from `position` on, in two parts if they wrap around. They must lie between the
    /// tail and the head.
    fn bytes(&self, position: u64, length: usize) -> (&[u8], &[u8]) {
        let start = position as usize % self.size;
        let first = length.min(self.size - start);
        // SAFETY: both parts are inside the mapping, and the kernel writes to neither until the tail
        // has passed them.
        unsafe {
            let records = self.memory.as_ptr().add(self.memory.len() - self.size);
            let rest = (length - first).min(start);
            (std::slice::from_raw_parts(records.add(start), first), std::slice::from_raw_parts(records, rest))
        }
    }

    /// Passes each waiting record to `take`, header included, and frees its room.
    pub fn read(&mut self, mut take: impl FnMut(&[u8])) {
        let tail = self.control(offset_of!(perf_event_mmap_page, data_tail));
        let head = self.control(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        let mut position = tail.load(Ordering::Relaxed);
        while position < head {
            // Records are aligned to 8 bytes, so a header never wraps.
            let (header, _) = self.bytes(position, 8);
            let length = usize::from(u16::from_ne_bytes([header[6], header[7]])).max(8);
            match self.bytes(position, length) {
                (whole, []) => take(whole),
                (first, rest) => take(&[first, rest].concat()),
            }
            position += length as u64;
            tail.store(position, Ordering::Release);
        }
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}
