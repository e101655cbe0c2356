//! Counting one thread's allocations, and recording those that are sampled.

use super::arch::{self, Caller};
use super::next::Function;
use super::process::{self, PROCESS};
use super::shadow::{Block, Entry, GRANULE};
use super::{rings, stack, sys};
use crate::sampling::{Rate, Seen};
use crate::shared::{self, Owner, Record, Shared, kind};
use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU64, compiler_fence};

/// A thread adds its pending bytes to those of its process when they exceed this. The peak of a program with several
/// threads can be off by as much for each thread.
const MAX_PENDING_BYTES: i64 = 8 << 10;
/// Only this much of a new block is searched for blocks that were freed unseen.
const MAX_SEARCHED_BYTES: usize = 64 << 10;
/// The address of code within its page is the same in every run.
const PAGE_SIZE: usize = 4096;

/// The value of `Local::key` while the thread is in this library, and for a thread that is not counted.
const BUSY: u64 = u64::MAX;

/// The thread-local variables, which start as zeros.
#[repr(C)]
pub struct Local {
    /// The thread's state, which is encoded so that the usual case takes one comparison:
    ///
    /// - The serial number of the process plus 1 means that the other fields are valid.
    /// - `BUSY` means that the call is passed on uncounted, as when the real allocator calls `malloc` itself.
    /// - Anything else means that the thread has to register. A new thread has 0, and a forked child its parent's number.
    key: AtomicU64,
    counters: *const shared::Thread,
    owner: Owner,
    stack_top: usize,
    /// Whether the thread has called `dlopen`, and callsite has yet to read the new mappings.
    pub has_new_code: Cell<bool>,
    has_unseen_frees: Cell<bool>,
}

pub struct Allocation<'a> {
    pub address: usize,
    pub size: usize,
    pub kind: u32,
    /// The real function that was called.
    pub function: &'a Function,
    pub caller: Caller,
}

// Without the standard library, stable Rust has no thread-local variables. The initial-exec model also matters, because
// the others may call `malloc`.
core::arch::global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".balign 8",
    ".globl callsite_thread_local",
    ".hidden callsite_thread_local",
    "callsite_thread_local: .zero {size}",
    ".popsection",
    size = const size_of::<Local>(),
);

/// The calling thread, for as long as it is in this library.
pub struct Thread {
    local: *mut Local,
    key: u64,
}

/// Adds to a counter that only this thread writes, without the cost of an atomic addition.
#[inline(always)]
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}

impl Thread {
    /// Returns `None` if this call is not to be counted.
    #[inline(always)]
    pub fn enter() -> Option<Self> {
        let local = arch::local();
        // SAFETY: The variables are this thread's.
        unsafe {
            let mut key = (*local).key.load(Relaxed);
            (*local).key.store(BUSY, Relaxed);
            // A signal handler may allocate, and must find the thread busy for as long as it is.
            compiler_fence(SeqCst);
            if key != PROCESS.serial.load(Relaxed) + 1 {
                key = register(local, key)?;
            }
            Some(Self { local, key })
        }
    }
}

/// The methods are those of `Local`, so that a `Thread` can stay in registers.
impl core::ops::Deref for Thread {
    type Target = Local;

    #[inline(always)]
    fn deref(&self) -> &Local {
        // SAFETY: Only `register` changes the fields other than the key.
        unsafe { &*self.local }
    }
}

impl Local {
    #[inline(always)]
    fn counters(&self) -> &shared::Thread {
        // SAFETY: The thread is registered, and the shared memory is never unmapped.
        unsafe { &*self.counters }
    }

