//! The ring buffers that the kernel writes records to, one for each CPU.

use super::attr;
use super::counter::Counter;
use super::fields::RECORD_HEADER_SIZE;
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{perf_event_header, perf_event_mmap_page};
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct RingBuffer {
    /// One page that holds the `perf_event_mmap_page`, followed by `data_size` bytes of records.
    memory: MmapRaw,
    data_size: usize,
    /// The event that was mapped. It belongs to callsite's own thread, so the buffer outlives every sampled thread.
    owner: Arc<Counter>,
}

/// Maps one buffer for each of `cpus`. Their size is the largest power of two between the bounds that the limit on
/// locked memory allows. That limit is shared, so all the buffers shrink together. Returns `None` if even `min_size` is
/// too large.
///
/// `wakeup_watermark` takes the size of a buffer, and returns how many bytes in it should wake the drain thread.
pub fn allocate(
    cpus: &[u32],
    min_size: usize,
    max_size: usize,
    wakeup_watermark: impl Fn(usize) -> usize,
) -> io::Result<Option<Vec<RingBuffer>>> {
    // A page can have as much as 64 KB.
    let page_size = procfs::page_size() as usize;
    let mut size = max_size.max(page_size);
    while size >= min_size.max(page_size) {
        let attr = attr::buffer_owner(wakeup_watermark(size) as u32);
        let owners: io::Result<Vec<_>> = cpus.iter().map(|cpu| Counter::open(attr, 0, *cpu)).collect();
        match owners?.into_iter().map(|owner| RingBuffer::map(owner, size)).collect() {
            Ok(buffers) => return Ok(Some(buffers)),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                log::debug!("cannot map ring buffers of {size} bytes: {error}");
                size /= 2;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

impl RingBuffer {
    fn map(owner: Counter, data_size: usize) -> io::Result<Self> {
        let length = procfs::page_size() as usize + data_size;
        let memory = MmapOptions::new().len(length).map_raw(owner.as_fd().as_raw_fd())?;
        Ok(Self { memory, data_size, owner: Arc::new(owner) })
    }

    pub fn data_size(&self) -> usize {
        self.data_size
    }

    pub fn owner(&self) -> Arc<Counter> {
        self.owner.clone()
    }

    pub fn unread_bytes(&self) -> usize {
        let [head, tail] =
            [offset_of!(perf_event_mmap_page, data_head), offset_of!(perf_event_mmap_page, data_tail)]
                .map(|offset| self.mmap_page_field(offset).load(Ordering::Relaxed));
        head.saturating_sub(tail) as usize
    }

    /// Returns the field at this offset in the `perf_event_mmap_page`.
    fn mmap_page_field(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned u64 in the first page, which lives as long as self.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    /// Returns `length` bytes from `position` on. The second part is empty unless they wrap around the end of the
    /// buffer. The bytes must lie between `data_tail` and `data_head`.
    fn bytes(&self, position: u64, length: usize) -> (&[u8], &[u8]) {
        let start = position as usize % self.data_size;
        let before_wrap = length.min(self.data_size - start);
        let after_wrap = (length - before_wrap).min(start);
        // SAFETY: both parts are inside the mapping, and the kernel writes to neither until `data_tail` has passed them.
        unsafe {
            let data = self.memory.as_ptr().add(self.memory.len() - self.data_size);
            (
                std::slice::from_raw_parts(data.add(start), before_wrap),
                std::slice::from_raw_parts(data, after_wrap),
            )
        }
    }

    /// Passes each unread record to `visit`, with its header, and then lets the kernel overwrite it.
    pub fn read(&mut self, mut visit: impl FnMut(&[u8])) {
        const SIZE_OFFSET: usize = offset_of!(perf_event_header, size);
        let data_tail = self.mmap_page_field(offset_of!(perf_event_mmap_page, data_tail));
        let data_head = self.mmap_page_field(offset_of!(perf_event_mmap_page, data_head));
        let end = data_head.load(Ordering::Acquire);
        let mut position = data_tail.load(Ordering::Relaxed);
        while position < end {
            // Records are aligned to 8 bytes, so a header never wraps.
            let (header, _) = self.bytes(position, RECORD_HEADER_SIZE);
            let size = u16::from_ne_bytes([header[SIZE_OFFSET], header[SIZE_OFFSET + 1]]);
            let size = usize::from(size).max(RECORD_HEADER_SIZE);
            match self.bytes(position, size) {
                (whole, []) => visit(whole),
                (first, rest) => visit(&[first, rest].concat()),
            }
            position += size as u64;
            data_tail.store(position, Ordering::Release);
        }
    }
}

impl AsFd for RingBuffer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}
