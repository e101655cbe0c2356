//! Turning the records of all processes into the rows of one history.

use callsite_heap::shared::{Record, kind};
use callsite_profile::{FreeCause, HeapChange, SampledBlock};
use rustc_hash::FxHashMap;

/// The live blocks of one process.
#[derive(Default)]
pub struct ProcessHeap {
    /// The sampled blocks, by address.
    blocks: FxHashMap<u64, LiveBlock>,
    sampled_bytes: u64,
    unsampled_bytes: u64,
    /// The most bytes that have been live at once.
    pub peak: u64,
}

struct LiveBlock {
    /// The position of its row.
    position: u32,
    size: u64,
    tid: u32,
    allocation_count: u64,
}

pub struct History {
    /// The rows that have not been taken yet, with their times.
    rows: Vec<(u64, HeapChange)>,
    /// The position of the next row. The processor adds the first.
    position: u32,
    time: u64,
    /// The live bytes of all processes in blocks that were not sampled.
    unsampled_bytes: u64,
    /// The allocations that were not sampled, as far as the rows tell.
    counted: Counts,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub bytes: u64,
    pub allocations: u64,
}

impl History {
    pub fn new() -> Self {
        Self { rows: Vec::new(), position: 1, time: 0, unsampled_bytes: 0, counted: Counts::default() }
    }

    pub fn take_rows(&mut self) -> Vec<(u64, HeapChange)> {
        std::mem::take(&mut self.rows)
    }

    /// Sets the time of the following rows. Two threads can read the clock in another order than they number their records.
    pub fn advance_to(&mut self, time: u64) {
        self.time = self.time.max(time);
    }

    fn push(&mut self, change: HeapChange) {
        self.rows.push((self.time, change));
        self.position += 1;
    }

    /// Takes a process's live bytes that were not sampled, and their peak since the previous call. They can seem negative
    /// while another thread has yet to add its own.
    pub fn set_unsampled(&mut self, process: &mut ProcessHeap, live: i64, peak: i64) {
        let (live, peak) = (live.max(0) as u64, peak.max(live).max(0) as u64);
        process.peak = process.peak.max(process.sampled_bytes.saturating_add(peak));
        if [live, peak] != [process.unsampled_bytes; 2] {
            let others = self.unsampled_bytes.saturating_sub(process.unsampled_bytes);
            (process.unsampled_bytes, self.unsampled_bytes) = (live, others.saturating_add(live));
            self.push(HeapChange::UnsampledLive {
                peak: others.saturating_add(peak),
                live: self.unsampled_bytes,
            });
        }
    }

    /// Takes the sums of all allocations so far that were not sampled.
    pub fn set_counts(&mut self, counted: Counts) {
        let bytes = counted.bytes.saturating_sub(self.counted.bytes);
        let count = counted.allocations.saturating_sub(self.counted.allocations);
        if bytes > 0 || count > 0 {
            self.counted = counted;
            self.push(HeapChange::UnsampledAllocations { bytes, count });
        }
    }

    pub fn allocate(&mut self, process: &mut ProcessHeap, record: &Record, block: SampledBlock) {
        let Record { address, size, allocation_count, owner, .. } = *record;
        if let Some(stale) = process.blocks.remove(&address) {
            self.end(process, &stale, FreeCause::Unknown);
        }
        process
            .blocks
            .insert(address, LiveBlock { position: self.position, size, tid: owner.tid, allocation_count });
        process.sampled_bytes = process.sampled_bytes.saturating_add(size);
        self.push(HeapChange::Allocated(block));
    }

    pub fn free(&mut self, process: &mut ProcessHeap, record: &Record) {
        let Some(block) = process.blocks.remove(&record.address) else { return };
        let allocations_between = record.allocation_count.wrapping_sub(block.allocation_count);
        let cause = match record.kind {
            kind::REALLOCATE => FreeCause::Realloc,
            _ if record.owner.tid != block.tid => FreeCause::OtherThread,
            _ => FreeCause::SameThread(allocations_between.try_into().unwrap_or(u8::MAX)),
        };
        self.end(process, &block, cause);
    }

    fn end(&mut self, process: &mut ProcessHeap, block: &LiveBlock, cause: FreeCause) {
        process.sampled_bytes = process.sampled_bytes.saturating_sub(block.size);
        self.push(HeapChange::Freed { block: block.position, cause });
    }

    pub fn end_process(&mut self, process: &mut ProcessHeap) {
        let mut blocks = Vec::from_iter(std::mem::take(&mut process.blocks).into_values());
        blocks.sort_unstable_by_key(|block| block.position);
        blocks.iter().for_each(|block| self.end(process, block, FreeCause::ProcessEnd));
        self.push(HeapChange::UnsampledUnfreed(process.unsampled_bytes));
        self.set_unsampled(process, 0, 0);
    }
}