    #[inline(always)]
    fn shared(&self) -> &'static Shared {
        // SAFETY: A thread is registered only in a process that is connected.
        unsafe { process::shared() }
    }

    #[inline(always)]
    pub fn allocated(&self, Allocation { address, size, kind, function, caller }: Allocation) {
        let counters = self.counters();
        let Some(entry) = PROCESS.shadow.find(address).or_else(|| self.create_entry(address)) else { return };
        if entry.is_set() | self.has_unseen_frees.get() {
            self.free_unseen(address, size);
        }
        // The depth of the stack tells apart most callers of a function such as `xmalloc`.
        let depth = self.stack_top.wrapping_sub(caller.stack_pointer());
        let call_site = depth.wrapping_mul(PAGE_SIZE) + caller.return_address() % PAGE_SIZE;
        // SAFETY: This thread owns the strata.
        let strata = unsafe { &mut *counters.strata.get() };
        let weight = strata.sample(size as u64, call_site as u64, || rate(self.shared()));
        let is_sampled = weight.is_some_and(|weight| {
            self.record_sample(Allocation { address, size, kind, function, caller }, weight.into())
        });
        entry.set(Block { size, is_sampled });
        if !is_sampled {
            add(&counters.bytes, size as u64);
            add(&counters.allocations, 1);
            self.add_live(counters, size);
        }
    }

    /// Call this before the real allocator gets the block. Returns its size, if its allocation was counted.
    #[inline(always)]
    pub fn freeing(&self, address: usize, kind: u32) -> Option<usize> {
        let Block { size, is_sampled } = PROCESS.shadow.find(address)?.take()?;
        // If the record is lost, taking the bytes from those that were not sampled still keeps the total right.
        if !is_sampled || !self.record_free(address, kind) {
            let pending = self.counters().pending.load(Relaxed).wrapping_sub(size as i64);
            self.counters().pending.store(pending, Relaxed);
            if pending < -MAX_PENDING_BYTES {
                self.flush();
            }
        }
        Some(size)
    }

    /// Ends the blocks that start within a new one, which the library did not see freed. Once the thread has found one at the
    /// very address of a new block, it searches all its new blocks.
    #[cold]
    #[inline(never)]
    fn free_unseen(&self, address: usize, size: usize) {
        self.has_unseen_frees.set(true);
        for inside in (address..address + size.clamp(1, MAX_SEARCHED_BYTES)).step_by(GRANULE) {
            if self.freeing(inside, kind::FREE).is_some() {
                self.shared().unseen_frees.fetch_add(1, Relaxed);
            }
        }
    }

    /// Makes a block live again, after `realloc` has failed.
    #[cold]
    #[inline(never)]
    pub fn keep_unsampled(&self, address: usize, size: usize) {
        if let Some(entry) = PROCESS.shadow.find(address) {
            entry.set(Block { size, is_sampled: false });
            self.add_live(self.counters(), size);
        }
    }

    pub fn checkpoint(&self) {
        rings::write_and_wait(self.shared(), self.new_record(kind::CHECKPOINT));
    }

    #[cold]
    #[inline(never)]
    fn create_entry(&self, address: usize) -> Option<Entry> {
        let entry = PROCESS.shadow.create(address);
        if entry.is_none() {
            self.shared().uncounted_allocations.fetch_add(1, Relaxed);
        }
        entry
    }

    #[inline(always)]
    fn add_live(&self, counters: &shared::Thread, size: usize) {
        let pending = counters.pending.load(Relaxed).wrapping_add(size as i64);
        counters.pending.store(pending, Relaxed);
        counters.pending_peak.store(pending.max(counters.pending_peak.load(Relaxed)), Relaxed);
        if pending > MAX_PENDING_BYTES {
            self.flush();
        }
    }

    #[cold]
    #[inline(never)]
    fn flush(&self) {
        let processes = &self.shared().processes;
        self.counters().flush_to(&processes[self.owner.process as usize % processes.len()]);
    }

    fn new_record(&self, kind: u32) -> Record {
        self.flush();
        let shared::Thread { allocations, samples, .. } = self.counters();
        let allocation_count = allocations.load(Relaxed) + samples.load(Relaxed);
        Record { kind, owner: self.owner, allocation_count, ..Record::default() }
    }

    /// Returns whether the record was written.
    #[cold]
    #[inline(never)]
    fn record_sample(
        &self,
        Allocation { address, size, kind, function, caller }: Allocation,
        weight: u64,
    ) -> bool {
        // The dynamic linker allocates before it has mapped the library, too.
        if self.has_new_code.get() && !process::is_in_dynamic_linker(caller.return_address()) {
            self.has_new_code.set(false);
            self.checkpoint();
        }
        let Seen { samples, allocations, bytes, .. } = &self.shared().seen;
        samples.fetch_add(1, Relaxed);
        allocations.fetch_add(weight, Relaxed);
        bytes.fetch_add(weight.saturating_mul(size as u64), Relaxed);
        add(&self.counters().samples, 1);
        let record = Record {
            address: address as u64,
            size: size as u64,
            weight,
            instruction_pointer: function.address() as u64,
            stack_pointer: caller.stack_pointer() as u64,
            frame_pointer: caller.frame_pointer() as u64,
            return_address: caller.return_address() as u64,
            thread_name: sys::thread_name(),
            ..self.new_record(kind)
        };
        rings::write(self.shared(), record).is_some()
    }

    #[cold]
    #[inline(never)]
    fn record_free(&self, address: usize, kind: u32) -> bool {
        rings::write(self.shared(), Record { address: address as u64, ..self.new_record(kind) }).is_some()
    }
}

impl Drop for Thread {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        (**self).key.store(self.key, Relaxed);
    }
}

#[cold]
#[inline(never)]
fn rate(shared: &Shared) -> Rate {
    let Seen { samples, stack_bytes, allocations, bytes, nanoseconds } = &shared.seen;
    let [samples, stack_bytes, allocations, bytes, nanoseconds] =
        [samples, stack_bytes, allocations, bytes, nanoseconds].map(|number| number.load(Relaxed));
    match shared.interval.load(Relaxed) {
        0 => Rate::Adaptive(Seen { samples, stack_bytes, allocations, bytes, nanoseconds }),
        interval => Rate::Interval(interval),
    }
}

/// Gives the thread its counters, and returns its key. If that fails, the thread stays busy for good.
///
/// # Safety
/// `local` must be the calling thread's, and its key must be `BUSY`.
#[cold]
#[inline(never)]
unsafe fn register(local: *mut Local, previous_key: u64) -> Option<u64> {
    if previous_key == BUSY {
        return None;
    }
    let shared = process::start()?;
    let owner = Owner { process: PROCESS.index.load(Relaxed), tid: sys::outer_ids().tid };
    let claim = || shared.thread_owners.iter().position(|entry| rings::claim(entry, owner));
    let Some(index) = rings::wait_for(shared, claim) else {
        shared.lost_threads.fetch_add(1, Relaxed);
        return None;
    };
    let counters = &shared.threads[index];
    // SAFETY: The thread now owns the strata, and the caller vouches for `local`.
    unsafe {
        (*counters.strata.get()).seed(sys::monotonic_now() ^ owner.to_bits().reverse_bits());
        *local = Local {
            key: BUSY.into(),
            counters,
            owner,
            stack_top: stack::top_above(&raw const owner as usize),
            has_new_code: false.into(),
            has_unseen_frees: false.into(),
        };
    }
    Some(PROCESS.serial.load(Relaxed) + 1)
}
