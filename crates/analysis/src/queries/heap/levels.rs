//! The live bytes over time in one run.

use callsite_profile::{HeapChange, HeapRow};
use std::ops::Range;

/// The state of the heap at one moment.
#[derive(Clone, Copy, Default)]
pub struct Level {
    /// The number of rows that lead up to it.
    pub rows: usize,
    pub time: u64,
    /// The live bytes in blocks that were sampled, and in those that were not.
    pub sampled: u64,
    pub unsampled: u64,
}

impl Level {
    pub fn bytes(&self) -> u64 {
        self.sampled + self.unsampled
    }
}

/// Every state that the history passes through.
pub fn levels(rows: &[HeapRow]) -> impl Iterator<Item = Level> {
    let mut level = Level::default();
    rows.iter().flat_map(move |row| {
        (level.rows, level.time) = (level.rows + 1, row.time);
        let mut passed = None;
        match row.change {
            HeapChange::Allocated(block) => level.sampled += block.size,
            HeapChange::Freed { block, .. } => {
                if let HeapChange::Allocated(block) = rows[block as usize].change {
                    level.sampled -= block.size;
                }
            }
            HeapChange::UnsampledLive { peak, live } => {
                passed = Some(Level { unsampled: peak, ..level });
                level.unsampled = live;
            }
            _ => {}
        }
        passed.into_iter().chain([level])
    })
}

/// The state just before this time.
pub fn before(rows: &[HeapRow], time: u64) -> Level {
    levels(rows).take_while(|level| level.time < time).last().unwrap_or_default()
}

/// The first state with the most live bytes in a range of time.
pub fn peak(rows: &[HeapRow], time: &Range<u64>) -> Level {
    let at_start = Level { time: time.start, ..before(rows, time.start) };
    let within = levels(rows).filter(|level| time.contains(&level.time));
    within.fold(at_start, |peak, level| if level.bytes() > peak.bytes() { level } else { peak })
}
