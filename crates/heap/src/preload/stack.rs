//! Copying the calling thread's stack for a sample.

use super::{arch, sys};

/// The key of an auxiliary vector entry that points into the first thread's stack, above all its frames.
const AT_RANDOM: usize = 25;
/// The kernel maps nothing else this close below the top of the first thread's stack. Its `MIN_GAP` is 128 MB.
const FIRST_STACK_REACH: usize = 64 << 20;

/// The top of the stack that holds this address. If the thread runs on a stack of the program's own making, such as a
/// coroutine's, the result is some address above that stack.
pub fn top_above(address: usize) -> usize {
    let tops = [arch::thread_pointer(), sys::getauxval(AT_RANDOM)];
    tops.into_iter().filter(|top| *top > address).min().unwrap_or(usize::MAX)
}

/// Copies at most `limit` bytes from the stack pointer upwards, and returns their number.
///
/// # Safety
/// `to` must have room for `limit` bytes.
pub unsafe fn copy(stack_pointer: usize, to: *mut u8, limit: usize) -> usize {
    let length = limit.min(top_above(stack_pointer) - stack_pointer);
    // SAFETY: The caller vouches for the room. The first thread's stack can be read up to its top. Any other stack may be
    // a coroutine's, whose end is unknown, so the kernel copies it and stops at the first page that cannot be read.
    unsafe {
        if sys::getauxval(AT_RANDOM).wrapping_sub(stack_pointer) > FIRST_STACK_REACH {
            return sys::read_memory(stack_pointer, to, length);
        }
        to.copy_from_nonoverlapping(stack_pointer as *const u8, length);
    }
    length
}
