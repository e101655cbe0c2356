//! The names and units of a file's events.

use super::header::Header;
use crate::sources::perf_events::{fixed_period, is_clock, name_of};
use callsite_profile::names::{distinct_events, event_name};
use callsite_profile::{EventId, EventKind, Table, Unit};
use perf_event_open_sys::bindings::{PERF_COUNT_SW_DUMMY, PERF_TYPE_SOFTWARE};

/// The profile's events, and which of them each of the file's is. The dummy event only brings mappings, and is none.
pub fn events(header: &Header) -> (Table<EventId, EventKind>, Vec<Option<EventId>>) {
    let attributes = |index: usize| &header.events[index].attributes;
    let is_dummy = |index: &usize| {
        (attributes(*index).type_, attributes(*index).config)
            == (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into())
    };
    let sampled = Vec::from_iter((0..header.events.len()).filter(|index| !is_dummy(index)));
    let full_name =
        |index: &usize| header.names.get(*index).cloned().unwrap_or_else(|| name_of(attributes(*index)));
    let full_names = Vec::from_iter(sampled.iter().map(full_name));
    let (names, numbers) = distinct_events(&Vec::from_iter(full_names.iter().map(String::as_str)));

    let (mut events, mut ids) = (Table::<EventId, EventKind>::new(), vec![None; header.events.len()]);
    for (index, number) in sampled.into_iter().zip(numbers) {
        ids[index] = Some(number.into());
        if number == events.len() {
            let is_time = is_clock(attributes(index)) || event_name(&names[number]) == "offcpu-time";
            let unit = if is_time { Unit::Nanoseconds } else { Unit::Occurrences };
            events.push(EventKind {
                name: names[number].clone(),
                unit,
                period: fixed_period(attributes(index)),
            });
        }
    }
    (events, ids)
}
