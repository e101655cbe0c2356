//! Memory-mapping a file that another program may truncate at any moment, as `cp` does.
//!
//! Reading a page beyond the end of a mapped file raises SIGBUS, which would end callsite and its recording. A handler
//! puts zeros there instead, and marks the mapping, so that its reader can discard what it read.

use callsite_profile::logging::LogError;
use memmap2::Mmap;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

struct Mapping {
    length: usize,
    /// The system's page size. It is kept here because the signal handler may not call `sysconf`.
    page_size: usize,
    was_truncated: bool,
}

/// Every `MappedFile`, by its start address.
///
/// The signal handler can take this lock without a deadlock. SIGBUS is delivered to the thread that read the page, at
/// that read, and no thread reads a mapped file while it holds the lock.
static MAPPINGS: Mutex<BTreeMap<usize, Mapping>> = Mutex::new(BTreeMap::new());

fn mappings() -> MutexGuard<'static, BTreeMap<usize, Mapping>> {
    MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A read-only mapping of a whole file, which survives the truncation of that file.
pub struct MappedFile(Mmap);

impl MappedFile {
    pub fn new(file: &File) -> std::io::Result<Self> {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            let action =
                SigAction::new(SigHandler::SigAction(on_sigbus), SaFlags::SA_ONSTACK, SigSet::empty());
            // SAFETY: the handler allocates nothing, and `MAPPINGS` says why it may take that lock.
            unsafe { sigaction(Signal::SIGBUS, &action) }.ok_or_log("install the SIGBUS handler");
        });
        // SAFETY: only writing to the file in place changes these bytes. Linkers make a new file, and every reader
        // checks its bounds.
        let map = unsafe { Mmap::map(file) }?;
        let mapping =
            Mapping { length: map.len(), page_size: procfs::page_size() as usize, was_truncated: false };
        mappings().insert(map.as_ptr().addr(), mapping);
        Ok(Self(map))
    }

    /// Whether some of its bytes have been read as zeros because the file no longer had them.
    pub fn was_truncated(&self) -> bool {
        mappings().get(&self.0.as_ptr().addr()).is_some_and(|mapping| mapping.was_truncated)
    }
}

impl std::ops::Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        mappings().remove(&self.0.as_ptr().addr());
    }
}

/// Marks the mapping that contains `address` as truncated, and returns the addresses from that page to the mapping's
/// end. Returns `None` if no `MappedFile` contains the address.
fn mark_truncated(address: usize) -> Option<Range<usize>> {
    let mut mappings = mappings();
    let (start, mapping) = mappings.range_mut(..=address).next_back()?;
    let end = start + mapping.length;
    if address >= end {
        return None;
    }
    mapping.was_truncated = true;
    Some(address - address % mapping.page_size..end)
}

/// Replaces the lost pages of a `MappedFile` with zeros. Any other SIGBUS ends callsite, as it would without a handler.
extern "C" fn on_sigbus(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `info`, and the pages that are replaced lie beyond the end of their file.
    unsafe {
        let address = (*info).si_addr();
        if (*info).si_code == libc::BUS_ADRERR
            && let Some(lost) = mark_truncated(address.addr())
        {
            let page = address.with_addr(lost.start);
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            if libc::mmap(page, lost.len(), libc::PROT_READ, flags, -1, 0) == page {
                return;
            }
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

#[test]
fn a_file_that_is_cut_reads_as_zeros_and_says_so() {
    let page = procfs::page_size() as usize;
    let [cut, whole] = [(); 2].map(|()| {
        let mut file = tempfile::tempfile().unwrap();
        std::io::Write::write_all(&mut file, &vec![7; 3 * page]).unwrap();
        (MappedFile::new(&file).unwrap(), file)
    });
    cut.1.set_len(page as u64).unwrap();
    assert_eq!([cut.0[0], cut.0[2 * page + 1], whole.0[2 * page + 1]], [7, 0, 7]);
    assert_eq!([cut.0.was_truncated(), whole.0.was_truncated()], [true, false]);
    assert_eq!(mark_truncated((&raw const cut).addr()), None);
}
