//! Reading the memory of a process that keeps running.

use crate::events::Task;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use std::io::IoSliceMut;

/// Fills `buffer` from `address` on, and returns the number of bytes that could be read. That is 0 if the address is not
/// mapped, the thread has exited, or the kernel forbids it.
pub fn read(task: Task, address: u64, buffer: &mut [u8]) -> usize {
    let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
    // The sampled thread may have exited, and so may the main thread.
    let through =
        |id: u32| process_vm_readv(Pid::from_raw(id as i32), &mut [IoSliceMut::new(buffer)], &remote).ok();
    [task.tid, task.pid].into_iter().find_map(through).unwrap_or(0)
}
