//! The layout of the memory that callsite shares with every process of the recorded program.
//!
//! A sampled block is described by records: one for its allocation, and one when it is freed. All other blocks only
//! change counters. Both live in this memory, so they survive a crash of the program. The memory starts as zeros.

use crate::sampling::{Seen, Strata};
use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, Ordering::Relaxed};

/// The number of processes, and of threads that allocate, that can be alive at once.
pub const MAX_PROCESSES: usize = 4096;
pub const MAX_THREADS: usize = 4096;
/// This many threads can write a record at the same time.
pub const RING_COUNT: usize = 8;
pub const RING_SIZE: u64 = 4 << 20;
pub const MAX_STACK_COPY: usize = 64 << 10;
pub const MAX_RECORD_SIZE: usize = size_of::<Record>() + MAX_STACK_COPY;

/// Tells the library where the shared memory is. callsite writes it into its copy of the library's file, because the
/// first allocation can come before the C library has set up the environment.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rendezvous {
    /// The value of [`Shared::token`]. It guards against another process that has reused callsite's ID.
    pub token: [u8; 8],
    /// The path of the memory's file, which ends with a NUL.
    pub path: [u8; 40],
}

impl Rendezvous {
    /// The value that the library is built with.
    pub const BLANK: Self = Self { token: *b"callsite", path: *b"\0the path of the shared memory goes here" };
}

#[repr(C)]
pub struct Shared {
    pub token: AtomicU64,
    /// The mean number of bytes between two samples, or 0 if the library is to choose.
    pub interval: AtomicU64,
    /// The most bytes of the stack to copy with a sample.
    pub stack_size: AtomicU64,
    /// The number that the next record gets. It orders the records of all rings.
    pub sequence: AtomicU64,
    pub seen: Seen<AtomicU64>,
    /// The records that were dropped because callsite did not make room for them.
    pub lost_records: AtomicU64,
    /// The threads that found no free entry in the tables below, and whose allocations were not counted.
    pub lost_threads: AtomicU64,
    /// The allocations that were not counted because the process could map no shadow memory for them.
    pub uncounted_allocations: AtomicU64,
    /// The blocks that must have been freed by a call that the library did not see.
    pub unseen_frees: AtomicU64,
    /// The futex on which callsite sleeps.
    pub doorbell: AtomicU32,
    /// The futex on which the program waits. callsite adds 1 to it whenever it has emptied the rings.
    pub progress: AtomicU32,
    /// While this is `progress` plus 1, callsite is dead or stuck, and nothing waits for it.
    pub stalled_at: AtomicU32,
    pub processes: [Process; MAX_PROCESSES],
    /// The [`Owner`] of each entry of `threads`, or 0. Only callsite frees an entry, after its thread has exited.
    pub thread_owners: [AtomicU64; MAX_THREADS],
    pub threads: [Thread; MAX_THREADS],
    pub rings: [Ring; RING_COUNT],
}

/// One program in one process. After `fork` and after `exec`, the process takes a new entry.
#[repr(C, align(64))]
pub struct Process {
    /// This is 0 if the entry is free.
    pub pid: AtomicU32,
    /// The sequence number of the process's latest record.
    pub last_sequence: AtomicU64,
    /// The bytes in live blocks that were not sampled, apart from each thread's `pending` bytes.
    pub live: AtomicI64,
    /// The highest value of `live` since the process's latest record.
    pub peak: AtomicI64,
}

/// The counters of one thread, which only that thread writes. The next owner of the entry goes on from the same values.
#[repr(C, align(64))]
pub struct Thread {
    /// The sum of the sizes of the blocks that were not sampled.
    pub bytes: AtomicU64,
    /// The number of those blocks.
    pub allocations: AtomicU64,
    pub samples: AtomicU64,
    /// The change of [`Process::live`] that the thread has yet to make. An atomic addition at every call would be slow.
    pub pending: AtomicI64,
    /// The highest value of `pending` since it was last added.
    pub pending_peak: AtomicI64,
    /// callsite never reads this.
    pub strata: UnsafeCell<Strata>,
}

