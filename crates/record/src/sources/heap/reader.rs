//! The thread that reads the records of all processes, unwinds their stacks, and frees the entries of what has exited.
//!
//! It works in rounds. A round takes the records that were numbered before it began. Whatever such a record depends on,
//! such as the `free` of the same address in another thread, has been written by then.

use super::history::{Counts, History};
use super::mappings::KnownMappings;
use super::memory::SharedMemory;
use super::processes::{Process, poll_exits};
use crate::events::queue::Sender;
use crate::events::{AllocationCall, Event, HeapUpdate, Task, monotonic_now};
use crate::processor::SecondUnwinder;
use callsite_binary::arch::{HOST, Registers};
use callsite_heap::shared::{MAX_THREADS, Owner, Record, kind};
use callsite_profile::address::ProcessAddress;
use callsite_profile::{HeapLosses, SampledBlock, StackEnd, UnwindError};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A round ends after this many records, so that a program that waits for room soon sees progress.
const MAX_ROUND_RECORDS: u64 = 4096;
/// The counters of the threads, and the memory of the processes, are read at intervals of this many nanoseconds.
const MEASURE_INTERVAL: u64 = 50_000_000;

pub struct Reader<'a> {
    memory: &'a SharedMemory,
    unwinder: &'a SecondUnwinder,
    /// The start of the run, on the clock of the records.
    origin: u64,
    /// The processes by their indexes in the shared memory.
    processes: BTreeMap<u32, Process>,
    history: History,
    updates: Vec<HeapUpdate>,
    /// The number of entries for threads that have ever been in use.
    used_threads: usize,
    next_measurement: u64,
}

impl<'a> Reader<'a> {
    pub fn new(memory: &'a SharedMemory, unwinder: &'a SecondUnwinder, origin: u64) -> Self {
        let (processes, updates) = Default::default();
        let history = History::new();
        Self { memory, unwinder, origin, processes, history, updates, used_threads: 0, next_measurement: 0 }
    }

    /// Sends events until `is_stopping` is set, and the records up to that moment have been read.
    pub fn run(mut self, events: &Sender, is_stopping: &AtomicBool) {
        while !is_stopping.load(Relaxed) {
            let is_complete = self.read_round(self.memory.sequence.load(Acquire));
            self.memory.report_progress();
            self.send(events);
            if is_complete {
                self.memory.wait();
            }
        }
        let limit = self.memory.sequence.load(Acquire);
        while !self.read_round(limit) {
            self.memory.report_progress();
        }
        self.measure();
        // These are still running, and change the counters. Their blocks stay live.
        let memory = self.memory;
        for (index, process) in &mut self.processes {
            let entry = &memory.processes[*index as usize];
            let threads = memory.owned_threads().filter(|(_, owner)| owner.process == *index);
            let pending = threads.map(|(thread, _)| memory.threads[thread].pending.load(Relaxed));
            let live = pending.fold(entry.live.load(Relaxed), i64::wrapping_add);
            self.history.set_unsampled(&mut process.heap, live, entry.peak.load(Relaxed));
            self.updates.extend(process.unexplained_memory().map(HeapUpdate::Unseen));
        }
        self.send(events);
        self.memory.close();
    }

    fn send(&mut self, events: &Sender) {
        let rows = self.history.take_rows();
        self.updates.extend((!rows.is_empty()).then_some(HeapUpdate::Changes(rows)));
        if !self.updates.is_empty() {
            events.send(self.updates.drain(..).map(Event::Heap).collect());
        }
    }

    /// Returns whether it has read all records with a sequence number below `limit`.
    fn read_round(&mut self, limit: u64) -> bool {
        let (memory, now) = (self.memory, monotonic_now().saturating_sub(self.origin));
        memory.seen.nanoseconds.store(now, Relaxed);
        // A process that has exited ends just after its last record, so that it adds nothing to a later peak.
        poll_exits(self.processes.values_mut());
        let exited = self.processes.iter().filter(|(_, process)| process.has_exited);
        let last_sequence = |index: u32| memory.processes[index as usize].last_sequence.load(Relaxed);
        let mut exited = Vec::from_iter(exited.map(|(index, _)| (last_sequence(*index), *index)));
        exited.sort_unstable_by_key(|ending| std::cmp::Reverse(*ending));
        for _ in 0..MAX_ROUND_RECORDS {
            let next = memory.next_record(limit);
            let (sequence, time) = match &next {
                Some((record, ..)) => (record.sequence, record.time.saturating_sub(self.origin).min(now)),
                None => (limit, now),
            };
            while let Some((_, index)) = exited.pop_if(|(last, _)| *last < sequence) {
                self.history.advance_to(time);
                self.end_process(index);
            }
            let Some((record, stack, ring)) = next else {
                self.history.advance_to(now);
                self.poll_unsampled(limit);
                self.free_exited_threads(now >= self.next_measurement);
                if now >= self.next_measurement {
                    self.next_measurement = now + MEASURE_INTERVAL;
                    self.measure();
                }
                return true;
            };
            self.history.advance_to(time);
            self.take(&record, stack);
            SharedMemory::release(ring, &record);
            if matches!(record.kind, kind::START | kind::FORKED | kind::CHECKPOINT) {
                memory.report_progress();
            }
        }
        false
    }

    /// Reads the live bytes of each process whose records have all been read. It may write no other for a long time.
    fn poll_unsampled(&mut self, limit: u64) {
        for (index, process) in &mut self.processes {
            let entry = &self.memory.processes[*index as usize];
            let (live, peak) = (entry.live.load(Acquire), entry.peak.load(Acquire));
            if entry.last_sequence.load(Acquire) < limit
                && entry.peak.compare_exchange(peak, live, Relaxed, Relaxed).is_ok()
            {
                self.history.set_unsampled(&mut process.heap, live, peak);
            }
        }
    }

