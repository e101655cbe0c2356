//! Normalising the names that perf gives events, so that two recordings of the same event can be compared.

/// perf has two names for each of these events. callsite uses the second.
const ALIASES: [(&str, &str); 5] = [
    ("cpu-cycles", "cycles"),
    ("branch-instructions", "branches"),
    ("faults", "page-faults"),
    ("cs", "context-switches"),
    ("migrations", "cpu-migrations"),
];

/// The letters that can follow an event's name, as in `cycles:upp`. `perf-list(1)` describes them.
const MODIFIERS: &str = "ukhIGHpPSDWebR";

/// Whether this is the PMU of a CPU core. The names of its generic events mean the same on every machine.
fn is_core_pmu(pmu: &str) -> bool {
    pmu == "cpu"
        || ["cpu_", "armv7_", "armv8_", "armv9_", "apple_"].iter().any(|start| pmu.starts_with(start))
}

/// Removes the PMU, the terms and the modifiers from an event's name, so that `cpu/cycles/P`, `cpu_core/cycles/` and
/// `cycles:ppp` all become `cycles`.
pub fn event_name(name: &str) -> &str {
    let plain = match Vec::from_iter(name.split('/'))[..] {
        [pmu, terms, _modifiers] if is_core_pmu(pmu) => match terms.split(',').next() {
            Some(event) if !event.is_empty() && !event.contains('=') => event_name(event),
            _ => name,
        },
        [event, terms, _modifiers] if terms.contains('=') && !terms.contains("event=") => event,
        // A tracepoint such as `sched:sched_switch` has a colon too.
        _ => match name.rsplit_once(':') {
            Some((event, modifiers)) if modifiers.chars().all(|letter| MODIFIERS.contains(letter)) => event,
            _ => name,
        },
    };
    ALIASES.iter().find(|(alias, _)| *alias == plain).map_or(plain, |(_, name)| name)
}

/// Returns the PMU in an event's name, if it is the PMU of one kind of core and not the general `cpu`.
fn specific_core_pmu(name: &str) -> Option<&str> {
    name.split_once('/').map(|(pmu, _)| pmu).filter(|pmu| is_core_pmu(pmu) && *pmu != "cpu")
}

/// Returns the events that the names in a file stand for and, for each name, the index of its event.
///
/// A hybrid CPU has a name for each kind of core, and those are one event. Names that differ only in their modifiers,
/// as `cycles:u` and `cycles:k` do, stay separate events and keep the modifiers.
pub fn distinct_events(names: &[&str]) -> (Vec<String>, Vec<usize>) {
    let keys = Vec::from_iter(names.iter().map(|name| (event_name(name), specific_core_pmu(name))));
    let (mut events, mut indexes) = (Vec::<String>::new(), Vec::new());
    for (position, key) in keys.iter().enumerate() {
        let is_ambiguous = keys.iter().filter(|other| *other == key).count() > 1;
        let name = if is_ambiguous { names[position] } else { key.0 };
        match events.iter().position(|known| known == name) {
            Some(index) if !is_ambiguous => indexes.push(index),
            Some(_) => {
                indexes.push(events.len());
                events.push(format!("{name}#{}", position + 1));
            }
            None => {
                indexes.push(events.len());
                events.push(name.to_owned());
            }
        }
    }
    (events, indexes)
}

/// Whether two normalised names mean the same event. pprof calls `cpu-clock` just `cpu`.
pub fn is_same_event(a: &str, b: &str) -> bool {
    a == b || [a, b].iter().all(|name| ["cpu", "cpu-clock"].contains(name))
}

#[test]
fn a_name_loses_what_says_how_it_was_sampled() {
    #[rustfmt::skip]
    let names = [
        "cycles", "cycles:ppp", "cpu_atom/cycles:u/", "cpu_core/cycles/P", "cycles/period=1000/u", "cpu/cycles/P",
        "cpu/cycles/Pu", "cpu/cpu-cycles,period=9/", "armv8_pmuv3_0/cycles/P", "cpu-cycles:u",
    ];
    for name in names {
        assert_eq!(event_name(name), "cycles");
    }
    for name in ["sched:sched_switch", "cpu/event=0x3c/", "uncore_imc_0/cas_count_read/"] {
        assert_eq!(event_name(name), name);
    }
}

#[test]
fn kinds_of_core_are_one_event_and_modifiers_are_two() {
    let distinct = |names: &[&str]| distinct_events(names);
    assert_eq!(distinct(&["cpu_core/cycles/P", "cpu_atom/cycles/P"]), (vec!["cycles".into()], vec![0, 0]));
    assert_eq!(
        distinct(&["cpu/cycles/u", "cycles:k"]),
        (vec!["cpu/cycles/u".into(), "cycles:k".into()], vec![0, 1])
    );
}
