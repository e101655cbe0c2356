//! Sets of signals in the form that the kernel uses in its system calls and in `/proc/PID/status`: 64 bits, of which
//! bit 0 stands for signal 1.

/// The kernel's `_NSIG`, which is the highest number of a signal.
pub const MAX_SIGNAL: i32 = 64;

/// Returns the set that holds only this signal, whose number must be from 1 to `MAX_SIGNAL`.
pub fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

pub fn contains(set: u64, signal: i32) -> bool {
    set & bit(signal) != 0
}