    fn take(&mut self, record: &Record, stack: &[u8]) {
        let Owner { process: index, tid } = record.owner;
        if matches!(record.kind, kind::START | kind::FORKED) {
            return self.start_process(record);
        }
        let Some(process) = self.processes.get_mut(&index) else { return };
        self.history.set_unsampled(&mut process.heap, record.live, record.peak);
        match record.kind {
            kind::CHECKPOINT => {
                process.mappings.read(tid, self.unwinder);
                process.measure_memory();
            }
            kind::ALLOCATE | kind::GROW => {
                let stack_at_limit = u64::from(record.stack_length) >= self.memory.stack_size.load(Relaxed);
                if let Some(block) = unwind(record, (stack, stack_at_limit), process, self.unwinder) {
                    self.history.allocate(&mut process.heap, record, block);
                }
            }
            _ => self.history.free(&mut process.heap, record),
        }
    }

    fn start_process(&mut self, record: &Record) {
        let Owner { process: index, tid } = record.owner;
        let Some(entry) = self.memory.processes.get(index as usize) else { return };
        let pid = entry.pid.load(Relaxed);
        // The process has called `exec`, or has reused the ID of one that has exited.
        if let Some((&previous, _)) =
            self.processes.iter().find(|(_, known)| known.pid == pid && known.is_identified())
        {
            self.end_process(previous);
        }
        let mut mappings = KnownMappings::new(pid, record.address, record.thread_name, self.unwinder);
        mappings.read(tid, self.unwinder);
        let connected = |path: &Path| HeapUpdate::Connected {
            pid,
            path: path.to_owned(),
            is_forked: record.kind == kind::FORKED,
        };
        self.updates.extend(mappings.executable().map(connected));
        self.processes.insert(index, Process::new(pid, mappings, self.memory.stalled_at.load(Relaxed) == 0));
    }

    /// Call this when none of the process's threads is left, and all its records have been read.
    fn end_process(&mut self, index: u32) {
        self.free_threads(|_, owner| owner.process == index);
        let Some(mut process) = self.processes.remove(&index) else { return };
        self.memory.unlock_rings_of(index);
        let entry = &self.memory.processes[index as usize];
        self.history.set_unsampled(
            &mut process.heap,
            entry.live.swap(0, Relaxed),
            entry.peak.swap(0, Relaxed),
        );
        entry.pid.store(0, Release);
        self.history.end_process(&mut process.heap);
        process.mappings.forget_process(self.unwinder);
        self.updates.extend(process.unexplained_memory().map(HeapUpdate::Unseen));
    }

    /// Asking the kernel about every thread is slow, so it is done only when it `is_due`, or when half the entries are taken.
    fn free_exited_threads(&mut self, is_due: bool) {
        if is_due || self.memory.thread_owners[MAX_THREADS / 2].load(Relaxed) != 0 {
            self.free_threads(|process, owner| process.has_thread_exited(owner.tid));
        }
    }

    fn free_threads(&mut self, has_exited: impl Fn(&Process, Owner) -> bool) {
        let memory = self.memory;
        for (thread, owner) in memory.owned_threads() {
            self.used_threads = self.used_threads.max(thread + 1);
            if let Some(process) = self.processes.get_mut(&owner.process)
                && has_exited(process, owner)
            {
                memory.threads[thread].flush_to(&memory.processes[owner.process as usize]);
                process.mappings.forget_thread(owner.tid, self.unwinder);
                memory.thread_owners[thread].store(0, Release);
            }
        }
    }

    fn measure(&mut self) {
        let memory = self.memory;
        self.used_threads =
            memory.owned_threads().map(|(thread, _)| thread + 1).fold(self.used_threads, usize::max);
        let mut counted = Counts::default();
        for thread in &memory.threads[..self.used_threads] {
            counted.bytes = counted.bytes.wrapping_add(thread.bytes.load(Relaxed));
            counted.allocations = counted.allocations.wrapping_add(thread.allocations.load(Relaxed));
        }
        self.history.set_counts(counted);
        let losses = memory.take_losses();
        self.updates.extend((losses != HeapLosses::default()).then_some(HeapUpdate::Losses(losses)));
        self.processes.values_mut().for_each(Process::measure_memory);
    }
}

fn unwind(
    record: &Record,
    (stack, stack_at_limit): (&[u8], bool),
    process: &mut Process,
    unwinder: &SecondUnwinder,
) -> Option<SampledBlock> {
    let task = Task { pid: process.pid, tid: record.owner.tid };
    process.mappings.name_thread(task.tid, record.thread_name, unwinder);
    let mut registers = Registers::at(HOST, record.stack_pointer, record.instruction_pointer);
    let roles = registers.roles();
    registers.set(roles.frame_pointer, Some(record.frame_pointer));
    if let Some(link_register) = roles.link_register {
        registers.set(link_register, Some(record.return_address));
    }
    let call = AllocationCall {
        task,
        address: ProcessAddress(record.instruction_pointer),
        registers,
        stack,
        stack_at_limit,
    };
    let is_mapped = |end| end != StackEnd::Broken(UnwindError::UnmappedCode);
    let (stack, thread) = unwinder.unwind_allocation(&call, &is_mapped).or_else(|| {
        process.mappings.read_on_suspicion(task.tid, unwinder);
        unwinder.unwind_allocation(&call, &|_| true)
    })?;
    let weight = record.weight.clamp(1, u32::MAX.into()) as u32;
    Some(SampledBlock { stack, thread, size: record.size, weight, has_grown: record.kind == kind::GROW })
}
