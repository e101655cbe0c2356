//! Giving the events of a `perf.data` file their names and units in the profile.

use super::header::Header;
use crate::sources::perf_events::{fixed_period, is_clock, name_of};
use callsite_profile::names::{distinct_events, event_name};
use callsite_profile::{EventId, EventKind, Table, Unit};
use perf_event_open_sys::bindings::{PERF_COUNT_SW_DUMMY, PERF_TYPE_SOFTWARE};

/// Returns the events of the profile and, for each of `header.attrs`, which of them it is. The dummy event only carries
/// side-band records, so it is none of them.
pub fn event_kinds(header: &Header) -> (Table<EventId, EventKind>, Vec<Option<EventId>>) {
    let (mut sampled, mut perf_names) = (Vec::new(), Vec::new());
    for (index, file_attr) in header.attrs.iter().enumerate() {
        let attr = &file_attr.attr;
        if (attr.type_, attr.config) != (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into()) {
            sampled.push((index, attr));
            perf_names.push(header.features.event_names.get(index).cloned().unwrap_or_else(|| name_of(attr)));
        }
    }
    let (names, event_indexes) = distinct_events(&Vec::from_iter(perf_names.iter().map(String::as_str)));

    let mut events = Table::<EventId, EventKind>::new();
    let mut event_ids = vec![None; header.attrs.len()];
    for ((attr_index, attr), event_index) in sampled.into_iter().zip(event_indexes) {
        event_ids[attr_index] = Some(event_index.into());
        // On a hybrid CPU several attributes are one event, which the first of them describes.
        if event_index == events.len() {
            let name = names[event_index].clone();
            let is_time = is_clock(attr) || event_name(&name) == "offcpu-time";
            let unit = if is_time { Unit::Nanoseconds } else { Unit::Occurrences };
            events.push(EventKind { name, unit, period: fixed_period(attr) });
        }
    }
    (events, event_ids)
}
