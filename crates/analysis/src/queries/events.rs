//! Finding the event that a query names, and the total of each event.

use super::amounts::EventTotal;
use super::heap;
use anyhow::{Context, Result};
use callsite_profile::{EventId, EventKind, HeapEvent, Profile, Recording, Table};
use std::ops::Range;

/// The totals take no filter into account, except that `time` chooses the moment of the heap's live events.
pub fn event_totals(recording: &Recording, time: &Range<u64>) -> Table<EventId, EventTotal> {
    let metadata = &recording.metadata;
    let empty = |kind: &EventKind| EventTotal {
        name: kind.name.clone(),
        unit: kind.unit,
        samples: 0,
        total: 0,
        has_sample_counts: !metadata.lacks_sample_counts,
        at_seconds: None,
    };
    let mut events: Table<EventId, _> = metadata.events.iter().map(empty).collect();
    for sample in recording.samples.iter() {
        events[sample.event].samples += sample.count;
        events[sample.event].total += sample.weight;
    }
    for (id, event) in events.iter_mut_enumerated() {
        for population in
            metadata.heap_event(id).iter().flat_map(|each| heap::populations(recording, *each, time))
        {
            event.samples += population.sample_count();
            event.total += population.total();
            event.at_seconds =
                population.moment.filter(|_| metadata.runs.len() == 1).map(|time| time as f64 / 1e9);
        }
    }
    events
}

/// The profile's default event, or else the first that has samples.
fn default_event(profile: &Profile) -> EventId {
    let recording = &profile.recording;
    if let Some(event) = recording.metadata.default_event {
        return event;
    }
    let sampled = || recording.samples.iter().map(|sample| sample.event);
    // The first event nearly always has samples, and then there is no need to read them all.
    if sampled().any(|event| event == EventId(0)) { EventId(0) } else { sampled().min().unwrap_or_default() }
}

/// Finds the event that `--event` names. It accepts perf's other spellings of a name, and for a difference of two
/// profiles, the name without its suffix.
pub fn pick_event(profile: &Profile, name: Option<&str>) -> Result<EventId> {
    let Some(name) = name else { return Ok(default_event(profile)) };
    let events = &profile.recording.metadata.events;
    let named = |name: &str| events.position(|event| event.name == name);
    let plain = callsite_profile::names::event_name(name);
    let found = named(name)
        .or_else(|| named(plain))
        .or_else(|| events.position(|event| callsite_profile::names::is_same_event(&event.name, plain)))
        .or_else(|| named(&format!("{name}{}", EventKind::INCREASE)))
        .or_else(|| named(&format!("{name}{}", EventKind::DECREASE)));
    found.with_context(|| {
        let names: Vec<&str> = events.iter().map(|event| event.name.as_str()).collect();
        let advice =
            if HeapEvent::named(name).is_some() { ". `callsite record --heap` records it" } else { "" };
        format!("the profile has no event `{name}`. It has {}{advice}", names.join(", "))
    })
}
