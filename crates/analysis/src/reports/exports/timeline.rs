//! The selected samples of each thread, in order of time.

use crate::queries::select::Selection;
use crate::reports::Report;
use callsite_profile::{EventKind, Frame, Profile, Sample, Thread, Unit};
use std::collections::BTreeMap;

pub struct Timeline<'a> {
    pub profile: &'a Profile,
    pub event: &'a EventKind,
    pub tracks: Vec<Track<'a>>,
    selection: &'a Selection<'a>,
}

/// The samples of one thread.
pub struct Track<'a> {
    pub thread: &'a Thread,
    pub process_name: &'a str,
    /// The samples in order of time. The runs follow one another, and samples that have no times are laid end to end.
    pub samples: Vec<Sample>,
}

impl Timeline<'_> {
    pub fn is_own(&self, frame: &Frame) -> bool {
        self.selection.ownership.is_own(&self.profile.tables, frame)
    }
}

pub fn timeline<'a>(selection: &'a Selection<'a>) -> Report<Timeline<'a>> {
    // A sample that has no time is given this duration, unless its weight is a time.
    const NOMINAL_SAMPLE_NANOSECONDS: u64 = 1_000_000;
    let recording = &selection.profile.recording;
    let event = &recording.metadata.events[selection.event];
    let mut run_starts = vec![0_u64];
    for run in &recording.metadata.runs {
        run_starts.push(run_starts[run_starts.len() - 1].saturating_add(run.wall_nanoseconds));
    }
    let mut tracks = BTreeMap::<(u32, u32, &str), Track>::new();
    let process_names = BTreeMap::from_iter(
        recording
            .threads
            .iter()
            .filter(|thread| thread.pid == thread.tid)
            .map(|thread| (thread.pid, &thread.name)),
    );
    for mut sample in selection.samples() {
        let thread = &recording.threads[sample.thread];
        let process_name = process_names.get(&thread.pid).copied().unwrap_or(&thread.name);
        let track = tracks.entry((thread.pid, thread.tid, &thread.name)).or_insert(Track {
            thread,
            process_name,
            samples: Vec::new(),
        });
        let duration = |last: &Sample| {
            if event.unit == Unit::Nanoseconds { last.weight } else { NOMINAL_SAMPLE_NANOSECONDS }
        };
        sample.time = match recording.metadata.lacks_times {
            true => track.samples.last().map_or(0, |last| last.time.saturating_add(duration(last))),
            false => sample.time.saturating_add(run_starts[usize::from(sample.run)]),
        };
        track.samples.push(sample);
    }
    for track in tracks.values_mut() {
        track.samples.sort_by_key(|sample| sample.time);
    }
    Report::new(
        selection,
        Timeline { profile: selection.profile, event, tracks: tracks.into_values().collect(), selection },
    )
}
