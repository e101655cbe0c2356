//! Writing records to the rings, and waiting for callsite for as long as it shows signs of life.

use super::{stack, sys};
use crate::shared::{MAX_RECORD_SIZE, MAX_STACK_COPY, Owner, RING_SIZE, Record, Ring, Shared};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

const SLEEP_NANOSECONDS: u64 = 10_000_000;
/// callsite counts as stuck after this many sleeps without progress. Counting sleeps, and not reading a clock, leaves out
/// the time in which both were suspended.
const MAX_IDLE_SLEEPS: u32 = 200;
/// What callsite has not provided in this many rounds will not come, as when there are too many threads.
const MAX_ROUNDS: u32 = 1000;

/// Takes an entry or a lock, if it is free.
pub fn claim(word: &AtomicU64, owner: Owner) -> bool {
    word.load(Relaxed) == 0 && word.compare_exchange(0, owner.to_bits(), Acquire, Relaxed).is_ok()
}

/// Repeats an attempt that needs callsite's help. The result is `None` if callsite is dead or stuck.
pub fn wait_for<T>(shared: &Shared, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    for _ in 0..MAX_ROUNDS {
        let progress = shared.progress.load(Acquire);
        let result = attempt();
        if result.is_some() || !wait_for_progress(shared, progress) {
            return result;
        }
    }
    None
}

#[cold]
fn wait_for_progress(shared: &Shared, progress: u32) -> bool {
    let stalled = progress.wrapping_add(1);
    let mut sleeps = 0;
    while shared.progress.load(Acquire) == progress {
        if shared.stalled_at.load(Relaxed) == stalled {
            return false;
        }
        shared.doorbell.store(1, Release);
        sys::futex_wake(&shared.doorbell);
        // A frequent signal can end every sleep early, so those count too, but for less.
        sleeps += if sys::futex_wait(&shared.progress, progress, SLEEP_NANOSECONDS) { 10 } else { 1 };
        if sleeps >= 10 * MAX_IDLE_SLEEPS {
            shared.stalled_at.store(stalled, Relaxed);
        }
    }
    true
}

/// Locks a ring that has room for a record. The first rings are preferred, so that the others take no memory.
///
/// Allocations may fill only half of a ring. If callsite stalls, the rest is left for the records that free those blocks.
fn lock<'a>(shared: &'a Shared, record: &Record) -> Option<&'a Ring> {
    let max_fill = if record.stack_pointer != 0 { RING_SIZE / 2 } else { RING_SIZE - MAX_RECORD_SIZE as u64 };
    let has_room = |ring: &Ring| ring.head.load(Relaxed).wrapping_sub(ring.tail.load(Acquire)) <= max_fill;
    shared.rings.iter().filter(|ring| has_room(ring) && claim(&ring.owner, record.owner)).find(|ring| {
        // Another thread may have filled the ring just before it was locked.
        let is_usable = has_room(ring);
        if !is_usable {
            ring.owner.store(0, Release);
        }
        is_usable
    })
}

/// Completes a record and writes it, with a copy of the stack if it has a stack pointer. Returns the ring and the
/// position of the record's end, or `None` if it was lost.
pub fn write(shared: &Shared, mut record: Record) -> Option<(&Ring, u64)> {
    let Some(ring) = wait_for(shared, || lock(shared, &record)) else {
        shared.lost_records.fetch_add(1, Relaxed);
        return None;
    };
    let head = ring.head.load(Relaxed);
    if record.stack_pointer != 0 {
        let limit = (shared.stack_size.load(Relaxed) as usize).min(MAX_STACK_COPY);
        let copy = ring.at(head).wrapping_add(size_of::<Record>());
        // SAFETY: The ring is locked, and has room for a record with the largest copy.
        record.stack_length = unsafe { stack::copy(record.stack_pointer as usize, copy, limit) } as u32;
        shared.seen.stack_bytes.fetch_add(record.stack_length.into(), Relaxed);
    }
    let process = &shared.processes[record.owner.process as usize % shared.processes.len()];
    record.time = sys::monotonic_now();
    record.sequence = shared.sequence.fetch_add(1, AcqRel);
    process.last_sequence.fetch_max(record.sequence, AcqRel);
    record.live = process.live.load(Relaxed);
    record.peak = process.peak.swap(record.live, Relaxed);
    // SAFETY: As above.
    unsafe { ring.at(head).cast::<Record>().write_unaligned(record) };
    let end = head + record.length();
    ring.head.store(end, Release);
    ring.owner.store(0, Release);
    Some((ring, end))
}

/// Writes a record, and waits until callsite has read it. Returns whether it was written.
pub fn write_and_wait(shared: &Shared, record: Record) -> bool {
    let Some((ring, end)) = write(shared, record) else { return false };
    wait_for(shared, || (ring.tail.load(Acquire) >= end).then_some(()));
    true
}
