//! The copy of a process's memory. A page is read when it is first used, and writes change only the copy.

use crate::events::Task;
use crate::process::{maps, memory};
use callsite_profile::logging::LogError;
use procfs::process::Process;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::LazyLock;

const PAGE_SIZE: usize = 4096;
/// At most this many pages are copied between two calls of `reset`, which bounds both the time and the memory.
const MAX_PAGES: usize = 4096;

#[derive(Default)]
pub struct MemoryCopy {
    task: Option<Task>,
    /// The position in `pages` of each page that has been read, by its address.
    positions: FxHashMap<u64, usize>,
    /// Those beyond the length of `positions` are unused.
    pages: Vec<[u8; PAGE_SIZE]>,
}

impl MemoryCopy {
    /// Forgets all pages, and reads those of this thread from now on.
    pub fn reset(&mut self, task: Task) {
        self.task = Some(task);
        self.positions.clear();
    }

    /// The bytes from `address` to the end of its page.
    #[inline]
    fn rest_of_page(&mut self, address: u64) -> Option<&mut [u8]> {
        let offset = address as usize % PAGE_SIZE;
        let start = address - offset as u64;
        let position = match self.positions.get(&start) {
            Some(position) => *position,
            None => self.copy_page(start)?,
        };
        Some(&mut self.pages[position][offset..])
    }

    #[cold]
    fn copy_page(&mut self, address: u64) -> Option<usize> {
        let (task, position) = (self.task?, self.positions.len());
        if position == self.pages.len() && position < MAX_PAGES {
            self.pages.push([0; PAGE_SIZE]);
        }
        let page = self.pages.get_mut(position)?;
        if memory::read(task, address, page) < PAGE_SIZE {
            copy_vvar_page(task, address, page)?;
        }
        self.positions.insert(address, position);
        Some(position)
    }

    /// Fills as much of `buffer` as can be read, and returns that length.
    #[inline]
    pub fn read_available(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len()
            && let Some(page) = self.rest_of_page(address.wrapping_add(done as u64))
        {
            let length = page.len().min(buffer.len() - done);
            buffer[done..][..length].copy_from_slice(&page[..length]);
            done += length;
        }
        done
    }

    #[inline]
    pub fn read(&mut self, address: u64, buffer: &mut [u8]) -> Option<()> {
        (self.read_available(address, buffer) == buffer.len()).then_some(())
    }

    /// Reads an unsigned integer of up to 8 bytes.
    #[inline]
    pub fn read_integer(&mut self, address: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; size_of::<u64>()];
        self.read(address, &mut bytes[..size])?;
        Some(u64::from_le_bytes(bytes))
    }

    #[inline]
    pub fn write(&mut self, mut address: u64, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() {
            let page = self.rest_of_page(address)?;
            let part = bytes.split_off(..page.len().min(bytes.len()))?;
            page[..part.len()].copy_from_slice(part);
            address = address.wrapping_add(part.len() as u64);
        }
        Some(())
    }
}

/// The vDSO reads the time from the `[vvar]` pages, which the kernel does not let a tracer read. callsite has the same
/// pages at the same distance from its own vDSO, so it copies those.
fn copy_vvar_page(task: Task, address: u64, page: &mut [u8; PAGE_SIZE]) -> Option<()> {
    static OWN_AREAS: LazyLock<Vec<Range<u64>>> = LazyLock::new(|| {
        let text = maps::read(Task { pid: std::process::id(), tid: std::process::id() }).unwrap_or_default();
        let areas = maps::parse(&text).into_iter().filter(|vma| vma.name.starts_with(b"[vvar"));
        areas.map(|vma| vma.range.start.0..vma.range.end.0).collect()
    });
    let auxv = Process::new(task.tid as i32).and_then(|process| process.auxv());
    let vdso = *auxv.ok_or_log("read the auxiliary vector")?.get(&libc::AT_SYSINFO_EHDR)?;
    // SAFETY: `getauxval` takes no pointers.
    let own_address =
        address.wrapping_sub(vdso).wrapping_add(unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) });
    OWN_AREAS.iter().find(|area| area.contains(&own_address))?;
    // Some of these pages raise `SIGBUS` when they are read. Having the kernel copy them turns that into an error.
    let from = libc::iovec { iov_base: own_address as *mut _, iov_len: PAGE_SIZE };
    let to = libc::iovec { iov_base: page.as_mut_ptr().cast(), iov_len: PAGE_SIZE };
    // SAFETY: the kernel checks both addresses, and writes only to `page`.
    let copied = unsafe { libc::process_vm_writev(libc::getpid(), &from, 1, &to, 1, 0) };
    (copied == PAGE_SIZE as isize).then_some(())
}
