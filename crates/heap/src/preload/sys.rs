//! The system calls and the functions of the C library that the preloaded library uses.

use super::arch::{number, syscall};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::AtomicU32;

pub const RTLD_DEFAULT: *mut c_void = core::ptr::null_mut();
pub const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;
pub const MADV_DONTDUMP: usize = 16;
pub const MADV_WIPEONFORK: usize = 18;
const AT_FDCWD: usize = -100_isize as usize;
const PROT_READ_WRITE: usize = 3;

/// The `Dl_info` of `dladdr`.
#[repr(C)]
#[derive(Default)]
pub struct ObjectInfo {
    pub path: usize,
    pub base: usize,
    symbol: [usize; 2],
}

#[link(name = "dl")]
#[link(name = "c")]
unsafe extern "C" {
    pub safe fn abort() -> !;
    pub safe fn dlerror() -> *const c_char;
    pub fn dlsym(handle: *mut c_void, name: *const c_char) -> usize;
    pub safe fn getauxval(key: usize) -> usize;
    safe fn clock_gettime(clock: c_int, time: &mut [u64; 2]) -> c_int;
    safe fn dladdr(address: usize, info: &mut ObjectInfo) -> c_int;
}

/// The executable or library that holds an address. Its fields are 0 if there is none.
pub fn object_at(address: usize) -> ObjectInfo {
    let mut info = ObjectInfo::default();
    dladdr(address, &mut info);
    info
}

pub fn monotonic_now() -> u64 {
    const CLOCK_MONOTONIC: c_int = 1;
    let mut time = [0; 2];
    clock_gettime(CLOCK_MONOTONIC, &mut time);
    time[0] * 1_000_000_000 + time[1]
}

/// Makes a system call that has no arguments.
fn plain(number: usize) -> u32 {
    // SAFETY: The callers name only calls that change no memory.
    unsafe { syscall(number, [0; 6]) as u32 }
}

pub struct Ids {
    pub pid: u32,
    pub tid: u32,
}

/// The calling thread's IDs as callsite knows them. In a new PID namespace, `/proc` still shows those.
pub fn outer_ids() -> Ids {
    let mut link = [0; 32];
    let (path, buffer) = (c"/proc/thread-self".as_ptr() as usize, link.as_mut_ptr() as usize);
    // SAFETY: The path ends with a NUL, and the buffer has this length.
    let length = unsafe { syscall(number::READLINKAT, [AT_FDCWD, path, buffer, link.len(), 0, 0]) };
    let from_link = || {
        let (pid, tid) = str::from_utf8(link.get(..length.try_into().ok()?)?).ok()?.split_once("/task/")?;
        Some(Ids { pid: pid.parse().ok()?, tid: tid.parse().ok()? })
    };
    from_link().unwrap_or_else(|| Ids { pid: plain(number::GETPID), tid: plain(number::GETTID) })
}

pub fn yield_cpu() {
    plain(number::SCHED_YIELD);
}

pub fn thread_name() -> [u8; 16] {
    const PR_GET_NAME: usize = 16;
    let mut name = [0; 16];
    // SAFETY: A name has at most 16 bytes.
    unsafe { syscall(number::PRCTL, [PR_GET_NAME, name.as_mut_ptr() as usize, 0, 0, 0, 0]) };
    name
}

fn map(size: usize, flags: usize, descriptor: isize) -> Option<usize> {
    // SAFETY: The kernel chooses an address that is free.
    unsafe { syscall(number::MMAP, [0, size, PROT_READ_WRITE, flags, descriptor as usize, 0]) }
        .try_into()
        .ok()
}

/// Maps zeros, which take no memory until they are written.
pub fn map_zeros(size: usize) -> Option<usize> {
    const MAP_PRIVATE_ANONYMOUS_NORESERVE: usize = 0x2 | 0x20 | 0x4000;
    map(size, MAP_PRIVATE_ANONYMOUS_NORESERVE, -1)
}

/// Maps a file as shared memory, provided that it has this size.
pub fn map_file(path: &CStr, size: usize) -> Option<usize> {
    const O_RDWR_NOCTTY_NONBLOCK_CLOEXEC: usize = 0o2 | 0o400 | 0o4000 | 0o2000000;
    const SEEK_END: usize = 2;
    const MAP_SHARED: usize = 1;
    // SAFETY: The path ends with a NUL, and only the new descriptor is used and closed.
    unsafe {
        let descriptor = syscall(
            number::OPENAT,
            [AT_FDCWD, path.as_ptr() as usize, O_RDWR_NOCTTY_NONBLOCK_CLOEXEC, 0, 0, 0],
        );
        let opened = usize::try_from(descriptor).ok()?;
        let has_size = syscall(number::LSEEK, [opened, 0, SEEK_END, 0, 0, 0]) == size as isize;
        let address = if has_size { map(size, MAP_SHARED, descriptor) } else { None };
        syscall(number::CLOSE, [opened, 0, 0, 0, 0, 0]);
        address
    }
}

/// # Safety
/// Nothing may use the memory any more.
pub unsafe fn unmap(address: usize, size: usize) {
    // SAFETY: The caller vouches for it.
    unsafe { syscall(number::MUNMAP, [address, size, 0, 0, 0, 0]) };
}

/// Calls `madvise`, and returns whether that worked.
///
/// # Safety
/// The memory must be the library's own, and the advice must suit it.
pub unsafe fn advise(address: usize, size: usize, advice: usize) -> bool {
    // SAFETY: The caller vouches for it.
    unsafe { syscall(number::MADVISE, [address, size, advice, 0, 0, 0]) == 0 }
}

/// Copies the calling thread's own memory, and stops without a fault at the first page that cannot be read. Returns the
/// number of bytes.
///
/// # Safety
/// `to` must have room for `length` bytes.
pub unsafe fn read_memory(from: usize, to: *mut u8, length: usize) -> usize {
    let (local, remote) = ([to as usize, length], [from, length]);
    let arguments =
        [plain(number::GETTID) as usize, local.as_ptr() as usize, 1, remote.as_ptr() as usize, 1, 0];
    // SAFETY: Both arrays have the layout of an `iovec`.
    unsafe { syscall(number::PROCESS_VM_READV, arguments) }.max(0) as usize
}

/// Sleeps while the futex has this value, for less than a second. Returns whether the time ran out.
pub fn futex_wait(futex: &AtomicU32, value: u32, nanoseconds: u64) -> bool {
    const FUTEX_WAIT: usize = 0;
    const ETIMEDOUT: isize = 110;
    let timeout = [0, nanoseconds];
    let arguments = [futex.as_ptr() as usize, FUTEX_WAIT, value as usize, timeout.as_ptr() as usize, 0, 0];
    // SAFETY: The array has the layout of a `timespec`.
    unsafe { syscall(number::FUTEX, arguments) == -ETIMEDOUT }
}

pub fn futex_wake(futex: &AtomicU32) {
    const FUTEX_WAKE: usize = 1;
    // SAFETY: This changes no memory.
    unsafe { syscall(number::FUTEX, [futex.as_ptr() as usize, FUTEX_WAKE, 1, 0, 0, 0]) };
}
