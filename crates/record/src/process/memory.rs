//! Reading the memory of another process.

use crate::events::Task;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use std::cell::RefCell;
use std::io::IoSliceMut;

/// A stack is read in aligned blocks of this size, which never cross the end of a page. The page beyond a stack may
/// be a device's memory, where a read has side effects.
const BLOCK_SIZE: usize = 4096;
const WORD_SIZE: usize = size_of::<u64>();

/// Fills `buffer` from `address` on, and returns the number of bytes that could be read. That is 0 if the address is not
/// mapped, the thread has exited, or the kernel forbids it.
pub fn read(task: Task, address: u64, buffer: &mut [u8]) -> usize {
    let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
    // The sampled thread may have exited, and so may the main thread.
    let through =
        |id: u32| process_vm_readv(Pid::from_raw(id as i32), &mut [IoSliceMut::new(buffer)], &remote).ok();
    [task.tid, task.pid].into_iter().find_map(through).unwrap_or(0)
}

/// Reads the words of one stack, and caches the latest block so that most of them need no system call.
pub struct BlockReader<F> {
    /// Fills a buffer from an address on, and returns whether that succeeded.
    read: F,
    /// The address and the bytes of the latest block.
    latest: RefCell<(Option<u64>, [u8; BLOCK_SIZE])>,
}

impl<F: Fn(u64, &mut [u8]) -> bool> BlockReader<F> {
    pub fn new(read: F) -> Self {
        Self { read, latest: RefCell::new((None, [0; BLOCK_SIZE])) }
    }

    /// A failure is not logged, because the unwinder reports it as the end of the stack.
    pub fn word(&self, address: u64) -> Option<u64> {
        let offset = address as usize % BLOCK_SIZE;
        if offset + WORD_SIZE > BLOCK_SIZE {
            let mut word = [0; WORD_SIZE];
            return (self.read)(address, &mut word).then(|| u64::from_ne_bytes(word));
        }
        let (block_address, block) = &mut *self.latest.borrow_mut();
        let wanted = address - offset as u64;
        if *block_address != Some(wanted) {
            // A read that fails may have overwritten part of the block.
            *block_address = (self.read)(wanted, block).then_some(wanted);
        }
        block_address.and(block[offset..].first_chunk()).map(|word| u64::from_ne_bytes(*word))
    }
}
