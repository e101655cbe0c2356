//! Mapping a file that another program may cut short at any moment, as `cp` does.
//!
//! Reading a page beyond the end of a mapped file raises SIGBUS, which would end callsite and its recording. A handler
//! puts zeros there instead, and marks the mapping, so that its reader can discard what it read.

use memmap2::Mmap;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

const PAGE: usize = 4096;

struct Registered {
    length: usize,
    was_truncated: bool,
}

/// Every `MappedFile`, by its address.
///
/// The handler may lock this. SIGBUS comes on the thread that read the page, at that read, and no thread reads a mapped
/// file while it holds the lock.
static MAPPINGS: Mutex<BTreeMap<usize, Registered>> = Mutex::new(BTreeMap::new());

fn mappings() -> MutexGuard<'static, BTreeMap<usize, Registered>> {
    MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct MappedFile(Mmap);

impl MappedFile {
    pub fn new(file: &File) -> std::io::Result<Self> {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            let action =
                SigAction::new(SigHandler::SigAction(on_sigbus), SaFlags::SA_ONSTACK, SigSet::empty());
            // SAFETY: the handler allocates nothing, and `MAPPINGS` says why it may take that lock.
            let _ = unsafe { sigaction(Signal::SIGBUS, &action) };
        });
        // SAFETY: only writing to the file in place changes these bytes. Linkers make a new file, and every reader
        // checks its bounds.
        let map = unsafe { Mmap::map(file) }?;
        mappings().insert(map.as_ptr().addr(), Registered { length: map.len(), was_truncated: false });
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

/// Marks the mapping that holds `address`, and returns where it ends. `None` if no `MappedFile` holds it.
fn mark_truncated(address: usize) -> Option<usize> {
    let mut mappings = mappings();
    let (start, mapping) = mappings.range_mut(..=address).next_back()?;
    let end = Some(start + mapping.length).filter(|end| address < *end)?;
    mapping.was_truncated = true;
    Some(end)
}

/// A fault anywhere but in a `MappedFile` ends callsite, as it would without a handler.
extern "C" fn on_sigbus(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `info`, and the pages that are replaced lie beyond the end of their file.
    unsafe {
        let address = (*info).si_addr();
        let page = address.map_addr(|address| address & !(PAGE - 1));
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        let is_mended = (*info).si_code == libc::BUS_ADRERR
            && mark_truncated(address.addr()).is_some_and(|end| {
                libc::mmap(page, end - page.addr(), libc::PROT_READ, flags, -1, 0) == page
            });
        if !is_mended {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

#[test]
fn a_file_that_is_cut_reads_as_zeros_and_says_so() {
    let [cut, whole] = [(); 2].map(|()| {
        let mut file = tempfile::tempfile().unwrap();
        std::io::Write::write_all(&mut file, &[7; 3 * PAGE]).unwrap();
        (MappedFile::new(&file).unwrap(), file)
    });
    cut.1.set_len(PAGE as u64).unwrap();
    assert_eq!([cut.0[0], cut.0[2 * PAGE + 1], whole.0[2 * PAGE + 1]], [7, 0, 7]);
    assert_eq!([cut.0.was_truncated(), whole.0.was_truncated()], [true, false]);
    assert_eq!(mark_truncated((&raw const cut).addr()), None);
}
