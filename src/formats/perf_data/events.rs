//! The names and units of a file's events.

use super::header::Header;
use crate::capture::perf::{fixed_period, is_clock, name_of};
use crate::names::event_name;
use crate::profile::{EventId, EventKind, Table, Unit};
use perf_event_open_sys::bindings::{PERF_COUNT_SW_DUMMY, PERF_TYPE_SOFTWARE};

/// The profile's events, and which of them each of the file's is. The two kinds of core of a hybrid
/// CPU count one event. The dummy event only brings mappings, and is none.
pub fn events(header: &Header) -> (Table<EventId, EventKind>, Vec<Option<EventId>>) {
    let full = |index: usize| {
        header.names.get(index).cloned().unwrap_or_else(|| name_of(&header.events[index].attributes))
    };
    let names = Vec::from_iter((0..header.events.len()).map(full));
    let plain = Vec::from_iter(names.iter().map(|name| event_name(name)));
    let (mut events, mut ids) = (Table::<EventId, EventKind>::new(), Vec::new());
    for (index, attributes) in header.events.iter().map(|event| &event.attributes).enumerate() {
        let is_hybrid = names[index].starts_with("cpu_");
        let unit = |other: usize| names[other].split('/').next().filter(|_| is_hybrid);
        let has_twin = (0..names.len())
            .any(|other| other != index && plain[other] == plain[index] && unit(other) == unit(index));
        let mut name = if has_twin { names[index].clone() } else { plain[index].to_owned() };
        let known = events.position(|event| event.name == name);
        if known.is_some() && has_twin {
            name = format!("{name}#{}", index + 1);
        }
        let unit = if is_clock(attributes) || plain[index] == "offcpu-time" {
            Unit::Nanoseconds
        } else {
            Unit::Occurrences
        };
        let is_dummy =
            (attributes.type_, attributes.config) == (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into());
        ids.push((!is_dummy).then(|| {
            known.filter(|_| !has_twin).unwrap_or_else(|| {
                events.push_and_get_key(EventKind { name, unit, period: fixed_period(attributes) })
            })
        }));
    }
    (events, ids)
}
