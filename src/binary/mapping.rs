//! Mapping a binary that another program may cut short at any moment, as `cp` does.

use memmap2::Mmap;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use std::fs::File;
use std::sync::Once;

const PAGE: usize = 4096;

/// What is read from it counts only if the file is still intact afterwards.
pub fn map(file: &File) -> std::io::Result<Mmap> {
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| {
        let action =
            SigAction::new(SigHandler::SigAction(fill_with_zeros), SaFlags::SA_ONSTACK, SigSet::empty());
        // SAFETY: the handler makes only system calls.
        let _ = unsafe { sigaction(Signal::SIGBUS, &action) };
    });
    // SAFETY: only writing to the file in place changes these bytes. Linkers make a new file, and every reader
    // checks its bounds.
    unsafe { Mmap::map(file) }
}

/// To read past the end of a mapped file would otherwise end callsite, and the recording with it.
extern "C" fn fill_with_zeros(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `info`, and the page that is replaced has no contents any more.
    unsafe {
        let page = (*info).si_addr().map_addr(|address| address & !(PAGE - 1));
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        if (*info).si_code != libc::BUS_ADRERR
            || libc::mmap(page, PAGE, libc::PROT_READ, flags, -1, 0) != page
        {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

#[test]
fn a_file_that_is_cut_reads_as_zeros() {
    let mut file = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut file, &[7; 3 * PAGE]).unwrap();
    let bytes = map(&file).unwrap();
    file.set_len(PAGE as u64).unwrap();
    assert_eq!([bytes[0], bytes[2 * PAGE + 1]], [7, 0]);
}
