//! Making the events of two profiles fit each other, before they are compared or merged.

use super::{EventId, EventKind, Profile, Recording, Sample, Unit};
use anyhow::{Context, Result};

/// Where one recording counts an event in whole numbers and the other with fractions, both get fractions.
pub fn align_units(first: &mut Recording, second: &mut Recording) -> Result<()> {
    convert_to_fractions(first, second)?;
    convert_to_fractions(second, first)
}

fn convert_to_fractions(recording: &mut Recording, other: &Recording) -> Result<()> {
    for id in recording.metadata.events.keys() {
        let event = &mut recording.metadata.events[id];
        let has_fractions = |twin: &EventKind| twin.name == event.name && twin.unit == Unit::Millionths;
        if event.unit != Unit::Occurrences || !other.metadata.events.iter().any(has_fractions) {
            continue;
        }
        (event.unit, event.period) = (Unit::Millionths, None);
        for sample in std::mem::take(&mut recording.samples).iter() {
            let scale = if sample.event == id { Unit::MILLION } else { 1 };
            let weight = sample.weight.checked_mul(scale).context("its costs overflow")?;
            recording.samples.push(Sample { weight, ..sample });
        }
        recording.validate()?;
    }
    Ok(())
}

/// The two sides of folded stacks that have a count from before and one from after on each line.
pub fn split_before_and_after(profile: &Profile) -> Option<[Profile; 2]> {
    let events = &profile.recording.metadata.events;
    let side = |event: EventId| {
        let mut side = profile.clone();
        let metadata = &mut side.recording.metadata;
        metadata.events = vec![EventKind { name: "samples".to_owned(), ..events[event].clone() }].into();
        (metadata.default_event, metadata.notes) = (None, Vec::new());
        let all = std::mem::take(&mut side.recording.samples);
        let kept = all.iter().filter(|sample| sample.event == event);
        side.recording.samples.extend(kept.map(|sample| Sample { event: EventId(0), ..sample }));
        side
    };
    let has_both = events.iter().map(|event| &event.name).eq(EventKind::BEFORE_AND_AFTER);
    has_both.then(|| [EventId(0), EventId(1)].map(side))
}
