//! The events that can be sampled, by the names that `perf` gives them.

use crate::profile::Unit;
use anyhow::{Result, bail};
use perf_event_open_sys::bindings as sys;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Selector {
    pub name: &'static str,
    pub unit: Unit,
    pub kind: u32,
    pub config: u64,
}

const fn software(name: &'static str, unit: Unit, config: u32) -> Selector {
    Selector { name, unit, kind: sys::PERF_TYPE_SOFTWARE, config: config as u64 }
}

const EVENTS: [Selector; 5] = [
    software("cpu-clock", Unit::Nanoseconds, sys::PERF_COUNT_SW_CPU_CLOCK),
    software("task-clock", Unit::Nanoseconds, sys::PERF_COUNT_SW_TASK_CLOCK),
    software("page-faults", Unit::Occurrences, sys::PERF_COUNT_SW_PAGE_FAULTS),
    software("minor-faults", Unit::Occurrences, sys::PERF_COUNT_SW_PAGE_FAULTS_MIN),
    software("major-faults", Unit::Occurrences, sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
];

pub fn select(names: &[String]) -> Result<Vec<Selector>> {
    let mut selected = Vec::new();
    for name in names {
        let Some(event) = EVENTS.iter().find(|event| event.name == name) else {
            bail!("there is no event `{name}`. The events are {}", EVENTS.map(|event| event.name).join(", "));
        };
        if !selected.contains(event) {
            selected.push(*event);
        }
    }
    if selected.is_empty() {
        selected.push(EVENTS[0]);
    }
    Ok(selected)
}
