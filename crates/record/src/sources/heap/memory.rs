//! callsite's side of the shared memory: creating it, taking records out of its rings in order, and its futexes.

use anyhow::{Context, Result};
use callsite_heap::shared::{Owner, Record, Rendezvous, Ring, Shared};
use callsite_profile::HeapLosses;
use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::thread::futex::{self, Flags, Timespec};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// The name of the memory's file, as `/proc/PID/maps` shows it after `/memfd:`.
pub const NAME: &str = "callsite-heap";
/// The longest time that a record waits in a ring.
const POLL_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

pub struct SharedMemory {
    file: File,
    map: MmapRaw,
}

impl std::ops::Deref for SharedMemory {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        // SAFETY: The mapping has the right size, and any bytes are valid for it. All its fields are atomics or cells.
        unsafe { &*self.map.as_ptr().cast() }
    }
}

impl SharedMemory {
    pub fn create(interval: Option<u64>, stack_size: u32) -> Result<Self> {
        let create = || {
            let file = File::from(memfd_create(NAME, MemfdFlags::CLOEXEC)?);
            // A page takes memory only once it is used.
            file.set_len(size_of::<Shared>() as u64)?;
            anyhow::Ok(Self { map: MmapRaw::map_raw(&file)?, file })
        };
        let memory = create().context("cannot create the shared memory of --heap")?;
        memory.token.store(fastrand::u64(..), Relaxed);
        memory.interval.store(interval.unwrap_or(0), Relaxed);
        memory.stack_size.store(stack_size.into(), Relaxed);
        Ok(memory)
    }

    /// The program opens the memory through `/proc`, so that it inherits no descriptor.
    pub fn rendezvous(&self) -> Rendezvous {
        let text = format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd());
        let mut rendezvous = Rendezvous { token: self.token.load(Relaxed).to_ne_bytes(), path: [0; _] };
        rendezvous.path[..text.len()].copy_from_slice(text.as_bytes());
        rendezvous
    }

    /// Finds the earliest record whose sequence number is below `limit`, with its stack. It stays in its ring until it is
    /// released.
    pub fn next_record(&self, limit: u64) -> Option<(Record, &[u8], &Ring)> {
        let firsts = self.rings.iter().filter_map(|ring| {
            let tail = ring.tail.load(Relaxed);
            // SAFETY: A ring has room for a record at any position, and any bytes are a valid record.
            let first = || unsafe { ring.at(tail).cast::<Record>().read_unaligned() };
            (tail < ring.head.load(Acquire)).then(first).zip(Some(ring))
        });
        let (record, ring) =
            firsts.filter(|(record, _)| record.sequence < limit).min_by_key(|(record, _)| record.sequence)?;
        let (start, length) = (ring.at(ring.tail.load(Relaxed)), record.length() as usize);
        // SAFETY: `length` is at most that of the largest record, and the program leaves these bytes alone until they are
        // released. The stack is not copied, because unwinding reads only a few words of it.
        let bytes = unsafe { std::slice::from_raw_parts(start, length) };
        Some((record, &bytes[size_of::<Record>()..], ring))
    }

    pub fn release(ring: &Ring, record: &Record) {
        ring.tail.fetch_add(record.length(), Release);
    }

    /// The entries of the threads that are in use, each with its owner.
    pub fn owned_threads(&self) -> impl Iterator<Item = (usize, Owner)> {
        self.thread_owners.iter().map(owner_of).enumerate().filter_map(|(index, owner)| Some((index, owner?)))
    }

    /// Unlocks the rings of a process that has ended. It may have been killed in the middle of a record.
    pub fn unlock_rings_of(&self, process: u32) {
        let is_held = |ring: &&Ring| owner_of(&ring.owner).is_some_and(|owner| owner.process == process);
        self.rings.iter().filter(is_held).for_each(|ring| ring.owner.store(0, Release));
    }

    /// The losses since the previous call.
    pub fn take_losses(&self) -> HeapLosses {
        HeapLosses {
            records: self.lost_records.swap(0, Relaxed),
            threads: self.lost_threads.swap(0, Relaxed),
            allocations: self.uncounted_allocations.swap(0, Relaxed),
            frees: self.unseen_frees.swap(0, Relaxed),
        }
    }

    /// Shows the program that callsite is alive, and wakes its threads that wait.
    pub fn report_progress(&self) {
        self.progress.fetch_add(1, AcqRel);
        wake(&self.progress);
    }

    /// Makes the program stop waiting for callsite, for good. `stalled_at` has to be one more than the final `progress`.
    pub fn close(&self) {
        self.stalled_at.store(self.progress.load(Relaxed).wrapping_add(2), Relaxed);
        self.report_progress();
    }

    /// Sleeps until a thread waits for callsite, or for a short while.
    pub fn wait(&self) {
        // The wait fails if it times out or if the bell has already been rung. Both are normal.
        let _ = futex::wait(&self.doorbell, Flags::empty(), 0, Some(&POLL_TIMEOUT));
        self.doorbell.store(0, Release);
    }

    pub fn wake_reader(&self) {
        self.doorbell.store(1, Release);
        wake(&self.doorbell);
    }
}

fn owner_of(word: &AtomicU64) -> Option<Owner> {
    Owner::from_bits(word.load(Acquire))
}

fn wake(futex: &AtomicU32) {
    // This fails only for a bad address.
    let _ = futex::wake(futex, Flags::empty(), i32::MAX as u32);
}
