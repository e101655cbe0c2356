//! Connecting a process to callsite, and the moments at which it has to wait for callsite: its start, its exit, and the
//! loading and unloading of a library. callsite reads the mappings of a process from outside, so they must still be there.

use super::operators::Outcome;
use super::shadow::Shadow;
use super::thread::Thread;
use super::{next, operators, rings, sys};
use crate::shared::{Owner, Record, Rendezvous, Shared, kind};
use core::ffi::CStr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64};

static RENDEZVOUS: Rendezvous = Rendezvous::BLANK;
static SHARED: AtomicPtr<Shared> = AtomicPtr::new(core::ptr::null_mut());
/// Whether the next functions have been looked up.
static IS_LOADED: AtomicBool = AtomicBool::new(false);

const NOT_STARTED: u8 = 0;
const STARTING: u8 = 1;
const STARTED: u8 = 2;

/// The state that a forked child must not inherit. The kernel fills it with zeros there, however the child was made.
/// It is aligned to the largest size that a page may have.
#[repr(C, align(65536))]
pub struct Process {
    /// A number that no other process of the recording has, or 0 if this one is not connected.
    pub serial: AtomicU64,
    /// The index in `Shared::processes`.
    pub index: AtomicU32,
    state: AtomicU8,
    pub shadow: Shadow,
}

pub static PROCESS: Process = Process {
    serial: AtomicU64::new(0),
    index: AtomicU32::new(0),
    state: AtomicU8::new(NOT_STARTED),
    shadow: Shadow::new(),
};

/// # Safety
/// The process must be connected.
#[inline(always)]
pub unsafe fn shared() -> &'static Shared {
    // SAFETY: The memory is never unmapped.
    unsafe { &*SHARED.load(Relaxed) }
}

/// Makes sure that the next functions have been looked up.
#[inline(always)]
pub fn load() {
    if !IS_LOADED.load(Acquire) {
        Thread::enter();
    }
}

/// Connects the process unless that has been tried already. Returns the shared memory if it is connected.
pub fn start() -> Option<&'static Shared> {
    if PROCESS.state.load(Acquire) != STARTED {
        if PROCESS.state.compare_exchange(NOT_STARTED, STARTING, Acquire, Acquire).is_ok() {
            let is_forked = IS_LOADED.load(Relaxed);
            if !is_forked {
                next::resolve_all();
                operators::resolve_all();
                // The program must not find the error of a lookup that failed.
                sys::dlerror();
                SHARED.store(map_shared_memory().unwrap_or_default(), Relaxed);
                IS_LOADED.store(true, Release);
            }
            // SAFETY: The memory is never unmapped.
            if let Some(shared) = unsafe { SHARED.load(Relaxed).as_ref() } {
                connect(shared, if is_forked { kind::FORKED } else { kind::START });
            }
            PROCESS.state.store(STARTED, Release);
        }
        while PROCESS.state.load(Acquire) != STARTED {
            sys::yield_cpu();
        }
    }
    // SAFETY: Only `connect` sets the serial number.
    (PROCESS.serial.load(Relaxed) != 0).then(|| unsafe { shared() })
}

fn map_shared_memory() -> Option<*mut Shared> {
    // SAFETY: It is a plain static. The read is volatile because callsite has changed the value in the file.
    let Rendezvous { token, path } = unsafe { (&raw const RENDEZVOUS).read_volatile() };
    let address = sys::map_file(CStr::from_bytes_until_nul(&path).ok()?, size_of::<Shared>())?;
    let shared = address as *mut Shared;
    // SAFETY: The mapping has the right size, and `PROCESS` fills whole pages that may be zeros.
    unsafe {
        if (*shared).token.load(Relaxed) != u64::from_ne_bytes(token)
            || !sys::advise(&raw const PROCESS as usize, size_of::<Process>(), sys::MADV_WIPEONFORK)
        {
            sys::unmap(address, size_of::<Shared>());
            return None;
        }
        sys::advise(address, size_of::<Shared>(), sys::MADV_DONTDUMP);
    }
    Some(shared)
}

/// Takes an entry in the table of processes, and announces it.
fn connect(shared: &'static Shared, kind: u32) {
    let sys::Ids { pid, tid } = sys::outer_ids();
    let claim = || {
        shared.processes.iter().position(|entry| {
            entry.pid.load(Relaxed) == 0 && entry.pid.compare_exchange(0, pid, Acquire, Relaxed).is_ok()
        })
    };
    if let Some(index) = rings::wait_for(shared, claim) {
        let owner = Owner { process: index as u32, tid };
        let (address, thread_name) = (shared as *const Shared as u64, sys::thread_name());
        if rings::write_and_wait(shared, Record { kind, owner, address, thread_name, ..Record::default() }) {
            PROCESS.index.store(owner.process, Relaxed);
            PROCESS.serial.store(shared.sequence.fetch_add(1, Relaxed) + 1, Relaxed);
            return;
        }
        shared.processes[index].pid.store(0, Release);
    }
    shared.lost_threads.fetch_add(1, Relaxed);
}

extern "C" fn at_start() {
    Thread::enter();
}

extern "C" fn checkpoint() {
    if let Some(thread) = Thread::enter() {
        thread.checkpoint();
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = at_start;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = checkpoint;

// `dlopen` searches the paths of the object that calls it, so it must get the program's own return address.
export_with_fallback!(dlopen, 0 => before_dlopen);

extern "C" fn before_dlopen() -> Outcome {
    if let Some(thread) = Thread::enter() {
        thread.has_new_code.set(true);
    }
    Outcome { result: 0, pass_to: next::DLOPEN.address() }
}

pub fn is_in_dynamic_linker(address: usize) -> bool {
    const AT_BASE: usize = 7;
    /// glibc's is about 200 KB.
    const MAX_SIZE: usize = 512 << 10;
    address.wrapping_sub(sys::getauxval(AT_BASE)) < MAX_SIZE
}

#[unsafe(no_mangle)]
extern "C" fn dlclose(handle: usize) -> i32 {
    checkpoint();
    // SAFETY: This is the program's own argument.
    let result = unsafe { next::DLCLOSE.call([handle, 0, 0]) };
    checkpoint();
    result as i32
}