impl Thread {
    /// Adds the pending bytes to the process. Only the thread itself may do that, or callsite once it has exited.
    pub fn flush_to(&self, process: &Process) {
        let (pending, peak) = (self.pending.load(Relaxed), self.pending_peak.load(Relaxed));
        self.pending.store(0, Relaxed);
        self.pending_peak.store(0, Relaxed);
        let before = process.live.fetch_add(pending, Relaxed);
        process.peak.fetch_max(before.saturating_add(peak), Relaxed);
    }
}

/// A ring buffer of records, which any thread may lock to write one. A thread that is stopped or killed in the middle of
/// a record holds up neither callsite nor the other rings.
#[repr(C, align(64))]
pub struct Ring {
    /// The [`Owner`] of the lock, or 0.
    pub owner: AtomicU64,
    /// The number of bytes that have been written, and that have been read.
    pub head: AtomicU64,
    pub tail: AtomicU64,
    /// A record starts at its position modulo `RING_SIZE`. It never wraps around, so the last one needs room at the end.
    data: UnsafeCell<[u8; RING_SIZE as usize + MAX_RECORD_SIZE]>,
}

impl Ring {
    /// The record at this position. There is room for `MAX_RECORD_SIZE` bytes.
    pub fn at(&self, position: u64) -> *mut u8 {
        self.data.get().cast::<u8>().wrapping_add((position % RING_SIZE) as usize)
    }
}

// SAFETY: The strata belong to the owner of their entry. A ring's data is handed over through its head and its tail.
unsafe impl Sync for Shared {}

/// A thread of the program.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Owner {
    /// The index in [`Shared::processes`].
    pub process: u32,
    pub tid: u32,
}

impl Owner {
    /// This is never 0, because no thread has the ID 0.
    pub fn to_bits(self) -> u64 {
        u64::from(self.process) << 32 | u64::from(self.tid)
    }

    pub fn from_bits(bits: u64) -> Option<Self> {
        (bits != 0).then_some(Self { process: (bits >> 32) as u32, tid: bits as u32 })
    }
}

/// The values of [`Record::kind`].
pub mod kind {
    /// The first record of a program. `address` is where it has mapped the shared memory.
    pub const START: u32 = 1;
    /// The process has loaded or unloaded code, or is about to unload some or to exit. It waits until callsite has read this
    /// record, and with it the mappings.
    pub const CHECKPOINT: u32 = 2;
    pub const ALLOCATE: u32 = 3;
    /// An allocation by which `realloc` enlarged a block.
    pub const GROW: u32 = 4;
    pub const FREE: u32 = 5;
    /// The block was given to `realloc`.
    pub const REALLOCATE: u32 = 6;
    /// This takes the place of `START` in a forked child.
    pub const FORKED: u32 = 7;
}

/// The header of a record. In an allocation, a copy of the stack follows it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    pub sequence: u64,
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    pub time: u64,
    pub kind: u32,
    pub stack_length: u32,
    pub owner: Owner,
    /// The process's [`Process::live`] and [`Process::peak`] just before this record.
    pub live: i64,
    pub peak: i64,
    /// The number of allocations that the thread has made. Only differences have a meaning.
    pub allocation_count: u64,
    pub address: u64,
    pub size: u64,
    /// The number of allocations that this sample stands for.
    pub weight: u64,
    /// The registers as they would be at the first instruction of the real allocator.
    pub instruction_pointer: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    pub return_address: u64,
    pub thread_name: [u8; 16],
}

impl Record {
    /// The bytes that the record takes in its ring.
    pub fn length(&self) -> u64 {
        (size_of::<Self>() + (self.stack_length as usize).min(MAX_STACK_COPY)).next_multiple_of(8) as u64
    }
}
