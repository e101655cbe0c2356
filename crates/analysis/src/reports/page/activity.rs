//! The cost of each thread over time, as a histogram for the page's timeline.

use crate::queries::breakdown::ThreadState;
use crate::queries::heap::levels::levels;
use crate::queries::select::Selection;
use crate::reports::Omitted;
use callsite_profile::{Recording, Sample, Unit, WALL_CLOCK};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MAX_THREADS: usize = 200;
/// With fewer samples than this in a bucket, steady work looks ragged.
const SAMPLES_PER_BUCKET: u64 = 6;
const MIN_BUCKETS: u64 = 20;
const MAX_BUCKETS: u64 = 500;

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Activity {
    /// The length of the timeline, which is that of the longest run, since the runs are laid over one another. It is 0
    /// if the samples have no times.
    pub nanoseconds: u64,
    /// The threads, the costliest first.
    pub threads: Vec<ThreadActivity>,
    pub omitted: Omitted,
    /// The most bytes that were live on the heap in each of a number of equal buckets of time, in any run and whatever the
    /// filters keep. It is empty unless the heap was recorded.
    pub live_bytes: Vec<u64>,
}

/// The cost of one thread over time.
#[derive(Debug, Default, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct ThreadActivity {
    pub tid: u32,
    /// The last name that the thread had.
    pub name: String,
    pub total: u64,
    /// The cost in each of a number of equal buckets of time.
    pub costs: Vec<u64>,
    /// The part of each bucket's cost in which the thread waited for a CPU. It is empty if the profile does not tell.
    pub runnable: Vec<u64>,
    /// The part in which the thread waited for anything else. It is empty unless the event is the wall clock.
    pub blocked: Vec<u64>,
}

pub fn activity(selection: &Selection) -> Activity {
    let recording = &selection.profile.recording;
    let mut threads = thread_activity(selection);
    let omitted = Omitted::cut(&mut threads, Some(MAX_THREADS), |busy| busy.total);
    if recording.metadata.lacks_times {
        return Activity { nanoseconds: 0, threads, omitted, live_bytes: Vec::new() };
    }

    let ends = recording.metadata.runs.iter().map(|run| run.wall_nanoseconds);
    let nanoseconds =
        ends.chain(selection.samples().map(|sample| sample.time.saturating_add(1))).max().unwrap_or(0).max(1);
    let period = recording.metadata.events[selection.event]
        .period
        .filter(|_| selection.event().unit == Unit::Nanoseconds);
    let buckets =
        (nanoseconds / period.unwrap_or(1).max(1) / SAMPLES_PER_BUCKET).clamp(MIN_BUCKETS, MAX_BUCKETS);
    let is_wall = selection.event().name == WALL_CLOCK;
    let known = selection.known_parts;
    for busy in &mut threads {
        busy.costs.resize(buckets as usize, 0);
        busy.runnable.resize(if known.runnable { buckets as usize } else { 0 }, 0);
        busy.blocked.resize(if known.blocked { buckets as usize } else { 0 }, 0);
    }
    let rows = BTreeMap::from_iter(threads.iter().enumerate().map(|(row, busy)| (busy.tid, row)));
    let bucket_width = (nanoseconds / buckets).saturating_add(1);
    for sample in selection.samples() {
        let Some(busy) = rows.get(&recording.threads[sample.thread].tid).map(|row| &mut threads[*row]) else {
            continue;
        };
        if !is_wall {
            busy.costs[(sample.time / bucket_width) as usize] += sample.weight;
            continue;
        }
        spread(&sample, bucket_width, &mut busy.costs);
        match ThreadState::of(recording, sample.stack) {
            ThreadState::Runnable if known.runnable => spread(&sample, bucket_width, &mut busy.runnable),
            ThreadState::Blocked if known.blocked => spread(&sample, bucket_width, &mut busy.blocked),
            _ => {}
        }
    }
    Activity { nanoseconds, threads, omitted, live_bytes: live_bytes(recording, nanoseconds) }
}

fn live_bytes(recording: &Recording, nanoseconds: u64) -> Vec<u64> {
    let mut buckets = vec![0; if recording.heap.is_empty() { 0 } else { MAX_BUCKETS as usize }];
    let bucket_width = (nanoseconds / MAX_BUCKETS).saturating_add(1);
    for rows in recording.heap_runs() {
        let run_end = recording.metadata.runs[rows[0].run].wall_nanoseconds;
        let mut levels = levels(rows).peekable();
        while let Some(level) = levels.next() {
            let end = levels.peek().map_or(run_end, |next| next.time).max(level.time);
            let [first, last] =
                [level.time, end].map(|time| (time / bucket_width).min(MAX_BUCKETS - 1) as usize);
            buckets[first..=last].iter_mut().for_each(|bucket| *bucket = level.bytes().max(*bucket));
        }
    }
    buckets
}

/// Lists the threads, the costliest first, with their buckets still empty. A thread that changed its name is listed
/// once.
fn thread_activity(selection: &Selection) -> Vec<ThreadActivity> {
    let mut by_tid = BTreeMap::<u32, ThreadActivity>::new();
    for (thread, amount) in selection.profile.recording.threads.iter().zip(selection.by_thread.iter()) {
        if !amount.is_empty() {
            let busy = by_tid
                .entry(thread.tid)
                .or_insert_with(|| ThreadActivity { tid: thread.tid, ..ThreadActivity::default() });
            busy.name.clone_from(&thread.name);
            busy.total += amount.total;
        }
    }
    let mut threads = Vec::from_iter(by_tid.into_values());
    threads.sort_by_key(|busy| Reverse(busy.total));
    threads
}

/// Spreads a wall-clock sample over the buckets. One sample can stand for a long wait, which ends at the sample's time
/// and may span many buckets.
fn spread(sample: &Sample, bucket_width: u64, buckets: &mut [u64]) {
    let (mut end, mut remaining) = (sample.time, sample.weight);
    while remaining > 0 {
        let bucket = end.saturating_sub(1) / bucket_width;
        let start = bucket * bucket_width;
        let part = if bucket > 0 { remaining.min(end - start) } else { remaining };
        buckets[bucket as usize] += part;
        (end, remaining) = (start, remaining - part);
    }
}

#[test]
fn a_long_wait_is_spread_back_from_its_end() {
    let profile = callsite_profile::testing::draw("main:1 25");
    let sample = Sample { time: 32, ..profile.recording.samples.iter().next().unwrap() };
    let mut buckets = [0; 5];
    spread(&sample, 10, &mut buckets);
    assert_eq!(buckets, [3, 10, 10, 2, 0]);
}
