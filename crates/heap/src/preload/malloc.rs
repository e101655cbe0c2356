//! The C functions that the library exports in place of the real ones. Pointers are plain numbers here, because the
//! library never looks into a block.

use super::arch::Caller;
use super::next::{self, Function};
use super::thread::{Allocation, Thread};
use crate::shared::kind;

export_with_caller!(malloc => count_malloc);
export_with_caller!(calloc => count_calloc);
export_with_caller!(realloc => count_realloc);
export_with_caller!(reallocarray => count_reallocarray);
export_with_caller!(posix_memalign => count_posix_memalign);
export_with_caller!(aligned_alloc => count_aligned_alloc);
export_with_caller!(memalign => count_memalign);
export_with_caller!(valloc => count_valloc);
export_with_caller!(pvalloc => count_pvalloc);

/// Calls `allocator`, and counts the block that it returns. The stack of a sample starts in `function`.
#[inline(always)]
pub fn allocate(
    caller: Caller,
    function: &Function,
    size: usize,
    allocator: impl FnOnce() -> usize,
) -> usize {
    let thread = Thread::enter();
    let address = allocator();
    if let Some(thread) = thread.filter(|_| address != 0) {
        thread.allocated(Allocation { address, size, kind: kind::ALLOCATE, function, caller });
    }
    address
}

#[inline(always)]
fn forward(caller: Caller, function: &Function, size: usize, [first, second]: [usize; 2]) -> usize {
    // SAFETY: These are the program's own arguments to this function.
    allocate(caller, function, size, || unsafe { function.call([first, second, 0]) })
}

extern "C" fn count_malloc(caller: Caller, size: usize) -> usize {
    forward(caller, &next::MALLOC, size, [size, 0])
}

extern "C" fn count_calloc(caller: Caller, count: usize, size: usize) -> usize {
    forward(caller, &next::CALLOC, count.saturating_mul(size), [count, size])
}

extern "C" fn count_aligned_alloc(caller: Caller, alignment: usize, size: usize) -> usize {
    forward(caller, &next::ALIGNED_ALLOC, size, [alignment, size])
}

extern "C" fn count_memalign(caller: Caller, alignment: usize, size: usize) -> usize {
    forward(caller, &next::MEMALIGN, size, [alignment, size])
}

extern "C" fn count_valloc(caller: Caller, size: usize) -> usize {
    forward(caller, &next::VALLOC, size, [size, 0])
}

extern "C" fn count_pvalloc(caller: Caller, size: usize) -> usize {
    forward(caller, &next::PVALLOC, size, [size, 0])
}

extern "C" fn count_posix_memalign(caller: Caller, result: *mut usize, alignment: usize, size: usize) -> i32 {
    let mut error = 0;
    // SAFETY: These are the program's own arguments, and the function has set `result` if it succeeds.
    allocate(caller, &next::POSIX_MEMALIGN, size, || unsafe {
        error = next::POSIX_MEMALIGN.call([result as usize, alignment, size]) as i32;
        if error == 0 { *result } else { 0 }
    });
    error
}

/// This counts as freeing the old block and allocating the whole new one, even if the block does not move.
extern "C" fn count_realloc(caller: Caller, old_address: usize, size: usize) -> usize {
    let thread = Thread::enter();
    // Once the allocator has the old block, another thread may get its address.
    let old_size = thread.as_ref().and_then(|thread| thread.freeing(old_address, kind::REALLOCATE));
    // SAFETY: These are the program's own arguments.
    let address = unsafe { next::REALLOC.call([old_address, size, 0]) };
    match (thread, old_size) {
        (Some(thread), _) if address != 0 => {
            let kind = if old_size.is_some_and(|old| size > old) { kind::GROW } else { kind::ALLOCATE };
            thread.allocated(Allocation { address, size, kind, function: &next::REALLOC, caller });
        }
        (Some(thread), Some(old_size)) if size > 0 => thread.keep_unsampled(old_address, old_size),
        _ => {}
    }
    address
}

/// If the size overflows, `realloc` fails with the same error.
extern "C" fn count_reallocarray(caller: Caller, old_address: usize, count: usize, size: usize) -> usize {
    count_realloc(caller, old_address, count.saturating_mul(size))
}

/// Counts the end of the block in the first argument, and calls `function`.
#[inline(always)]
fn deallocate_with(function: &Function, arguments: [usize; 3]) {
    if arguments[0] != 0 {
        let _thread = Thread::enter().inspect(|thread| _ = thread.freeing(arguments[0], kind::FREE));
        // SAFETY: These are the program's own arguments.
        unsafe { function.call(arguments) };
    }
}

#[inline(always)]
pub fn deallocate(address: usize) {
    deallocate_with(&next::FREE, [address, 0, 0]);
}

/// Libraries such as BoringSSL free their blocks with jemalloc's own functions if they find those defined.
fn deallocate_as_jemalloc(function: &Function, arguments: [usize; 3]) {
    super::process::load();
    deallocate_with(if function.address() != 0 { function } else { &next::FREE }, arguments);
}

#[unsafe(no_mangle)]
extern "C" fn sdallocx(address: usize, size: usize, flags: usize) {
    deallocate_as_jemalloc(&next::SDALLOCX, [address, size, flags]);
}

#[unsafe(no_mangle)]
extern "C" fn dallocx(address: usize, flags: usize) {
    deallocate_as_jemalloc(&next::DALLOCX, [address, flags, 0]);
}

#[unsafe(no_mangle)]
extern "C" fn free(address: usize) {
    deallocate(address);
}

#[unsafe(no_mangle)]
extern "C" fn free_sized(address: usize) {
    deallocate(address);
}

#[unsafe(no_mangle)]
extern "C" fn free_aligned_sized(address: usize) {
    deallocate(address);
}
