//! Copying the calling thread's stack for a sample.

use super::{arch, sys};

/// The key of an auxiliary vector entry that points into the first thread's stack, above all its frames.
const AT_RANDOM: usize = 25;

/// The top of the stack that holds this address. If the thread runs on a stack of the program's own making, such as a
/// coroutine's, the result is some address above that stack.
pub fn top_above(address: usize) -> usize {
    let tops = [arch::thread_pointer(), sys::getauxval(AT_RANDOM)];
    tops.into_iter().filter(|top| *top > address).min().unwrap_or(usize::MAX)
}

/// Copies at most `limit` bytes from the stack pointer upwards, and returns their number. The kernel does the copying,
/// because the end of a coroutine's stack is unknown, and reading beyond it must not crash the program.
///
/// # Safety
/// `to` must have room for `limit` bytes.
pub unsafe fn copy(stack_pointer: usize, to: *mut u8, limit: usize) -> usize {
    // SAFETY: The caller vouches for the room.
    unsafe { sys::read_memory(stack_pointer, to, limit.min(top_above(stack_pointer) - stack_pointer)) }
}
