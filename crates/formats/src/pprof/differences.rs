//! Reading the negative values that a difference of two profiles has. A cost is never negative, so a sample type with
//! such values becomes two events: one for the stacks that grew and one for those that shrank.

use super::messages as pb;
use anyhow::{Context, Result};
use callsite_profile::{EventId, EventKind, Metadata, Table};
use rustc_hash::FxHashMap;

/// `pprof -diff_base` keeps the samples of the earlier profile apart, negated and with this label.
const BASE_LABEL: &str = "pprof::base";

pub fn has_negative_values(file: &pb::Profile) -> bool {
    file.samples.iter().flat_map(|sample| &sample.values).any(|value| *value < 0)
}

/// Adds up the rows that have the same stack and labels, so that what did not change cancels out.
pub fn cancel_out(file: &mut pb::Profile) -> Result<()> {
    if !has_negative_values(file) {
        return Ok(());
    }
    let mut rows = FxHashMap::default();
    for mut sample in std::mem::take(&mut file.samples) {
        file.check(&sample)?;
        sample.labels.retain(|label| !file.text(label.key).is_ok_and(|key| key == BASE_LABEL));
        let next = file.samples.len();
        let row = *rows.entry((sample.locations.clone(), sample.labels.clone())).or_insert(next);
        match file.samples.get_mut(row) {
            None => file.samples.push(sample),
            Some(earlier) => {
                for (sum, value) in earlier.values.iter_mut().zip(sample.values) {
                    *sum = sum.checked_add(value).context("its costs overflow")?;
                }
            }
        }
    }
    Ok(())
}

/// The events that one sample type's values go to.
pub struct Column {
    pub positive: EventId,
    pub negative: EventId,
}

/// Renames and splits the events that have negative values, and returns the events of each sample type. On entry,
/// `metadata` has one event for each sample type.
pub fn split_events(file: &pb::Profile, metadata: &mut Metadata) -> Vec<Column> {
    let (mut events, mut columns) = (Table::<EventId, EventKind>::new(), Vec::new());
    for (index, event) in std::mem::take(&mut metadata.events).into_iter().enumerate() {
        let has_sign = |sign| {
            file.samples
                .iter()
                .any(|sample| sample.values.get(index).is_some_and(|value| value.signum() == sign))
        };
        let suffixes = match has_sign(-1) {
            false => [""].as_slice(),
            true if has_sign(1) => &[EventKind::INCREASE, EventKind::DECREASE],
            true => &[EventKind::DECREASE],
        };
        let positive = events.next_key();
        events.extend(
            suffixes.iter().map(|suffix| EventKind { name: event.name.clone() + suffix, ..event.clone() }),
        );
        columns.push(Column { positive, negative: events.last_key().unwrap_or(positive) });
    }
    metadata.default_event = metadata.default_event.map(|event| columns[usize::from(event)].positive);
    metadata.events = events;
    columns
}
