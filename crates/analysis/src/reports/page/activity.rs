//! The cost of each thread over time.

use crate::queries::select::Selection;
use crate::reports::Omitted;
use callsite_profile::{Sample, Unit, WALL_CLOCK};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MAX_THREADS: usize = 200;
/// With fewer samples in a stretch, steady work looks ragged.
const SAMPLES_IN_STRETCH: u64 = 6;
const MIN_STRETCHES: u64 = 20;
const MAX_STRETCHES: u64 = 500;

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Activity {
    /// Of the longest run, since runs lie over one another. 0 if the samples have no times.
    pub nanoseconds: u64,
    /// The costliest first.
    pub threads: Vec<Busy>,
    pub omitted: Omitted,
}

#[derive(Debug, Default, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Busy {
    pub tid: u32,
    /// The last that it had.
    pub name: String,
    pub total: u64,
    /// In equal stretches of the time.
    pub costs: Vec<u64>,
    /// The part of each in which it waited. Empty unless the event is the wall clock.
    pub waiting: Vec<u64>,
}

pub fn activity(selection: &Selection) -> Activity {
    let recording = &selection.profile.recording;
    let mut threads = busy_threads(selection);
    let omitted = Omitted::cut(&mut threads, Some(MAX_THREADS), |busy| busy.total);
    if recording.metadata.lacks_times {
        return Activity { nanoseconds: 0, threads, omitted };
    }

    let ends = recording.metadata.runs.iter().map(|run| run.wall_nanoseconds);
    let nanoseconds =
        ends.chain(selection.samples().map(|sample| sample.time.saturating_add(1))).max().unwrap_or(0).max(1);
    let period = recording.metadata.events[selection.event]
        .period
        .filter(|_| selection.event().unit == Unit::Nanoseconds);
    let stretches =
        (nanoseconds / period.unwrap_or(1).max(1) / SAMPLES_IN_STRETCH).clamp(MIN_STRETCHES, MAX_STRETCHES);
    let is_wall = selection.event().name == WALL_CLOCK;
    for busy in &mut threads {
        busy.costs.resize(stretches as usize, 0);
        busy.waiting.resize(if is_wall { stretches as usize } else { 0 }, 0);
    }
    let rows = BTreeMap::from_iter(threads.iter().enumerate().map(|(row, busy)| (busy.tid, row)));
    let length = (nanoseconds / stretches).saturating_add(1);
    for sample in selection.samples() {
        let Some(busy) = rows.get(&recording.threads[sample.thread].tid).map(|row| &mut threads[*row]) else {
            continue;
        };
        if !is_wall {
            busy.costs[(sample.time / length) as usize] += sample.weight;
            continue;
        }
        spread(&sample, length, &mut busy.costs);
        if recording.is_waiting(sample.stack) {
            spread(&sample, length, &mut busy.waiting);
        }
    }
    Activity { nanoseconds, threads, omitted }
}

/// The costliest first, with no stretches yet. A thread that changed its name is one.
fn busy_threads(selection: &Selection) -> Vec<Busy> {
    let mut by_tid = BTreeMap::<u32, Busy>::new();
    for (thread, amount) in selection.profile.recording.threads.iter().zip(selection.by_thread.iter()) {
        if amount.samples > 0 {
            let busy =
                by_tid.entry(thread.tid).or_insert_with(|| Busy { tid: thread.tid, ..Busy::default() });
            busy.name.clone_from(&thread.name);
            busy.total += amount.total;
        }
    }
    let mut threads = Vec::from_iter(by_tid.into_values());
    threads.sort_by_key(|busy| Reverse(busy.total));
    threads
}

/// One sample of the wall clock can stand for a long wait, which ends at its time and may span many stretches.
fn spread(sample: &Sample, length: u64, stretches: &mut [u64]) {
    let (mut end, mut left) = (sample.time, sample.weight);
    while left > 0 {
        let stretch = end.saturating_sub(1) / length;
        let start = stretch * length;
        let part = if stretch > 0 { left.min(end - start) } else { left };
        stretches[stretch as usize] += part;
        (end, left) = (start, left - part);
    }
}

#[test]
fn a_long_wait_is_spread_back_from_its_end() {
    let profile = callsite_profile::testing::draw("main:1 25");
    let sample = Sample { time: 32, ..profile.recording.samples.iter().next().unwrap() };
    let mut stretches = [0; 5];
    spread(&sample, 10, &mut stretches);
    assert_eq!(stretches, [3, 10, 10, 2, 0]);
}
