//! Computing the samples of the four heap events from the history of the heap.

mod calibration;
pub(crate) mod levels;
#[cfg(test)]
mod tests;

use calibration::{Unit, calibrate};
use callsite_profile::{EventId, FreeCause, HeapChange, HeapEvent, HeapRow, Recording, Sample, SampledBlock};
use levels::Level;
use std::ops::Range;

/// A block is temporary if its thread frees it within this many nanoseconds, and after at most this many other allocations.
const MAX_TEMPORARY_LIFETIME: u64 = 1_000_000;
const MAX_TEMPORARY_ALLOCATIONS: u8 = 4;

/// What one sampled block adds to an event. The bytes that no sample accounts for also get a `HeapSample`, whose `count` is 0.
#[derive(Clone, Copy)]
pub struct HeapSample {
    pub sample: Sample,
    /// An upper estimate of the variance that sampling adds to the weight. It is 0 for a block that was sure to be sampled.
    pub variance: f64,
    /// The number of blocks that it stands for, without calibration.
    pub blocks: u32,
    pub is_temporary: bool,
    pub has_grown: bool,
}

/// The blocks of one run that make up an event.
pub struct Population<'p> {
    rows: &'p [HeapRow],
    event: HeapEvent,
    /// For each row, whether it is the allocation of one of those blocks.
    is_member: Vec<bool>,
    /// The cost of the blocks that were not sampled.
    unsampled: u64,
    /// The time at which the blocks were live, if the event is about one moment other than the end.
    pub moment: Option<u64>,
}

/// The population of each run. For `peak`, `time` is the range in which to find it. For `unfreed`, its end takes the place
/// of the run's end.
pub fn populations<'p>(
    recording: &'p Recording,
    event: HeapEvent,
    time: &Range<u64>,
) -> impl Iterator<Item = Population<'p>> {
    recording.heap_runs().map(move |rows| match event {
        HeapEvent::Allocated | HeapEvent::Allocations => Population::all(rows, event),
        HeapEvent::Peak => Population::live_at(rows, event, levels::peak(rows, time)),
        HeapEvent::Unfreed if rows.last().is_some_and(|last| time.end <= last.time) => {
            Population::live_at(rows, event, Level { time: time.end, ..levels::before(rows, time.end) })
        }
        HeapEvent::Unfreed => Population::unfreed(rows),
    })
}

/// For each row, whether it allocates a block that is still live after `rows`. Only the frees whose cause `counts` end a block.
fn survivors(rows: &[HeapRow], counts: impl Fn(FreeCause) -> bool) -> Vec<bool> {
    let mut is_member = Vec::with_capacity(rows.len());
    for row in rows {
        is_member.push(matches!(row.change, HeapChange::Allocated(_)));
        if let HeapChange::Freed { block, cause } = row.change
            && counts(cause)
        {
            is_member[block as usize] = false;
        }
    }
    is_member
}

impl<'p> Population<'p> {
    fn all(rows: &'p [HeapRow], event: HeapEvent) -> Self {
        let unsampled = rows.iter().map(|row| match row.change {
            HeapChange::UnsampledAllocations { count, .. } if event == HeapEvent::Allocations => count,
            HeapChange::UnsampledAllocations { bytes, .. } => bytes,
            _ => 0,
        });
        Self { rows, event, is_member: survivors(rows, |_| false), unsampled: unsampled.sum(), moment: None }
    }

    fn live_at(rows: &'p [HeapRow], event: HeapEvent, level: Level) -> Self {
        let is_member = survivors(&rows[..level.rows], |_| true);
        Self { rows, event, is_member, unsampled: level.unsampled, moment: Some(level.time) }
    }

    fn unfreed(rows: &'p [HeapRow]) -> Self {
        let of_ended = rows.iter().map(|row| match row.change {
            HeapChange::UnsampledUnfreed(bytes) => bytes,
            _ => 0,
        });
        let unsampled = of_ended.sum::<u64>() + levels::before(rows, u64::MAX).unsampled;
        let is_member = survivors(rows, |cause| cause != FreeCause::ProcessEnd);
        Self { rows, event: HeapEvent::Unfreed, is_member, unsampled, moment: None }
    }

    /// The sampled blocks, each with the position of its row.
    fn members(&self) -> impl Iterator<Item = (usize, SampledBlock)> {
        self.rows.iter().zip(&self.is_member).enumerate().filter_map(|(position, (row, is_member))| {
            if let (HeapChange::Allocated(block), true) = (row.change, is_member) {
                Some((position, block))
            } else {
                None
            }
        })
    }

    fn unit(&self, block: SampledBlock) -> Unit {
        Unit { cost: if self.event == HeapEvent::Allocations { 1 } else { block.size }, weight: block.weight }
    }

    pub fn sample_count(&self) -> u64 {
        self.members().count() as u64
    }

    /// The exact cost of all blocks, sampled or not.
    pub fn total(&self) -> u64 {
        self.unsampled + self.members().map(|(_, block)| self.unit(block).cost).sum::<u64>()
    }

    /// The samples, whose weights add up to the total. `has_losses` says that some sampled blocks are missing.
    pub fn samples(&self, event: EventId, has_losses: bool) -> Vec<HeapSample> {
        let (rows, run) = (self.rows, self.rows[0].run);
        let mut is_temporary = vec![false; rows.len()];
        for row in rows {
            if let HeapChange::Freed { block, cause: FreeCause::SameThread(..=MAX_TEMPORARY_ALLOCATIONS) } =
                row.change
            {
                is_temporary[block as usize] = row.time - rows[block as usize].time <= MAX_TEMPORARY_LIFETIME;
            }
        }
        let units = Vec::from_iter(self.members().map(|(_, block)| self.unit(block)));
        let (weights, unexplained) = calibrate(&units, self.unsampled, has_losses);
        let mut samples = Vec::from_iter(self.members().zip(weights).map(|((position, block), weight)| {
            let SampledBlock { stack, thread, has_grown, .. } = block;
            HeapSample {
                sample: Sample {
                    stack,
                    time: rows[position].time,
                    thread,
                    event,
                    weight,
                    run,
                    ..Sample::default()
                },
                variance: self.unit(block).variance(),
                blocks: block.weight,
                is_temporary: is_temporary[position],
                has_grown,
            }
        }));
        if let (HeapChange::Start { stack, thread }, 1..) = (rows[0].change, unexplained) {
            let time = self.moment.unwrap_or(rows[rows.len() - 1].time);
            let sample = Sample {
                stack,
                time,
                thread,
                event,
                weight: unexplained,
                count: 0,
                run,
                ..Sample::default()
            };
            let variance = (unexplained as f64).powi(2);
            samples.push(HeapSample { sample, variance, blocks: 0, is_temporary: false, has_grown: false });
        }
        samples
    }
}
