//! The cost of each thread over time.

use super::{Omitted, Selection};
use crate::profile::WALL_CLOCK;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MOST_THREADS: usize = 200;
/// With fewer samples in a stretch, steady work looks ragged.
const SAMPLES_IN_STRETCH: u64 = 6;
const STRETCHES: (u64, u64) = (20, 500);

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Activity {
    /// Of the longest run, since runs lie over one another. 0 if the samples have no times.
    pub nanoseconds: u64,
    /// The costliest first.
    pub threads: Vec<Busy>,
    pub omitted: Omitted,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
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
    let mut threads = BTreeMap::<u32, Busy>::new();
    for (thread, amount) in
        recording.threads.iter().zip(selection.by_thread.iter()).filter(|(_, amount)| amount.samples > 0)
    {
        let before = threads.get(&thread.tid).map_or(0, |busy| busy.total);
        threads.insert(
            thread.tid,
            Busy {
                tid: thread.tid,
                name: thread.name.clone(),
                total: before + amount.total,
                costs: Vec::new(),
                waiting: Vec::new(),
            },
        );
    }
    let mut threads = Vec::from_iter(threads.into_values());
    threads.sort_by_key(|busy| Reverse(busy.total));
    let omitted = Omitted::cut(&mut threads, Some(MOST_THREADS), |busy| busy.total);
    if recording.about.lacks_times {
        return Activity { nanoseconds: 0, threads, omitted };
    }

    let ends = recording.about.runs.iter().map(|run| run.wall_nanoseconds);
    let nanoseconds =
        ends.chain(selection.samples().map(|sample| sample.time.saturating_add(1))).max().unwrap_or(0).max(1);
    let period = recording.about.events[selection.event]
        .period
        .filter(|_| selection.event().unit == crate::profile::Unit::Nanoseconds);
    let stretches =
        (nanoseconds / period.unwrap_or(1).max(1) / SAMPLES_IN_STRETCH).clamp(STRETCHES.0, STRETCHES.1);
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
        let waits = is_wall && recording.is_waiting(sample.stack);
        // One sample of the wall clock can stand for a long wait, which ends at its time.
        let (mut end, mut left) = (sample.time, sample.weight);
        while left > 0 {
            let stretch = end.saturating_sub(is_wall.into()) / length;
            let part = if is_wall && stretch > 0 { left.min(end - stretch * length) } else { left };
            busy.costs[stretch as usize] += part;
            if waits {
                busy.waiting[stretch as usize] += part;
            }
            (end, left) = (stretch * length, left - part);
        }
    }
    Activity { nanoseconds, threads, omitted }
}
