use crate::reports::heap::heap;
use crate::reports::lines::lines;
use crate::{Query, Selection};
use callsite_profile::testing::draw;
use callsite_profile::{FreeCause, HeapChange, HeapRow, Profile, RunId, SampledBlock, ThreadId};
use std::ops::Range;

/// Line 1 keeps 100 bytes for good. Line 2 holds ten blocks of 50 bytes from time 20 to 40, of which one is sampled. Line 3
/// has a temporary block of 300 bytes at time 60. The process ends at time 90.
fn profile() -> Profile {
    let mut profile = draw("main:1 1\nmain:2 1\nmain:3 1\nrest 1");
    let (stacks, thread) =
        (Vec::from_iter(profile.recording.samples.iter().map(|sample| sample.stack)), ThreadId(0));
    let block = |line: usize, size, weight| {
        HeapChange::Allocated(SampledBlock {
            stack: stacks[line - 1],
            thread,
            size,
            weight,
            has_grown: false,
        })
    };
    let changes = [
        (0, HeapChange::Start { stack: stacks[3], thread }),
        (10, block(1, 100, 1)),
        (20, block(2, 50, 10)),
        (20, HeapChange::UnsampledLive { peak: 400, live: 400 }),
        (40, HeapChange::UnsampledLive { peak: 450, live: 0 }),
        (40, HeapChange::Freed { block: 2, cause: FreeCause::SameThread(200) }),
        (60, block(3, 300, 1)),
        (61, HeapChange::Freed { block: 6, cause: FreeCause::SameThread(0) }),
        (90, HeapChange::UnsampledAllocations { bytes: 450, count: 9 }),
        (90, HeapChange::Freed { block: 1, cause: FreeCause::ProcessEnd }),
    ];
    profile.recording.heap = changes.map(|(time, change)| HeapRow { run: RunId(0), time, change }).into();
    profile.recording.metadata.add_heap_events(None);
    profile.recording.validate().unwrap();
    profile
}

/// The event's total, and the cost of each line.
fn costs(profile: &Profile, event: &str, time: Option<Range<u64>>) -> (u64, Vec<(u32, u64)>) {
    let query = Query { event: Some(event.to_owned()), time, ..Query::default() };
    let report = lines(&Selection::new(profile, &query).unwrap(), None);
    (report.event.total, report.body.lines.iter().map(|line| (line.at.line.unwrap(), line.cost)).collect())
}

#[test]
fn the_four_events_come_from_one_history() {
    let profile = profile();
    assert_eq!(costs(&profile, "allocated", None), (900, vec![(2, 500), (3, 300), (1, 100)]));
    assert_eq!(costs(&profile, "allocations", None), (12, vec![(2, 10), (1, 1), (3, 1)]));
    assert_eq!(costs(&profile, "peak", None), (600, vec![(2, 500), (1, 100)]));
    assert_eq!(costs(&profile, "unfreed", None), (100, vec![(1, 100)]));
}

#[test]
fn a_time_range_shows_what_held_the_memory_then() {
    let profile = profile();
    assert_eq!(costs(&profile, "peak", Some(50..70)), (400, vec![(3, 300), (1, 100)]));
    assert_eq!(costs(&profile, "peak", Some(25..26)), (550, vec![(2, 450), (1, 100)]));
    assert_eq!(costs(&profile, "unfreed", Some(0..30)), (550, vec![(2, 450), (1, 100)]));
    assert_eq!(costs(&profile, "unfreed", Some(0..1000)), (100, vec![(1, 100)]));
    assert_eq!(costs(&profile, "allocated", Some(50..70)), (900, vec![(3, 300)]));
}

#[test]
fn merged_profiles_keep_their_heaps_apart() {
    let merged = callsite_profile::merge([profile(), profile()].map(Ok)).unwrap();
    assert_eq!(costs(&merged, "peak", None), (1200, vec![(2, 1000), (1, 200)]));
    let totals = heap(&Selection::new(&merged, &Query::default()).unwrap(), None).unwrap().body.totals;
    assert_eq!([totals.allocated, totals.peak], [900, 600]);
}

#[test]
fn a_history_that_frees_a_block_twice_is_refused() {
    let mut recording = profile().recording;
    recording.heap.push(recording.heap[9]);
    assert!(recording.validate().is_err());
}
